"""A case counts once, and its figures are those of a count by hand."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage import scans
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.registry.catalog import Registry
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import ROW, applicants, client_of, labels_of, predictions, report


def live(client, query=""):
    return client.get(f"/metrics/live{query}").raise_for_status().json()


def test_retries_of_one_fraud_cost_it_once(shared_registry, location):
    fraud = ROW | {"id": "t1", "amount": 1200, "age": 70, "income": 95}
    with client_of(shared_registry, log=location, default_model="amounts") as client:
        assert {predictions(client, [fraud])[0]["label"] for _ in range(3)} == {"good"}
        client.post("/outcomes", json={"outcomes": [{"id": "t1", "label": "bad"}]})
        figures = live(client)
    assert (figures["decisions"], figures["rows"], figures["cost"]["total"]) == (1, 1, 900)


@pytest.mark.parametrize("look_up", [10, 0], ids=["in one pass", "one by one"])
def test_neither_a_retry_nor_a_call_to_another_version_moves_a_figure(registry, location, look_up, monkeypatch):
    """Whether its decisions share a page or not, and however repeated ids are found."""
    monkeypatch.setattr(scans, "PAGE_ROWS", 90)
    monkeypatch.setattr(scans, "_LOOK_UP_COST", look_up)
    breakeven.policy(registry=registry, cost_fn=20)
    frame = applicants(120)
    with client_of(registry, log=location) as client:
        declined = frame.filter(labels_of(client, frame) == "bad")
        report(client, frame)
        before = live(client), client.get("/drift").json()
        labels_of(client, frame.tail(5))
        labels_of(client, declined, "/predict?reasons=2")
        labels_of(client, frame, "/predict?version=2")
        assert (live(client), client.get("/drift").json()) == before
        assert live(client, "?version=2")["decisions"] == 0


def test_a_case_that_a_later_version_decides_again_is_that_ones(registry, sqlite):
    frame = applicants(30)
    with client_of(registry, log=sqlite) as client:
        labels_of(client, frame)
        report(client, frame)
        client.app.worker.models.release("loans", breakeven.policy(registry=registry, cost_fn=2).version)
        labels_of(client, frame.head(10))
        assert [live(client, f"?version={version}")["rows"] for version in (1, 2)] == [20, 10]


def test_equal_rows_without_ids_are_retries_unless_they_are_plain(quick_client, tmp_path):
    frame = loans(100, seed=3)
    for rows in (frame, frame.head(30)):
        labels_of(quick_client, rows)
    assert live(quick_client)["decisions"] == 100
    plain = loans().select("owner", "purpose", "status")
    breakeven.train(plain, **LOANS, model="logistic", folds=2, registry=tmp_path / "plain")
    with client_of(tmp_path / "plain", log=str(tmp_path / "plain.db")) as client:
        labels_of(client, plain)
        assert live(client)["decisions"] == len(plain)


def test_long_rows_shorten_a_page_and_none_is_lost(registry, location, monkeypatch):
    monkeypatch.setattr(scans, "PAGE_CHARACTERS", 8000)
    monkeypatch.setattr(scans, "PAGE_ROWS", 20)
    shops = ['a "quoted"\nlínea\\' + "x" * (900 if at in (0, 17, 18) else 0) for at in range(50)]
    frame = applicants(50).with_columns(shop=pl.Series(shops))
    with client_of(registry, log=location) as client:
        labels_of(client, frame)
    with closing(DecisionLog(location)) as log:
        cases = CaseLog(log, Registry(registry), breakeven.load(registry=registry))
        pages = list(cases.pages(1, Period(), inputs=True))
    assert max(page["inputs"].str.len_bytes().sum() for page in pages) <= 8000
    found = pl.concat(pages).select(id="caller_id", shop=pl.col("inputs").str.json_path_match("$.shop"))
    assert found.equals(frame.select("id", "shop"))


@pytest.fixture(scope="module")
def months(tmp_path_factory):
    """100 days of a version that explores and has a rule, of which only the bad loans approved were reported."""
    folder, today = tmp_path_factory.mktemp("months"), datetime.fromtimestamp(time.time(), UTC)

    def dated(frame, days):
        return frame.with_columns(at=pl.Series([(today - timedelta(days=own)).isoformat() for own in days]))

    (folder / "rules.toml").write_text('[rules.young]\nwhen = "age < 20"\nthen = "bad"\n')
    terms = LOANS | {
        "cost_fp": 200,
        "cost_fn": "0.75 * amount",
        "label_delay": "30d",
        "assume": "good",
        "explore": 0.25,
    }
    options = {"time": "at", "audit": "owner", "rules": folder / "rules.toml", "model": "logistic", "folds": 2}
    model = breakeven.train(dated(loans(), range(800, 200, -1)), **terms, **options, registry=folder / "models")
    days = np.arange(1500) % 100 + 0.5
    frame = dated(applicants(1500), days)
    with client_of(folder / "models", log=str(folder / "log.db")) as client:
        through = labels_of(client, frame) == "good"
        report(client, frame.filter(through, status="bad"))
        figures = live(client, "?by=month")
    bad, flagged, ruled = pl.col("status") == "bad", pl.col("label") == "bad", pl.col("age") < 20
    cases = frame.hstack(model.score(frame).select("probability", "label")).with_columns(
        young=days < 30, through=through, bad=bad, flagged=flagged, ruled=ruled, missed=0.75 * pl.col("amount")
    )
    cases = cases.with_columns(
        weight=pl.when(pl.col("young") | ~pl.col("through")).then(0).when(flagged).then(4).otherwise(1),
        cost=pl.when(flagged).then(200 * ~bad).otherwise(pl.col("missed") * bad),
    )
    return folder, figures, cases


def weighted_mean(cases, column):
    return pytest.approx(np.average(cases[column], weights=cases["weight"]))


def test_explored_cases_stand_for_those_turned_away_and_young_ones_wait(months):
    _, figures, cases = months
    old = cases.filter(young=False)
    assert figures["cases"] == {
        "young": 450,
        "awaited": 0,
        "assumed": len(old.filter(through=True, bad=False)),
        "not_explored": len(old.filter(through=False, ruled=False)),
        "never_let_through": len(old.filter(ruled=True)),
    }
    assert figures["cost"]["per_row"] == weighted_mean(cases, "cost")
    assert figures["rates"]["recall"] == weighted_mean(cases.filter(bad=True), "flagged")
    assert (figures["biased"], [own["code"] for own in figures["warnings"]]) == ([], ["never_let_through"])
    explored = old.filter(through=True, flagged=True)
    spent = (explored["missed"] * explored["bad"] - explored["cost"]).sum()
    assert (figures["exploration"]["labelled"], figures["exploration"]["cost"]) == (len(explored), pytest.approx(spent))


def test_expected_figures_bands_and_the_audit_are_of_every_case(months):
    _, figures, cases = months
    chance = cases["probability"]
    due = np.where(cases["flagged"], 200 * (1 - chance), chance * cases["missed"])
    assert figures["expected"]["cost"]["total"] == pytest.approx(due.sum())
    assert figures["expected"]["rates"]["recall"] == pytest.approx(chance.dot(cases["flagged"] * 1.0) / chance.sum())
    for band in figures["bands"]:
        own = cases.filter(pl.col("probability").is_between(band["from"], band["to"], "left"))
        assert (band["decisions"], band["observed"]) == (len(own), weighted_mean(own, "bad"))
    for group in figures["audit"]["owner"]["groups"]:
        own = cases.filter(owner=group["group"].lower() == "true")
        assert (group["rows"], group["cost_per_row"]) == (len(own), weighted_mean(own, "cost"))


def test_periods_go_by_each_cases_own_time(months):
    folder, figures, cases = months
    by_month = cases.with_columns(month=pl.col("at").str.head(7)).sort("month").partition_by("month")
    assert [(own["start"], own["decisions"]) for own in figures["periods"]] == [
        (f"{own['month'][0]}-01", len(own)) for own in by_month
    ]
    for period, own in zip(figures["periods"], by_month, strict=True):
        assert period["cost"]["per_row"] == (weighted_mean(own, "cost") if own["weight"].sum() else None)
    shown = cli("live", "--registry", folder / "models", "--log", folder / "log.db", "--by", "month").out
    assert all(period["start"] in shown for period in figures["periods"])


def test_an_export_has_the_weights_and_the_time_to_train_by(months):
    folder, _, cases = months
    stores = ["--registry", folder / "models", "--log", folder / "log.db"]
    assert cli("export", "--output", folder / "cases.parquet", *stores, "--json").json()["young"] == 450
    table, counted = pl.read_parquet(folder / "cases.parquet"), cases.filter(pl.col("weight") > 0)
    owner = pl.col("owner").str.to_lowercase() == "true"
    sent = counted.select("amount", "owner", "status", "weight")
    assert table.select("amount", owner, "status", "breakeven_weight").rows() == sent.rows()
    assert table["at"].to_list() == [datetime.fromisoformat(at).replace(tzinfo=None) for at in counted["at"]]
    model = breakeven.train(folder / "cases.parquet", **LOANS, time="at", model="logistic", folds=2, registry=None)
    assert set(model.evidence.test.weights / model.evidence.test.weights.min()) == {1, 4}


def test_each_period_charges_a_case_its_own_versions_costs(registry, sqlite):
    frames, total = (applicants(80), applicants(120, seed=2)), 0
    with client_of(registry, log=sqlite) as client:
        for frame, missed in zip(frames, (1, frames[1]["amount"]), strict=True):
            flagged, bad = labels_of(client, frame) == "bad", frame["status"] == "bad"
            total += (0.25 * (flagged & ~bad) + missed * (~flagged & bad).cast(pl.Float64)).sum()
            report(client, frame)
            revised = breakeven.policy(registry=registry, cost_fn="amount", data=loans(), promote=True, force=True)
            client.app.worker.models.release("loans", revised.version)
        periods = live(client, "?by=month")["periods"]
    assert sum(period["cost"]["total"] for period in periods) == pytest.approx(total)
    assert {version for period in periods for version in period["versions"]} == {1, 2}


def test_a_real_outcome_beats_the_assumed_one_and_an_override_is_priced_apart(registry, sqlite):
    breakeven.policy(registry=registry, label_delay="0min", assume="good", promote=True)
    safe = [ROW | {"id": own, "amount": 100, "age": 70, "income": 95} for own in "abc"]
    with client_of(registry, log=sqlite) as client:
        predictions(client, safe)
        assert live(client)["confusion_matrix"]["counts"] == [[3, 0], [0, 0]]
        client.post("/outcomes", json={"outcomes": [{"id": "a", "label": "bad"}, {"id": "b", "taken": "bad"}]})
        figures = live(client)
    assert figures["confusion_matrix"]["counts"] == [[1, 0], [1, 0]]
    assert (figures["cases"]["assumed"], figures["cases"]["awaited"], figures["overrides"]["cases"]) == (1, 1, 1)
