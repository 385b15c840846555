import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import breakeven
from breakeven.features.schema import Feature, Schema
from breakeven.training.export import Column
from breakeven.training.families.boosting import BoostingFit


def test_tick_boxes_are_learned_and_the_same_every_time():
    random = np.random.default_rng(0)
    x, ticks = random.normal(size=600), random.random((8, 600)) < 0.5
    table = {"x": x, "grade": random.choice([*"ABCDE"], 600).tolist()}
    table |= {f"has{at}": ["Y" if tick else None for tick in column] for at, column in enumerate(ticks)}
    table["y"] = (random.logistic(size=600) < x + 2 * ticks[0] - 2 * ticks[5]).astype(int)
    options = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 5, "model": "boosting", "folds": 1}
    table = pl.DataFrame(table)
    first, *others = (breakeven.train(table, registry=None, **options) for _ in range(4))
    assert all(other.score(table).equals(first.score(table)) for other in others)
    probabilities = first.score(table)["probability"].to_numpy()
    for ticked in (ticks[0], ticks[5]):
        observed, predicted = (y[ticked].mean() - y[~ticked].mean() for y in (table["y"].to_numpy(), probabilities))
        assert predicted == pytest.approx(observed, abs=0.1)


@pytest.mark.parametrize("classes", [2, 3])
def test_levels_that_the_fit_lacked_and_a_level_beside_gaps(classes):
    random = np.random.default_rng(0)

    def rows(codes):
        return np.column_stack((random.normal(size=900), random.choice(codes, 900), random.choice([0, np.nan], 900)))

    matrix = rows([1, 2, 5, 40, np.nan])
    labels = np.digitize(
        matrix[:, 0] + np.isin(matrix[:, 1], [2, 40]) + np.isnan(matrix[:, 2]), [0.5, 2][: classes - 1]
    )
    estimator = HistGradientBoostingClassifier(max_iter=8, categorical_features=[1, 2]).fit(matrix, labels)
    shops = tuple(map(str, range(42)))
    schema = Schema((Feature("x", "number"), Feature("shop", "category", shops), Feature("tick", "category", ("Y",))))
    probes = rows([*range(42), np.nan])
    served = BoostingFit(schema, [*map(Column, range(3))], estimator).export().margins(probes)
    np.testing.assert_allclose(served, estimator.decision_function(probes).reshape(900, -1), rtol=0, atol=1e-12)


WITHOUT_TREELITE = """
import sys
sys.modules["treelite"] = None

import breakeven
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

X, y = make_classification(400, 4, flip_y=0.3, random_state=0)
table = {f"x{at}": column for at, column in enumerate(X[:200].T)} | {"y": y[:200]}
options = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 1, "registry": None}
trained = breakeven.train(table, model="boosting", folds=1, **options)
forest = RandomForestClassifier(5, random_state=0).fit(X[200:], y[200:])
imported = breakeven.import_model(forest, held_out=table, **options)
print(trained.provenance.chosen, imported.provenance.chosen)
"""


def test_training_and_importing_need_no_treelite():
    """Its macOS wheel needs Homebrew's libomp."""
    result = subprocess.run([sys.executable, "-c", WITHOUT_TREELITE], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("boosting")
    assert "RandomForestClassifier" in result.stdout
