import re
from html import unescape

import polars as pl
import pytest

import breakeven
from breakeven.report.live.timeline import Axis
from breakeven.report.wording import figure
from support.lender import LENDER, loans_between, play
from support.processes import cli
from support.samples import grades, loans
from support.traffic import client_of

HOSTILE = '</style><script>alert("x")</script>{{ 7 * 7 }}$\\frac$'


def words(page):
    return " ".join(unescape(re.sub(r"<style.*?</style>|<svg.*?</svg>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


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
    cost = breakeven.live(log, name, registry=shared_registry)["cost"]["per_row"]
    assert f"have cost {figure(cost, 3)} a case" in words(breakeven.live_report(log, name, registry=shared_registry))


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
    assert all(f"{start}{HOSTILE}" in words(page) for start in ("By r", "north", "“i", ": "))
    assert "really cost is not known" in words(page)
    assert "Realised, with its 95% interval" not in page
    assert not {figure(figures["cost"][key], 3) for key in ("total", "per_row")} & set(words(page).split())


def test_a_stray_date_does_not_squeeze_the_axis(registry, log, facts):
    cases = loans_between(3, 1, 40)
    cases[0, "applied_at"] = loans_between(800, 800, 1)[0, "applied_at"]
    play(breakeven.load(registry=registry), cases, log)
    found = facts(None)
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
