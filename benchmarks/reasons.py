"""Tree contributions against the shap package, on one core, for one row and for 10,000.

python benchmarks/reasons.py [--rounds 3]
"""

import argparse
import time
import warnings

import numpy as np
import shap
import treelite
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from breakeven.features.schema import Feature, Schema
from breakeven.scoring.shapley import plan_paths
from breakeven.training.export import Column, from_treelite

ROWS, FEATURES, CATEGORIES, LEVELS = 10_000, 20, 5, 8


def simulated():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(ROWS, FEATURES))
    matrix[:, :CATEGORIES] = random.integers(LEVELS, size=(ROWS, CATEGORIES))
    logit = np.sin(matrix) @ random.normal(0, 0.6, FEATURES) + matrix[:, -1] * matrix[:, -2]
    matrix[random.random(matrix.shape) < 0.05] = np.nan
    return matrix, logit + random.logistic(size=ROWS) > 0


def models(matrix, labels):
    """shap misreads scikit-learn's categorical splits, so only LightGBM is told of the categories."""
    for trees, depth in ((100, 3), (200, 6)):
        fitted = HistGradientBoostingClassifier(max_iter=trees, max_depth=depth, early_stopping=False)
        fitted.fit(matrix, labels)
        yield f"scikit-learn, {trees} trees of depth {depth}", fitted, treelite.sklearn.import_model(fitted), 0
    fitted = LGBMClassifier(n_jobs=1, verbose=-1).fit(matrix, labels, categorical_feature=list(range(CATEGORIES)))
    imported = treelite.frontend.from_lightgbm(fitted.booster_)
    yield "LightGBM, 100 trees of 31 leaves, categories", fitted, imported, CATEGORIES


def timed(explain, batches):
    """Milliseconds of CPU time a call, and the answers."""
    start = time.process_time()
    answers = [explain(batch) for batch in batches]
    return 1000 * (time.process_time() - start) / len(batches), np.concatenate(answers).reshape(-1, FEATURES)


def compare(name, fitted, imported, categories, matrix, rounds):
    category = Feature("c", "category", tuple(map(str, range(LEVELS))))
    schema = Schema((category,) * categories + (Feature("x", "number"),) * (FEATURES - categories))
    paths, explainer = (
        plan_paths(from_treelite(imported, schema, [*map(Column, range(FEATURES))])),
        shap.TreeExplainer(fitted),
    )
    sides = paths.terms, lambda rows: explainer.shap_values(rows, check_additivity=False)
    for explain in sides:
        explain(matrix[:1])
    for batches in (np.split(matrix[:200], 200), [matrix]):
        runs = [[timed(explain, batches) for explain in sides] for _ in range(rounds)]
        times = np.array([[milliseconds for milliseconds, _ in run] for run in runs]).T
        ours, theirs = (f"{np.median(own):,.3f} ({own.min():,.3f} to {own.max():,.3f})" for own in times)
        ratio, gap = np.median(times[1]) / np.median(times[0]), np.abs(runs[0][0][1] - runs[0][1][1]).max()
        print(f"| {name} | {len(batches[0]):,} | {ours} | {theirs} | {ratio:.1f}x | {gap:.0e} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    warnings.filterwarnings("ignore", module="shap")
    matrix, labels = simulated()
    print(f"Milliseconds of CPU time a call: median (least to most) of {rounds} rounds. shap {shap.__version__}.\n")
    print("| model | rows | breakeven | shap | faster by | largest difference |\n|---|--:|--:|--:|--:|--:|")
    with threadpool_limits(1):
        for model in models(matrix, labels):
            compare(*model, matrix, rounds)


if __name__ == "__main__":
    main()
