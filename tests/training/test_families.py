"""The contract that every family keeps, and each family's own figures."""

import io
from itertools import product

import joblib
import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import breakeven
from breakeven.options.spec import FAMILIES
from breakeven.registry.catalog import Registry
from support.samples import LOANS, grades, loans

TABLES = {"two": (loans(400), LOANS), "three": (grades(240), {"target": "grade"})}


@pytest.mark.parametrize(
    ("family", "classes"), [pair for pair in product(FAMILIES, TABLES) if pair != ("scorecard", "three")]
)
def test_the_contract(family, classes, tmp_path):
    frame, options = TABLES[classes]
    frame = frame.with_columns(w=pl.int_range(pl.len()) % 3 + 1, speck=pl.int_range(pl.len()) % 7 * 1e-200)
    options = options | {"optional": frame.columns}
    trained = breakeven.train(frame, **options, model=family, weight="w", folds=2, registry=tmp_path)
    model = breakeven.load(registry=tmp_path)
    assert model.metrics() == trained.metrics()
    assert model.metrics()["auc"] > 0.62

    names = model.schema.names
    rows = frame.head(45).to_dicts()
    rows += [rows[0] | {name: None} for name in names] + [dict.fromkeys(names), dict.fromkeys(names, 1e300)]
    together = model.predict(rows)["predictions"]
    assert together == trained.predict(rows)["predictions"] == [model.predict(row)["predictions"][0] for row in rows]

    served = model.score(frame).select("^probability.*$").to_numpy()
    assert ((served > 0) & (served < 1)).all()
    np.testing.assert_array_equal(served[model.evidence.test.positions], model.evidence.test.probabilities)
    catalog = Registry(tmp_path)
    estimator = joblib.load(io.BytesIO(catalog.file(catalog.manifest("model"), "estimator.joblib")))
    assert np.abs(estimator.predict_proba(frame.to_pandas())[:, -served.shape[1] :] - served).max() < 1e-9
    assert tuple(estimator.classes_) == model.classes


def numeric_table(rows=300):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 6)) * [1, 10, 0.1, 1, 1, 1] + 3
    y = (random.random(rows) < 1 / (1 + np.exp(-(x[:, 0] - 0.1 * x[:, 1] - 3)))).astype(int)
    return x, y, pl.DataFrame({f"x{at}": column for at, column in enumerate(x.T)} | {"y": y})


def train_on_all(frame, **options):
    return breakeven.train(
        frame, test=frame, test_on_seen=True, target="y", positive=1, cost_fp=1, cost_fn=1, registry=None, **options
    )


def test_unpenalised_logistic_is_maximum_likelihood():
    x, y, frame = numeric_table()
    frame = frame.with_columns(kind=pl.Series(np.where(x[:, 3] > 3.5, "Present", "Absent"))).drop("x3")
    design = np.column_stack((np.ones(len(y)), x[:, [0, 1, 2, 4, 5]], x[:, 3] > 3.5))
    best = minimize(
        lambda b: 2 * np.logaddexp(0, (1 - 2 * y) * (design @ b)).sum(), np.zeros(7), jac="3-point", tol=1e-9
    )
    fit = train_on_all(frame, unpenalised=True).training["fit"]
    assert list(fit["coefficients"]) == ["(intercept)", "x0", "x1", "x2", "x4", "x5", "kind = Present"]
    assert list(fit["coefficients"].values()) == pytest.approx(best.x, abs=1e-4)
    assert [fit["deviance"], fit["aic"], fit["bic"]] == pytest.approx(best.fun + 7 * np.array([0, 2, np.log(300)]))


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_both_lasso_paths_are_scikit_learns():
    x, y, frame = numeric_table()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    logistic, linear = train_on_all(frame, model="lasso").training["candidates"]
    for entry, reference in (
        (logistic, lambda l: LogisticRegression(C=1 / (l * len(y)), l1_ratio=1, solver="saga", tol=1e-8)),  # noqa: E741
        (linear, Lasso),
    ):
        path = entry["path"]
        ours = [path["standardised_coefficients"][f"x{at}"][12] for at in range(6)]
        assert ours == pytest.approx(reference(path["lambda"][12]).fit(x, y).coef_.ravel(), abs=5e-3)
        least = np.argmin(path["loss"])
        within = np.flatnonzero(path["loss"] <= np.add(path["loss"], path["standard_error"])[least])
        assert entry["setting"]["lambda"] == entry["lambda_min"]["lambda"] == path["lambda"][least]
        assert entry["lambda_1se"] == {"lambda": path["lambda"][within[0]], "non_zero": path["non_zero"][within[0]]}
        assert path["non_zero"][0] == 1 < entry["lambda_1se"]["non_zero"] <= entry["lambda_min"]["non_zero"]


def test_the_plain_vote_is_scikit_learns():
    x, y, frame = numeric_table()
    vote = breakeven.NeighbourVote(frame, target="y", positive=1)
    test = breakeven.train(
        frame, target="y", positive=1, cost_fp=1, cost_fn=1, model="knn", registry=None
    ).evidence.test.positions
    train = np.setdiff1d(np.arange(len(y)), test)
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    votes = (KNeighborsClassifier(9).fit(x[train], y[train]).predict_proba(x[test])[:, 1] * 9).round()
    assert vote.predict(frame[test], k=9, least=3) == (votes >= 3).tolist()
    lines = vote.errors([9])
    assert [line["zero_one_loss"] for line in lines] == pytest.approx(
        [((votes >= L) != y[test]).mean() for L in range(11)]
    )
    assert [line["true_positive_rate"] for line in lines] == pytest.approx(
        [(votes[y[test] == 1] >= L).mean() for L in range(11)]
    )


def test_monotone_constraints_hold():
    model = breakeven.train(loans(), **LOANS, increasing="amount", decreasing="age", folds=2, registry=None)
    for name, values, sign in (("amount", range(0, 6000, 50), 1), ("age", range(18, 80), -1)):
        probabilities = model.score([model.example() | {name: value} for value in values])["probability"]
        assert (sign * np.diff(probabilities) >= 0).all()
        assert probabilities.n_unique() > 1


@pytest.mark.parametrize("family", ["spline", "boosting"])
def test_thousands_of_levels_work(family):
    random = np.random.default_rng(0)
    shop = random.integers(0, 2000, 14_000)
    frame = pl.DataFrame({"shop": [f"s{s}" for s in shop], "y": random.random(len(shop)) < 0.1 + 0.6 * (shop % 2)})
    options = {"target": "y", "positive": True, "cost_fp": 1, "cost_fn": 1, "folds": 3, "registry": None}
    assert breakeven.train(frame, **options, model=family).metrics()["auc"] > 0.75
