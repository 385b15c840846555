"""The route, the command and the report give one verdict, and the same findings."""

import shlex

import polars as pl
import pytest

import breakeven
from breakeven.log.replies import WITHHELD_BECAUSE, Withheld
from breakeven.report.wording import figure
from support.lender import booked, defaults, loans_between, nothing, play, words, worsened
from support.processes import cli
from support.traffic import client_of

pytestmark = pytest.mark.slow

LATE = {"label_delay": "30d", "assume": "repaid", "explore": 0.3}


def released(registry, **policy):
    return breakeven.policy(registry=registry, promote=True, **policy) if policy else breakeven.load(registry=registry)


def everywhere(registry, log):
    """The route's figures, the command's text and the report's, once they are seen to agree."""
    with client_of(registry, log=log) as client:
        figures = client.get("/metrics/live").json()
    printed, page = (
        cli("live", "--log", log, "--registry", registry).out,
        words(breakeven.live_report(log, registry=registry)),
    )
    for text in (" ".join(printed.split()), page):
        assert all(finding["message"] in text for finding in figures["findings"])
        assert text.count("To do") == sum(finding["urgent"] for finding in figures["findings"])
        assert not figures["withheld"] or not figures["decisions"] or WITHHELD_BECAUSE[figures["withheld"]] in text
    assert ("cost per case" in printed) == ("Forecast per case" in page) == (not figures["withheld"])
    return figures, " ".join(printed.split()), page


def codes(figures, urgent=True):
    return [finding["code"] for finding in figures["findings"] if finding["urgent"] == urgent]


def test_a_sound_model_needs_nothing_and_its_cost_is_that_of_a_count_by_hand(registry, log):
    cases = loans_between(90, 1, 1500)
    answers, bad = play(released(registry), cases, log), cases["outcome"].to_numpy() == "default"
    figures, printed, page = everywhere(registry, log)
    by_hand = 6 * (bad & (answers == "repaid")).sum() + (~bad & (answers == "default")).sum()
    assert (figures["findings"], figures["cost"]["total"], figures["actual"]["cost"]) == ([], by_hand, by_hand)
    assert f"have cost {figure(by_hand)}." in printed
    assert f"at a known cost of {figure(by_hand)} . No check has found anything to do." in page


@pytest.mark.parametrize(
    ("policy", "newest", "heard", "reason", "to_do"),
    [
        ({}, 40, nothing, Withheld.NO_OUTCOMES, ["missing_outcomes"]),
        ({}, 40, booked, Withheld.DECLINES, []),
        ({}, 40, defaults, Withheld.ONE_CLASS, ["missing_outcomes"]),
        (LATE, 40, nothing, Withheld.UNREPORTED, ["outcomes_stopped"]),
        (LATE, 1, defaults, Withheld.YOUNG, []),
        (LATE | {"explore": 1e-9}, 40, defaults, Withheld.UNEXPLORED, []),
    ],
)
def test_an_estimate_that_outcomes_cannot_support_is_withheld(registry, log, policy, newest, heard, reason, to_do):
    play(released(registry, **policy), loans_between(newest + 20, newest, 1500), log, heard)
    figures, printed, _ = everywhere(registry, log)
    assert (figures["withheld"], codes(figures)) == (reason, to_do)
    assert ("--assume" in printed) == (reason == Withheld.ONE_CLASS)
    assert all(period["withheld"] for period in breakeven.live(log, by="month", registry=registry)["periods"])


def test_ten_outcomes_of_one_class_among_thousands_are_too_few_everywhere(registry, log):
    repaid = iter(range(10))
    play(
        released(registry),
        loans_between(60, 40, 3000),
        log,
        lambda _, outcome: outcome == "repaid" and next(repaid, -1) >= 0,
    )
    figures, printed, page = everywhere(registry, log)
    assert (figures["rows"], figures["withheld"], "cost" in figures["biased"]) == (10, "too few outcomes", True)
    assert "too few outcomes" in page
    assert "--assume" not in page + printed


def test_a_failing_book_is_found_without_exploration(registry, log):
    model = released(registry, label_delay="30d")
    play(model, loans_between(400, 200, 3000), log, booked)
    assert everywhere(registry, log)[0]["findings"] == []
    play(model, worsened(loans_between(200, 40, 2000, seed=2), 0.05), log, booked)
    figures, printed, _ = everywhere(registry, log)
    assert codes(figures) == ["miscalibrated"]
    assert f"{figures['approved']['observed_rate']:.1%} were positive" in printed


def test_the_printed_command_retrains_and_the_page_then_names_the_version_that_awaits_release(registry, log):
    model = released(registry, **LATE)
    play(model, loans_between(200, 120, 1000), log, defaults)
    play(model, worsened(loans_between(120, 1, 2500, seed=2), 0.3), log, defaults)
    [finding] = everywhere(registry, log)[0]["findings"]
    _, *arguments, promote = shlex.split(finding["command"])
    assert (cli(*arguments).status, promote) == (0, "--promote")
    figures, _, page = everywhere(registry, log)
    assert "Version 3 has proved cheaper than version 2, and awaits release." in page
    [command] = filter(None, (finding["command"] for finding in figures["findings"]))
    assert cli(*shlex.split(command)[1:]).status == 0
    figures = everywhere(registry, log)[0]
    assert (figures["version"], codes(figures), codes(figures, urgent=False)) == (3, [], ["miscalibrated"])


def test_reports_that_stop_are_not_taken_for_good_news(registry, log):
    model = released(registry, **LATE)
    play(model, loans_between(200, 100, 1000), log, defaults)
    play(model, loans_between(100, 31, 1000, seed=2), log, nothing)
    assert codes(everywhere(registry, log)[0]) == ["outcomes_stopped"]
    periods = breakeven.live(log, by="month", registry=registry)["periods"]
    assert (periods[1]["partial"], periods[-2]["partial"]) == (False, True)


def test_a_dear_canary_and_an_adverse_impact_are_named(registry, log):
    cases = loans_between(60, 1, 600)
    play(
        released(registry), cases.with_columns(pl.col("late_payments") + 2 * (cases["region"] == "west").cast(int)), log
    )
    options = {"target": "outcome", "positive": "default", "id": "loan", "time": "applied_at", "audit": "region"}
    options |= {"cost_fp": 1, "cost_fn": 6, "model": "logistic", "folds": 2, "name": "lender", "registry": registry}
    canary = breakeven.train(loans_between(900, 400, 2000, seed=7), **options)
    breakeven.promote(registry=registry, version=2, share=0.2)
    play(canary, worsened(loans_between(30, 1, 300, seed=2), 0.4), log)
    figures, printed, _ = everywhere(registry, log)
    assert "adverse_impact" in codes(figures)
    assert "The probabilities of version 2 are off" in printed
    assert "This is the canary; to end it: breakeven rollback --name lender" in printed


def test_editing_a_rule_keeps_the_earlier_cases(registry, log):
    play(released(registry), loans_between(60, 1, 600), log)
    before = everywhere(registry, log)[0]
    released(registry, rules={"rules": {"late": {"when": "probability > 0.9", "then": "default"}}}, force=True)
    figures, _, page = everywhere(registry, log)
    assert all(figures[name] == before[name] for name in ("actual", "approved", "cost", "audit", "decisions"))
    assert "By region" in page
    with client_of(registry, log=log) as client:
        assert client.get("/drift").json()["rows"] == 600
