import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import breakeven
from breakeven import InputError
from support.processes import cli
from support.samples import LOAN_OPTIONS, LOANS

RANDOM = np.random.default_rng(0)
Z = RANDOM.normal(size=8000)
TRUTH = expit(1.5 * Z - 2)
STATUS = np.where(RANDOM.random(len(Z)) < TRUTH, "bad", "good")


def imported(scores, status=STATUS, **options):
    held = pl.DataFrame({"vendor": scores, "status": status})
    return breakeven.import_model(held_out=held, **{"score": "vendor", "registry": None, **LOANS} | options)


def served(model, scores):
    return model.score(pl.DataFrame({"vendor": scores}))["probability"].to_numpy()


@pytest.mark.parametrize(
    "scores",
    [expit(3 * Z + 1), 1 - TRUTH, (700 - 40 * Z).round(), (999 * TRUTH).round(), np.ceil(100 * norm.cdf(Z))],
    ids=["overconfident", "of the other class", "points", "per mille", "percentile"],
)
def test_a_score_on_any_scale_gives_the_true_probability(scores):
    probabilities = served(imported(scores), scores)
    assert np.abs(probabilities - TRUTH).mean() < 0.012
    assert np.diff(probabilities[np.argsort(Z)]).min() > -1e-12


def test_a_case_without_a_score_gets_the_rate_of_those_without_one():
    unscored = np.arange(len(Z)) % 4 == 0
    status = np.where(unscored, np.where(np.arange(len(Z)) % 20 < 12, "bad", "good"), STATUS)
    model = imported(np.where(unscored, -1, TRUTH), status, missing=-1)
    assert served(model, [None, -1.0]) == pytest.approx(0.6, abs=0.04)
    assert served(imported(TRUTH, optional="vendor"), [None]) == pytest.approx(TRUTH.mean(), abs=0.02)


def test_without_calibration_the_probability_is_the_score():
    model = imported(TRUTH, calibrate=False)
    assert served(model, [0.0, 0.001, 0.5, 1.0]) == pytest.approx([0, 0.001, 0.5, 1], abs=1e-9)
    answer = model.predict({"vendor": 0.3}, reasons=1)["predictions"][0]
    assert answer["base"] + answer["reasons"][0]["contribution"] == pytest.approx(logit(0.3))


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (1 - TRUTH, {"calibrate": False}, "must be the probability of bad"),
        (Z, {"calibrate": False}, "must be the probability of bad"),
        (np.where(Z > 0, "A", "B"), {}, "must hold numbers"),
        (np.ones(len(Z)), {}, "needs different scores"),
        (Z, {"score": "status"}, "is the target"),
        (Z, {"score": "vendr"}, "is not a column"),
        (Z, {"score": None}, "either a model or"),
        (Z, {"model": "risk.json"}, "either a model or"),
        (Z, {"status": np.arange(len(Z)) % 3, "positive": None, "cost_fp": None, "cost_fn": None}, "two classes"),
    ],
)
def test_what_is_no_such_score_is_refused(scores, options, message):
    with pytest.raises(InputError, match=message):
        imported(scores, **options)


def test_the_command_gives_a_version_with_costs_by_row_a_report_and_recalibration(tmp_path):
    table = pl.DataFrame(
        {"fico": (700 - 40 * Z).round(), "amount": np.exp(RANDOM.normal(size=len(Z))), "status": STATUS}
    )
    table[:1000].write_csv(tmp_path / "bureau.csv")
    place = ["--registry", tmp_path / "models"]
    result = cli(
        "import", "--score", "fico", "--held-out", tmp_path / "bureau.csv", *LOAN_OPTIONS[:-1], "amount", *place
    )
    assert "bureau version 1 is live" in result.out
    assert "the lower it is, the likelier is bad" in " ".join(result.out.split())
    model = breakeven.load(registry=tmp_path / "models")
    rows = [{"fico": 700, "amount": 0.1}, {"fico": 700, "amount": 50}]
    assert [each["label"] for each in model.predict(rows)["predictions"]] == ["good", "bad"]
    assert cli("report", "--output", tmp_path / "report.html", *place).status == 0
    table[1000:2000].write_csv(tmp_path / "later.csv")
    assert cli("retrain", tmp_path / "later.csv", "--calibration-only", *place).status == 0
