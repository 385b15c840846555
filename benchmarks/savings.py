"""Savings on real credit and fraud data, against scikit-learn's tuned threshold and against published figures.

python benchmarks/savings.py --data DIR [--seeds 5] [--only NAME]...
"""

import argparse
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import breakeven

RATIOS = (4, 20)
COST_COLUMNS = ["credit_line", "cost_fp", "cost_fn"]

# Each file's target, its positive label, and the columns that neither side may use.
SETS = {
    "german_credit": ("creditability", "bad", []),
    "taddy_credit": ("Default", 1, []),
    "saheart": ("chd", 1, []),
    "spambase": ("spam", "spam", []),
    "hmeq": ("BAD", 1, []),
    "lending_club": ("Class", "bad", []),
    "card_fraud_sample": ("Class", 1, []),
    "fraud_oracle": ("FraudFound_P", 1, ["PolicyNumber"]),
    "vub_credit_scoring": ("Default_45", 1, ["ID", "Days_late", "Test_set1", "Test_set2", "Test_set3"]),
    "pakdd2009_costs": ("TARGET_LABEL_BAD=1", 1, COST_COLUMNS),
    "give_me_some_credit_costs": ("SeriousDlqin2yrs", 1, ["id", *COST_COLUMNS]),
}
PUBLISHED = {"give_me_some_credit_costs": 0.515, "pakdd2009_costs": 0.315}


def savings(actual, flagged, miss):
    cost = (flagged & ~actual).sum() + miss * (~flagged & actual).sum()
    return 1 - cost / min((~actual).sum(), miss * actual.sum())


def peer_savings(features, actual, train, test, miss, seed):
    """The better of logistic regression and boosting by their own cross-validated savings, on the test rows."""
    logistic = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
            remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
        ),
        LogisticRegression(max_iter=1000),
    )
    scoring = make_scorer(savings, miss=miss)
    with warnings.catch_warnings(action="ignore"):
        tuned = [
            TunedThresholdClassifierCV(model, scoring=scoring, cv=5).fit(features.iloc[train], actual[train])
            for model in (logistic, HistGradientBoostingClassifier(random_state=seed))
        ]
        best = max(tuned, key=lambda model: model.best_score_)
        return savings(actual[test], best.predict(features.iloc[test]), miss)


def run_set(folder, name, seeds):
    target, positive, ignore = SETS[name]
    frame = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, na_values=[""])
    actual = (frame[target] == positive).to_numpy()
    features = frame.drop(columns=[target, *ignore])
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    costs = {"cost_fp": "cost_fp", "cost_fn": "cost_fn"} if name in PUBLISHED else {"cost_fp": 1, "cost_fn": 4}
    options = {"target": target, "positive": positive, "ignore": ignore, "registry": None, **costs}
    models = [breakeven.train(folder / f"{name}.csv", seed=seed, **options) for seed in seeds]
    ours = [[m.with_policy(cost_fp=1, cost_fn=miss).metrics()["cost"]["savings"] for miss in RATIOS] for m in models]
    splits = [[np.sort(part.positions) for part in (m.evidence.out_of_fold, m.evidence.test)] for m in models]
    theirs = joblib.Parallel(n_jobs=-1)(
        joblib.delayed(peer_savings)(features, actual, *split, miss, seed)
        for split, seed in zip(splits, seeds, strict=True)
        for miss in RATIOS
    )
    return {
        "rows": len(frame),
        "ours": 100 * np.array(ours),
        "theirs": 100 * np.reshape(theirs, (len(seeds), len(RATIOS))),
        "own_costs": [model.metrics()["cost"]["savings"] for model in models],
    }


def with_error(values, digits=1):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.{digits}f}"


def report(results):
    print("| Data | Rows | Savings, 4:1 | Lead, 4:1 | Savings, 20:1 | Lead, 20:1 | Lead, both |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    leads = {name: result["ours"] - result["theirs"] for name, result in results.items()}
    for name, result in results.items():
        cells = [f"{result['ours'][:, at].mean():.1f} | {with_error(leads[name][:, at])}" for at in range(len(RATIOS))]
        both = with_error(leads[name].mean(axis=1))
        print(f"| {name} | {result['rows']:,} | {' | '.join(cells)} | {both} |")
    every = np.array(list(leads.values()))
    print(f"\nMean lead: {with_error(every.mean(axis=(1, 2)), 2)} points with the standard error over data sets,")
    print(f"and {with_error(every.mean(axis=(0, 2)), 2)} with that over seeds.")
    print(f"Median over data sets: {np.median(every.mean(axis=(1, 2))):.1f}.\n")
    print("| Per-row costs | Savings | Best published |\n|---|--:|--:|")
    for name in filter(results.__contains__, PUBLISHED):
        print(f"| {name} | {with_error(results[name]['own_costs'], 3)} | {PUBLISHED[name]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", action="append", choices=SETS)
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    report({name: run_set(arguments.data, name, seeds) for name in arguments.only or SETS})


if __name__ == "__main__":
    main()
