"""Large tables in small: the limits are lowered, so that 12,000 rows are sampled as a million would be."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import breakeven
from breakeven.training import candidates, effort
from breakeven.training.families import boosting

pytestmark = pytest.mark.slow

ROWS = 12_000
OPTIONS = {"target": "fraud", "positive": 1, "cost_fp": 5, "cost_fn": "amount", "folds": 3, "registry": None}


def payments(rows=ROWS, seed=0):
    """With each row's true probability, of about 3%."""
    random = np.random.default_rng(seed)
    x, z, shop = *random.normal(size=(2, rows)), random.integers(0, 20, rows)
    truth = expit(1.5 * x + np.abs(z) + 0.5 * (shop % 2) - 5.6)
    columns = {"x": x, "z": z, "shop": [f"s{own}" for own in shop], "amount": random.lognormal(4, 0.5, rows)}
    return pl.DataFrame({**columns, "fraud": (random.random(rows) < truth).astype(int)}), truth


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    for name, value in {"LARGE_TABLE": 5000, "DRAWN": 800, "ROWS_TO_COMPARE": 50}.items():
        monkeypatch.setattr(effort, name, value)
    monkeypatch.setattr(boosting, "MOST_ROUNDS", 60)


def notes(model):
    return " ".join(model.provenance.remarks)


@pytest.mark.parametrize("families", [["spline", "boosting"], ["scorecard"]])
def test_a_sampled_model_gives_true_probabilities_and_holds_its_limit(monkeypatch, families):
    monkeypatch.setattr(candidates, "default_families", lambda *_: families)
    model = breakeven.train(payments()[0], **OPTIONS | {"cost_fn": 300}, max_flag_rate=0.05)
    assert "a weighted sample of" in notes(model)
    assert "compared on 1 of the 3 folds" in notes(model)
    fresh, truth = payments(20_000, seed=1)
    scored = model.score(fresh)
    assert scored["probability"].mean() == pytest.approx(truth.mean(), rel=0.15)
    assert (scored["label"] == 1).mean() == pytest.approx(0.05, abs=0.01)


def test_the_reasons_of_sampled_trees_start_from_the_average_case():
    frame = payments()[0]
    scored = breakeven.train(frame, **OPTIONS, model="boosting").score(frame, reasons=1)
    log_odds = np.log(scored["probability"] / (1 - scored["probability"]))
    assert scored["base"][0] == pytest.approx(log_odds.mean(), abs=0.1)


@pytest.mark.parametrize("roles", [{"group": "card", "weight": "worth"}, {"time": "day", "prevalence": 0.01}])
def test_the_evidence_and_the_test_rows_are_those_of_a_run_without_a_sample(roles):
    number = pl.int_range(ROWS)
    extra = {"card": number % 3000, "worth": number % 4, "day": number // 100}
    frame = payments()[0].with_columns(**{name: extra[name] for name in extra if name in roles.values()})
    sampled = breakeven.train(frame, **OPTIONS, **roles, model="boosting")
    named = breakeven.train(frame, **OPTIONS, **roles, model="logistic")
    assert "a weighted sample of" in notes(sampled)
    assert "sample" not in notes(named)
    for ours, theirs in zip(sampled.evidence, named.evidence, strict=True):
        for name in ("positions", "classes", "weights", "groups"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
        np.testing.assert_array_equal(ours.columns["amount"], theirs.columns["amount"])
    own = sampled.evidence.out_of_fold
    assert np.corrcoef(own.probabilities[:, 0], payments()[1][own.positions])[0, 1] > 0.7
    assert own.weights @ own.probabilities[:, 0] == pytest.approx(own.weights @ own.classes, rel=0.15)


def test_rows_are_not_scored_by_a_model_that_saw_them():
    frame = payments()[0].with_columns(pl.col("fraud").shuffle(0))
    model = breakeven.train(frame, **OPTIONS, model="boosting")
    assert "a weighted sample of" in notes(model)
    assert model.evidence.out_of_fold.sweeps[0].auc < 0.56


def test_skipping_folds_changes_no_score_of_the_same_winner(monkeypatch):
    monkeypatch.setattr(effort, "DRAWN", ROWS)
    monkeypatch.setattr(boosting, "MOST_ROUNDS", 5)
    quick, full = (breakeven.train(payments()[0], **OPTIONS, model="boosting", exhaustive=own) for own in (False, True))
    assert (quick.provenance.folds, full.provenance.folds) == (1, 3)
    assert quick.provenance.chosen == full.provenance.chosen
    np.testing.assert_allclose(*(own.evidence.out_of_fold.probabilities for own in (quick, full)), rtol=1e-6)


def test_of_several_classes_the_commonest_is_sampled():
    frame = payments()[0].with_columns(fraud=pl.col("fraud") * (1 + (pl.col("z") > 0)))
    model = breakeven.train(frame, target="fraud", model="boosting", folds=2, registry=None)
    assert "training rows of the class 0" in notes(model)
    shares = np.bincount(frame["fraud"]) / ROWS
    assert model.evidence.test.probabilities.mean(axis=0) == pytest.approx(shares, rel=0.2)
