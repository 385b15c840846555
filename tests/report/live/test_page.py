import re
import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.registry.catalog import Registry
from breakeven.report.live.facts import gather
from breakeven.report.live.timeline import Axis
from breakeven.report.wording import figure
from support.browser import chromium, visit
from support.lender import LENDER, loans_between, nothing, play, words
from support.processes import cli, serving
from support.samples import grades, loans
from support.traffic import client_of

HOSTILE = '</style><script>alert("x")</script>{{ 7 * 7 }}$\\frac$'


def facts_of(registry, log, by=None):
    with closing(DecisionLog(log)) as decisions:
        return gather(CaseLog(decisions, Registry(registry), breakeven.load(registry=registry)), Period(), by)


def richer(cases):
    return cases.with_columns(pl.col("income") * 2)


def test_an_empty_log_says_so_in_a_file_and_over_http(registry, log, tmp_path):
    assert cli("report", "--log", log, "--registry", registry, "--output", tmp_path / "live.html").status == 0
    assert "There are no decisions to report on." in (tmp_path / "live.html").read_text()
    with client_of(registry, log=log) as client:
        assert 'href="models/lender/report/live"' in client.get("/").text
        assert "There are no decisions to report on." in client.get("/models/lender/report/live?by=week").text
        assert client.get("/models/lender/report/live?by=year").status_code == 422
    with client_of(registry, log=log, predict_keys=("narrow",), api_keys=("full",)) as client:
        keyed = [{"Authorization": f"Bearer {key}"} for key in ("wrong", "narrow", "full")]
        assert [client.get("/models/lender/report/live", headers=own).status_code for own in keyed] == [401, 403, 200]
    with client_of(registry) as client:
        assert "report/live" not in client.get("/").text
        assert "--log" in client.get("/models/lender/report/live").json()["error"]["message"]


@pytest.mark.parametrize(("name", "cases"), [("grades", grades(300, 5)), ("review", loans(300, 5))])
def test_several_classes_or_actions_give_the_live_figures(shared_registry, log, name, cases):
    play(breakeven.load(name, registry=shared_registry), cases, log)
    cost, page = (
        breakeven.live(log, name, registry=shared_registry)["cost"],
        breakeven.live_report(log, name, registry=shared_registry),
    )
    assert f"at a known cost of {figure(cost['total'], 3)} ." in words(page)
    assert f"Cost per case {figure(cost['per_row'], 3)}" in words(page)


def test_the_first_few_outcomes_are_too_few_whatever_their_class(shared_registry, log):
    first = iter(range(5))
    model = breakeven.load("grades", registry=shared_registry)
    play(model, grades(300, 5), log, lambda _, outcome: outcome == "A" and next(first, -1) >= 0)
    page = words(breakeven.live_report(log, "grades", registry=shared_registry))
    assert ("too few outcomes" in page, "--assume" in page, "one outcome" in page.lower()) == (True, False, False)


def test_a_biased_cost_is_nowhere_on_the_page_and_users_text_stays_text(log, tmp_path):
    def renamed(cases):
        marked = (pl.col("outcome").replace("default", HOSTILE), pl.col("region") + HOSTILE)
        return cases.with_columns(*marked).rename({"region": f"r{HOSTILE}", "income": f"i{HOSTILE}"})

    options = LENDER | {"positive": HOSTILE, "audit": f"r{HOSTILE}", "cost_fp": 1000, "cost_fn": 6000}
    registry = tmp_path / "hostile"
    model = breakeven.train(renamed(loans_between(99, 9, 800)), **options, model="logistic", folds=1, registry=registry)
    breakeven.policy(registry=registry, threshold=0.2)
    breakeven.promote(registry=registry, version=2, share=0.5, reason=HOSTILE)
    cases = renamed(loans_between(9, 1, 500, seed=2).with_columns(pl.col("income") * 1.5))
    play(model, cases, log, lambda choice, outcome: choice == "repaid")
    page, figures = breakeven.live_report(log, by="month", registry=registry), breakeven.live(log, registry=registry)
    assert "<script" not in page
    assert all(f"{start}{HOSTILE}" in words(page) for start in ("By r", "north", "in i", ": "))
    assert "No estimate can be given" in words(page)
    assert "Estimated, with its 95% interval" not in page
    assert figure(figures["cost"]["per_row"], 3) not in words(page).split()


@pytest.mark.slow
def test_each_month_has_its_total_and_one_with_young_cases_is_partial(registry, log):
    model, cases = breakeven.policy(registry=registry, label_delay="30d", promote=True), loans_between(125, 1, 1200)
    cases = cases.with_columns(
        answer=play(model, cases, log), month=pl.col("applied_at").str.to_datetime(time_zone="UTC").dt.truncate("1mo")
    )
    bad, declined = pl.col("outcome") == "default", pl.col("answer") == "default"
    page = words(breakeven.live_report(log, by="month", registry=registry))
    for (month,), part in cases.group_by("month"):
        cost = part.select((6 * (bad & ~declined) + (~bad & declined)).sum()).item()
        partial = " partial" * (f"{month:%b %Y}" == f"{datetime.now(UTC):%b %Y}")
        assert f"{month:%b %Y}{partial} {len(part)} {len(part)} {cost} " in page
    play(model, young := loans_between(29, 28, 20, seed=2), log, nothing)
    page = words(breakeven.live_report(log, by="month", registry=registry))
    assert f"{datetime.fromisoformat(young['applied_at'].sort()[10]):%b %Y} partial" in page
    assert f"{cases['month'].min():%b %Y} partial" not in page


@pytest.mark.slow
def test_drift_has_one_onset_whatever_the_period_and_the_range(registry, log):
    model = breakeven.load(registry=registry)
    play(model, loans_between(200, 120, 1600), log)
    play(model, richer(loans_between(120, 1, 2400, seed=2)), log)
    pages = [
        words(breakeven.live_report(log, registry=registry, **asked))
        for asked in ({"by": "day"}, {"by": "month"}, {"since": "150d"})
    ]
    [onset] = {re.search(r"For income, that has been so since about (\d+ \w+ \d+)", page)[1] for page in pages}
    assert (
        abs(datetime.strptime(onset, "%d %b %Y").replace(tzinfo=UTC).timestamp() - (time.time() - 120 * 86_400))
        < 2 * 86_400
    )
    assert "since before this range" in words(breakeven.live_report(log, since="90d", registry=registry))
    drifted = [
        drift["drifted"] for drift in facts_of(registry, log, "month").drift_by_period.values() if drift["enough_rows"]
    ]
    assert (drifted[0], drifted[-1]) == ([], ["income"])


@pytest.mark.slow
def test_a_rolled_back_canary_neither_hides_the_live_versions_drift_nor_borrows_it(registry, log):
    live = breakeven.load(registry=registry)
    options = {"cost_fp": 1, "cost_fn": 6, "model": "logistic", "folds": 2, "name": "lender", "registry": registry}
    canary = breakeven.train(richer(loans_between(900, 400, 2000, seed=7)), **LENDER, **options)
    breakeven.promote(registry=registry, version=2, share=0.1)
    breakeven.rollback(registry=registry)
    play(live, richer(loans_between(9, 1, 2100)), log)
    play(canary, richer(loans_between(9, 1, 2100, seed=2)), log)
    assert "differ from those of training in income" in words(breakeven.live_report(log, by="month", registry=registry))
    page = words(breakeven.live_report(log, version=2, registry=registry))
    assert "Only the cases of version 2. 2,100 cases decided" in page
    assert not re.search("differ from those|too early", page, re.IGNORECASE)


def test_an_audit_whose_groups_are_all_tiny_says_so(registry, log):
    play(breakeven.load(registry=registry), loans_between(3, 1, 4), log)
    assert "Every group has fewer than 5 cases" in words(breakeven.live_report(log, registry=registry))


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 360])
def test_the_controls_work_in_a_browser_and_the_saved_file_loads_nothing(registry, log, tmp_path, width):
    play(breakeven.load(registry=registry), loans_between(100, 1, 500), log)
    (saved := tmp_path / "live.html").write_text(breakeven.live_report(log, registry=registry), encoding="utf-8")
    with chromium() as browser, serving(registry, "--log", log) as server:
        page, requests, errors = visit(browser, saved.as_uri())
        assert (requests, errors, page.locator("form").count()) == ([saved.as_uri()], [], 0)
        page, _, errors = visit(
            browser, f"{server.url}/models/lender/report/live", viewport={"width": width, "height": 800}
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.select_option("[name=by]", "month")
        page.click("button")
        page.get_by_role("heading", name="What each month cost").wait_for()
        page.fill("[name=since]", "1210h")
        page.select_option("[name=version]", "1")
        page.click("button")
        page.get_by_text("Only the cases of version 1.").wait_for()
        assert (
            page.input_value("[name=by]"),
            f"{(np.linspace(100, 1, 500) < 1210 / 24).sum()} cases decided" in page.inner_text("#summary"),
            errors,
        ) == (
            "month",
            True,
            [],
        )
        page.goto(f"{server.url}/models/lender/report/live?by=quarter")
        assert "This page cannot be shown" in page.inner_text("body")
        page.go_back()
        page.get_by_text("All models").click()
        page.wait_for_url(f"{server.url}/")


def test_a_stray_date_does_not_squeeze_the_axis(registry, log):
    cases = loans_between(3, 1, 40)
    cases[0, "applied_at"] = loans_between(800, 800, 1)[0, "applied_at"]
    play(breakeven.load(registry=registry), cases, log)
    found = facts_of(registry, log)
    assert (found.by, Axis(found).shortened) == ("day", True)
    assert Axis(found).length < 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "day"], "give --log too"),
        (["--log", "none.db"], "does not exist"),
        (["--log", "x", "--by", "y"], "week"),
    ],
)
def test_bad_options_are_named_and_write_nothing(registry, tmp_path, arguments, message):
    result = cli("report", "--registry", registry, "--output", tmp_path / "live.html", *arguments)
    assert (result.status, message in result.err, (tmp_path / "live.html").exists()) == (2, True, False)
