import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.report.live.findings import findings
from breakeven.report.live.withholding import Withheld
from support.lender import loans_between, play

pytestmark = pytest.mark.slow

LATE = {"label_delay": "30d", "assume": "repaid", "explore": 0.3}


def let_through(choice, outcome):
    return choice == "repaid"


def defaults(choice, outcome):
    return (choice, outcome) == ("repaid", "default")


def nothing(choice, outcome):
    return False


def live(registry, **policy):
    return breakeven.policy(registry=registry, promote=True, **policy) if policy else breakeven.load(registry=registry)


def to_do(facts):
    return [finding.title for finding in findings(facts) if finding.urgent]


def worsened(cases, share=0.2):
    extra = np.random.default_rng(0).random(len(cases)) < share
    return cases.with_columns(outcome=pl.when(pl.Series(extra)).then(pl.lit("default")).otherwise("outcome"))


def test_a_sound_model_needs_nothing_and_its_cost_is_that_of_a_count_by_hand(registry, log, facts):
    cases = loans_between(90, 1, 1500)
    answers, bad = play(live(registry), cases, log), cases["outcome"].to_numpy() == "default"
    found = facts()
    assert findings(found) == []
    by_hand = 6 * (bad & (answers == "repaid")).sum() + (~bad & (answers == "default")).sum()
    assert found.subject.figures["cost"]["total"] == by_hand
    assert sum(step.figures["cost"]["total"] for step in found.periods) == by_hand


@pytest.mark.parametrize(
    ("policy", "newest", "heard", "reason", "titles"),
    [
        ({}, 40, nothing, Withheld.NONE, ["Record the outcomes."]),
        ({}, 40, let_through, Withheld.BIASED, ["Start exploring."]),
        ({}, 40, defaults, Withheld.BIASED, ["Account for the missing outcomes."]),
        (LATE, 40, nothing, Withheld.ALL_ASSUMED, ["Check that outcomes are being reported."]),
        (LATE, 1, defaults, Withheld.YOUNG, []),
        (LATE | {"explore": 1e-9}, 40, defaults, Withheld.UNEXPLORED, []),
    ],
)
def test_a_cost_that_outcomes_cannot_support_is_withheld_with_the_way_out(
    registry, log, facts, policy, newest, heard, reason, titles
):
    play(live(registry, **policy), loans_between(newest + 20, newest, 600), log, heard)
    found = facts()
    assert (found.subject.withheld, to_do(found)) == (reason, titles)
    assert findings(found)
    assert all(step.withheld for step in found.periods)


def test_a_late_turn_for_the_worse_asks_for_retraining_until_a_new_version_is_live(registry, log, facts):
    model = live(registry, **LATE)
    play(model, loans_between(200, 80, 1400), log, defaults)
    play(model, worsened(loans_between(80, 1, 800, seed=2)), log, defaults)
    assert to_do(facts()) == ["Retrain: the decisions cost more than the model expects."]
    live(registry, threshold=0.05)
    found = facts()
    assert (to_do(found), found.subject.model.version) == ([], model.version)
    assert "not live now" in findings(found)[0].title


def test_reports_that_stop_are_not_taken_for_good_news(registry, log, facts):
    model = live(registry, **LATE)
    play(model, loans_between(200, 100, 1000), log, defaults)
    play(model, loans_between(100, 31, 1000, seed=2), log, nothing)
    assert to_do(facts()) == ["Check that outcomes are being reported."]


def test_a_dear_canary_and_an_adverse_impact_are_named(registry, log, facts):
    cases = loans_between(60, 1, 600)
    play(
        live(registry),
        cases.with_columns(late_payments=pl.col("late_payments") + 2 * (cases["region"] == "west").cast(int)),
        log,
    )
    canary = breakeven.policy(registry=registry, threshold=0.2)
    breakeven.promote(registry=registry, version=2, share=0.2)
    play(canary, worsened(loans_between(30, 1, 300, seed=2), 0.4), log)
    titles = to_do(facts())
    assert "Check the canary, version 2: the decisions cost more than the model expects." in titles
    assert "Review the impact by region." in titles


def test_drift_is_placed_in_the_periods_that_have_it(registry, log, facts):
    play(live(registry), loans_between(21, 20, 400), log)
    play(live(registry), loans_between(11, 10, 400, seed=2).with_columns(pl.col("income") * 2), log)
    drift = [own.figures["drifted"] for own in facts("day").drift.values() if own.figures["enough_rows"]]
    assert (drift[0], drift[-1]) == ([], ["income"])
