import numpy as np
import polars as pl
import pytest
from scipy.differentiate import jacobian
from scipy.special import expit

import breakeven
from breakeven.report.page import render
from support.samples import LOANS, loans

FRAME = loans(300).select("age", "income", "owner", "status")


def fitted(frame, **options):
    options = {"unpenalised": True, "test_on_seen": "group" not in options, "test": frame, **options}
    return breakeven.train(frame, **LOANS, folds=2, registry=None, **options)


def independent(fit, weights):
    """From SciPy's numerical derivative of the gradient, on the columns in their own units: plain and sandwich."""
    income = FRAME["income"]
    design = np.column_stack((np.ones(300), FRAME["age"], income.fill_null(0), income.is_null(), FRAME["owner"]))
    bad, at = (FRAME["status"] == "bad").to_numpy(), np.array(list(fit["coefficients"].values()))

    def gradient(coefficients):
        return np.einsum("ri,r...->i...", design * weights[:, None], expit(np.tensordot(design, coefficients, 1)))

    bread = np.linalg.inv(jacobian(gradient, at, initial_step=1e-3).df)
    scores = design * (weights * (bad - expit(design @ at)))[:, None]
    return np.sqrt(np.diag(bread)), np.sqrt(np.diag(bread @ scores.T @ scores @ bread))


def test_they_are_from_the_curvature_of_the_likelihood():
    fit = fitted(FRAME).provenance.fit
    assert list(fit["standard_errors"].values()) == pytest.approx(independent(fit, np.ones(300))[0], rel=1e-5)


def test_weights_get_the_sandwich():
    weights = 1.0 + np.arange(300) % 4
    fit = fitted(FRAME.with_columns(n=weights), weight="n").provenance.fit
    assert list(fit["standard_errors"].values()) == pytest.approx(independent(fit, weights)[1], rel=1e-5)


def test_a_customers_rows_count_as_one_draw():
    frame = pl.concat([FRAME.with_row_index("customer").with_columns(visit=pl.lit(at)) for at in range(4)])
    test = loans(100, 1).select(FRAME.columns).with_row_index("customer", 1000).with_columns(visit=0)
    fit = fitted(frame, test=test, group="customer", ignore="visit").provenance.fit
    assert list(fit["standard_errors"].values()) == pytest.approx(independent(fit, np.ones(300))[1], rel=1e-5)


def test_a_term_that_separates_the_classes_gets_none_and_a_penalised_fit_has_none():
    rare = (pl.col("status") == "good") & (pl.col("age") % 20 == 0)
    model = fitted(FRAME.with_columns(rare=rare.cast(pl.Int8)))
    assert [term for term, error in model.provenance.fit["standard_errors"].items() if error is None] == [
        "(intercept)",
        "rare",
    ]
    assert "not determined" in render(model)
    assert "standard_errors" not in fitted(FRAME, unpenalised=False, model="logistic").provenance.fit
