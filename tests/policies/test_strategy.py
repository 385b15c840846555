"""A lender's strategy: rules on points and grades, the table of cutoffs, and a limit on the bad rate."""

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.errors import InputError
from breakeven.report.page import render
from support.cards import train_card
from support.samples import LOANS, REVIEW_COSTS, loans
from support.traffic import client_of

FRAME, GRADES = loans(2000), "A=0.1,B=0.3,C=1"


def rules(then="bad", **conditions):
    return {"rules": {name: {"when": when, "then": then} for name, when in conditions.items()}}


def logistic(frame=FRAME, **options):
    return breakeven.train(frame, **LOANS | {"model": "logistic", "folds": 2, "registry": None} | options)


@pytest.mark.parametrize("family", ["scorecard", "logistic"])
def test_rules_read_the_points_and_the_grade_that_are_served(family, tmp_path):
    strategy = rules(travel="purpose == 'travel' and Points < 545", worst="grade in ['c']")
    model = logistic(model=family, points=600, grades=GRADES, rules=strategy, registry=tmp_path)
    served = model.score(FRAME).with_columns(FRAME["purpose"])
    travel = (pl.col("purpose") == "travel") & (pl.col("points") < 545)
    expected = served.select(rule=pl.when(travel).then(pl.lit("travel")).when(grade="C").then(pl.lit("worst")))
    assert served["rule"].cast(pl.String).to_list() == expected["rule"].to_list()
    assert set(served["rule"]) == {"travel", "worst", None}
    with client_of(tmp_path) as client:
        answers = client.post("/predict", json={"rows": FRAME.drop("status").head(50).to_dicts()}).json()
        assert [answer["rule"] for answer in answers["predictions"]] == expected["rule"].head(50).to_list()
    # A rule that reads the model cannot decide a row that the model refuses.
    assert model.score([model.example() | {"amount": None, "age": 18, "purpose": "travel"}])["error"][0]


def test_a_column_of_that_name_wins(tmp_path):
    frame = FRAME.with_columns(grade=pl.Series(np.random.default_rng(0).choice(["A", "Z"], len(FRAME))))
    logistic(frame, grades=GRADES, registry=tmp_path, name="loans")
    model = breakeven.policy(registry=tmp_path, rules=rules(outside="grade == 'Z'"), data=frame)
    assert model.score(frame)["rule"].is_not_null().to_list() == (frame["grade"] == "Z").to_list()


def test_a_later_tables_column_does_not_take_over_a_rule(tmp_path):
    train_card(FRAME, tmp_path, rules=rules(low="points < 540"))
    new = breakeven.retrain(loans(2000, seed=1).with_columns(points=pl.row_index() % 7), registry=tmp_path).model
    served = new.score(FRAME)
    assert served["rule"].is_not_null().to_list() == (served["points"] < 540).to_list()


def test_a_rule_on_points_needs_a_scale():
    with pytest.raises(InputError, match=r"reads points.*points"):
        logistic(rules=rules(low="points < 540"))


def test_a_refer_band_uses_up_a_cap_and_follows_new_grades(tmp_path):
    terms = {"cost_fp": None, "cost_fn": None, "costs": REVIEW_COSTS, "max_rate": "review=0.3"}
    logistic(**terms, grades="A=0.1,B=0.15,C=1", rules=rules("review", band="grade == 'B'"), registry=tmp_path)
    model = breakeven.policy(registry=tmp_path, grades="A=0.05,B=0.15,C=1")
    scores = model.evidence.out_of_fold
    decisions, probabilities = model.policy.decide_on(scores), scores.probabilities[:, 0]
    assert ((decisions.rules == 0) == ((probabilities > 0.05) & (probabilities <= 0.15))).all()
    assert (decisions.actions == 1).mean() == pytest.approx(0.3, abs=0.001)


def test_the_curve_is_a_table_of_cutoffs_in_points():
    bins = {"amount": ("below 900", "from 900"), "age": ("below 30", "from 30"), "owner": ("in true", "in false")}
    model = train_card(FRAME, card=[{"feature": name, "bin": label} for name in bins for label in bins[name]])
    scores = model.evidence.out_of_fold
    points = np.rint(600 + 20 * np.log2((1 / scores.probabilities[:, 0] - 1) / 50))
    first, *inner, last = model.curve()["points"]
    for entry in inner:
        approved = points > entry["points"]
        assert entry["approval_rate"] == pytest.approx(approved.mean())
        assert entry["bad_rate"] == (pytest.approx(scores.classes[approved].mean()) if approved.any() else None)
    assert (first["points"], first["bad_rate"], last["approval_rate"]) == (None, None, 1)
    assert "Approval rate" in render(model)
    assert "points" not in logistic().curve()["points"][0]


@pytest.mark.parametrize("costs", [{}, {"cost_fp": "0.25 * amount", "cost_fn": "amount"}])
def test_the_bad_rate_among_the_approved_is_held_by_the_laxest_cutoff_that_can(costs):
    model = logistic(max_bad_rate=0.05, **costs)
    scores = model.evidence.out_of_fold
    approved, order = model.policy.decide_on(scores).actions == 0, np.argsort(scores.probabilities[:, 0])
    rates = scores.classes[order].cumsum() / np.arange(1, len(order) + 1)
    assert scores.classes[approved].mean() <= 0.05
    assert approved.sum() == np.flatnonzero(rates <= 0.05).max() + 1
    assert "5.0% of the approved" in render(model)


def test_with_a_cutoff_for_each_row_the_bad_rate_costs_no_more_than_by_a_shared_one():
    model = logistic(max_bad_rate=0.07, cost_fp=300, cost_fn="amount")
    scores = model.evidence.out_of_fold
    risk, amount = scores.probabilities[:, 0], scores.columns["amount"]

    def expected(approved):
        return np.where(approved, risk * amount, (1 - risk) * 300).sum()

    approved = model.policy.decide_on(scores).actions == 0
    shared = [expected(risk <= cutoff) for cutoff in risk if scores.classes[risk <= cutoff].mean() <= 0.07]
    assert scores.classes[approved].mean() <= 0.07
    assert expected(approved) <= min(shared) + 1e-6


def test_a_bad_rate_that_the_rules_rule_out_is_refused():
    with pytest.raises(InputError, match=r"max_bad_rate 0.02 cannot be met: the lowest possible"):
        logistic(max_bad_rate=0.02, rules=rules("good", young="age < 30"))
