import io

import joblib
import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import breakeven
from breakeven.registry.catalog import Registry
from breakeven.training.families.special_codes import codes_among

OPTIONS = {"target": "y", "positive": 1, "cost_fp": 0.25, "cost_fn": 1, "folds": 3}


def bureau_scores(code=None, cells=0):
    random = np.random.default_rng(0)
    score = random.normal(650, 70, 900).round()
    y = random.random(900) < expit((620 - score) / 35)
    score[:cells] = code
    return pl.DataFrame({"bureau": score, "noise": random.normal(size=900), "y": y.astype(int)})


@pytest.mark.parametrize(("code", "cells"), [(-9999999, 45), (999999999, 3), (-3.4e38, 20)])
@pytest.mark.parametrize("family", ["logistic", "lasso", "spline", "knn"])
def test_a_code_costs_a_model_little_and_is_named(family, code, cells, tmp_path):
    clean = breakeven.train(bureau_scores(), **OPTIONS, model=family, registry=None)
    breakeven.train(frame := bureau_scores(code, cells), **OPTIONS, model=family, registry=tmp_path)
    model = breakeven.load(registry=tmp_path)
    assert model.metrics()["auc"] > clean.metrics()["auc"] - 0.03 > 0.78
    assert any(remark.startswith(f"bureau is {code} in ") for remark in model.provenance.remarks)

    catalog = Registry(tmp_path)
    estimator = joblib.load(io.BytesIO(catalog.file(catalog.manifest("model"), "estimator.joblib")))
    served = model.score(frame)["probability"].to_numpy()
    assert estimator.predict_proba(frame.to_pandas())[:, 1] == pytest.approx(served, abs=1e-9)
    for answer in model.predict(frame[[0, -1]].to_dicts(), reasons=2)["predictions"]:
        log_odds = answer["base"] + sum(reason["contribution"] for reason in answer["reasons"])
        assert expit(log_odds) == pytest.approx(answer["probability"])


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_the_coefficients_are_those_of_an_indicator_made_by_hand():
    frame = bureau_scores(-9999999, 45).with_columns(pl.col("bureau").replace(range(600, 700, 10), [None] * 10))
    model = breakeven.train(frame, test=frame, test_on_seen=True, **OPTIONS, unpenalised=True, registry=None)
    x = frame["bureau"].to_numpy()
    by_hand = np.column_stack((np.where(x > 0, x, 0), np.isnan(x), x < 0, frame["noise"]))
    reference = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(by_hand, frame["y"])
    terms = ("(intercept)", "bureau", "bureau is missing", "bureau = -9999999", "noise")
    expected = dict(zip(terms, [*reference.intercept_, *reference.coef_[0]], strict=True))
    assert model.provenance.fit["coefficients"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("ordinary", "codes"),
    [
        (range(300, 851), [-999] * 9),
        (range(500, 851), [0] * 9),
        (range(300, 851), [-9999999] * 2000 + [-9999998, 9999]),
        (range(300, 851), [2147483647]),
        (range(9), [96, 96, 98, 98]),
        (range(-17000, 0, 7), [365243] * 9),
        ([0, 1] * 50, [-99] * 9),
    ],
)
def test_codes_of_many_kinds(ordinary, codes):
    assert codes_among(np.array([*ordinary, *codes, np.nan])).tolist() == sorted(set(codes))


def test_honest_columns_have_none():
    random = np.random.default_rng(0)
    columns = [[], [5], [0, 1000] * 9, [1, 5, 100, 500] * 9, [0] * 99 + [1, 2, 90]]
    for rows in [100, 1000, 10000] * 20:
        amounts = random.lognormal(4, 2, rows)
        columns += [amounts, amounts.round(-1), amounts * (random.random(rows) < 0.05), random.standard_t(2, rows)]
        columns += [random.pareto(1.2, rows).round(), random.poisson(0.1, rows)]
    assert not any(len(codes_among(np.array(column, dtype=float))) for column in columns)
