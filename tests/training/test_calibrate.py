import joblib
import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

import breakeven
from breakeven.training.calibrate import at_prevalence, fit_calibration

OPTIONS = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 30, "folds": 3}


def risky(rows, floor, seed=0):
    """Even the safest rows are positive with the chance `floor`."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    return pl.DataFrame({"a": a, "b": b, "y": (random.random(rows) < floor + (1 - floor) * expit(3 * a + b - 3)) * 1})


def calibrated(frame, weights=None):
    margins = (3 * frame["a"] + frame["b"] - 3).to_numpy()[:, None]
    return fit_calibration(margins, frame["y"].to_numpy(), np.ones(len(frame)) if weights is None else weights)


def test_a_true_floor_is_found_with_the_slope_above_it():
    calibration = calibrated(risky(30_000, 0.05))
    assert (calibration.floor, calibration.slope) == pytest.approx((0.05, 1), rel=0.08)


def test_no_floor_is_invented_even_from_uneven_weights_or_separate_classes():
    weights = np.random.default_rng(0).lognormal(0, 1.5, 1000)
    assert not any(calibrated(risky(1000, 0, seed), own).floor for seed in range(20) for own in (None, weights))
    assert not calibrated(risky(1000, 0).with_columns(y=(3 * pl.col("a") + pl.col("b") > 3).cast(int))).floor


def test_the_floor_moves_with_the_prevalence():
    frame = risky(4000, 0.05)
    classes, margins, before = frame["y"].to_numpy(), np.array([[-40.0], [-3], [2]]), calibrated(frame)
    after = at_prevalence(before, classes, np.ones(4000), 0.01)
    shifts = logit(after.probabilities(margins)) - logit(before.probabilities(margins))
    np.testing.assert_allclose(shifts, logit(0.01) - logit(classes.mean()))


def test_reasons_points_the_estimator_and_recalibration_agree_with_the_floor(tmp_path):
    breakeven.train(risky(4000, 0.06), **OPTIONS, model="logistic", points=600, name="risk", registry=tmp_path)
    model, fresh = breakeven.load(registry=tmp_path), risky(500, 0.06, seed=1)
    assert "no case gets a probability under 0.0" in " ".join(model.provenance.remarks)
    scored = model.score(fresh, reasons=2)
    assert scored["probability"].min() == pytest.approx(0.06, abs=0.015)
    assert (scored["label"] == 1).all()
    log_odds = logit(scored["probability"].to_numpy())
    np.testing.assert_allclose(
        scored["base"] + scored["reason_1_contribution"] + scored["reason_2_contribution"], log_odds
    )
    np.testing.assert_allclose(scored["points"], 600 - 20 * np.log2(50 * np.exp(log_odds)), atol=0.5)
    estimator = joblib.load(next(tmp_path.rglob("estimator.joblib")))
    np.testing.assert_allclose(estimator.predict_proba(fresh)[:, 1], scored["probability"])

    later = breakeven.retrain(risky(6000, 0.15, seed=2), registry=tmp_path, calibration_only=True)
    assert later.model.predictor.calibration.floor == pytest.approx(0.15, abs=0.025)


def test_a_scorecard_takes_none():
    model = breakeven.train(risky(4000, 0.06), **OPTIONS, model="scorecard", registry=None)
    assert not model.predictor.calibration.floor
    own = model.evidence.out_of_fold.probabilities
    # Out of fold too, the log-odds lie on the grid of whole points.
    steps = np.diff(np.unique(logit(own).round(9)))
    np.testing.assert_allclose(steps / steps.min(), (steps / steps.min()).round(), atol=1e-3)
