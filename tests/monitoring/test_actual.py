"""What really happened: no recorded loss may vanish."""

import shutil

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.log.storage import decision_log, scans
from breakeven.monitoring.live import segments
from breakeven.stats import running_sums
from support.processes import cli
from support.samples import REVIEW_COSTS
from support.traffic import applicants, client_of, labels_of, predictions, report

SAFE = {"age": 70, "income": 95.0, "owner": True, "purpose": "car", "shop": "s1"}


@pytest.fixture
def copy(shared_registry, tmp_path):
    """A registry with one of the shared models, under the given policy."""

    def revised(name, **policy):
        shutil.copytree(shared_registry / name, tmp_path / "models" / name)
        breakeven.policy(registry=tmp_path / "models", promote=True, force=True, **policy)
        return tmp_path / "models"

    return revised


def live(client, query=""):
    return client.get(f"/metrics/live{query}").raise_for_status().json()


def post(client, frame, **outcome):
    outcomes = [{"id": key, **outcome} for key in frame["id"]]
    client.post("/outcomes", json={"outcomes": outcomes}).raise_for_status()


@pytest.mark.parametrize("resent", [True, False], ids=["resent and approved", "overridden"])
def test_unexplored_declines_that_went_ahead_and_defaulted_are_in_actual(copy, sqlite, resent):
    frame = applicants(300).with_columns(pl.col("amount").clip(300, 900))
    with client_of(copy("amounts", explore=0.1), log=sqlite) as client:
        declined = frame.filter(labels_of(client, frame) == "bad")
        if resent:
            declined = declined.with_columns(
                pl.col("amount") + 1, **{name: pl.lit(value) for name, value in SAFE.items()}
            )
            assert set(labels_of(client, declined)) == {"good"}
        else:
            post(client, declined, taken="good")
        post(client, declined, label="bad")
        approved = live(client)["actual"]["by_action"]["good"]
    assert len(declined) > 20
    assert (approved["cases"], approved["positives"]) == (300, len(declined))
    assert approved["cost"] == pytest.approx(0.75 * declined["amount"].sum())


def test_frauds_confirmed_among_young_approvals_count_at_once(copy, sqlite):
    frame = applicants(400)
    with client_of(copy("loans", label_delay="30d", assume="good"), log=sqlite) as client:
        post(client, frame.filter(labels_of(client, frame) == "good").head(100), label="bad")
        figures = live(client, "?by=hour")
    assert [figures["actual"][name] for name in ("with_outcome", "assumed", "positives", "cost")] == [100, 0, 100, 100]
    assert (figures["rows"], figures["withheld"], figures["periods"][-1]["partial"]) == (0, "too early", True)


def test_review_verdicts_count_in_figures_exports_comparisons_and_retraining(copy, sqlite, tmp_path):
    registry, frame = copy("review", explore=0.5), applicants(900)
    with client_of(registry, log=sqlite) as client:
        answers = pl.DataFrame(predictions(client, frame.to_dicts()))
        reviews = frame.filter(answers["action"] == "review")
        report(client, frame.filter(answers["action"] != "decline"))
        for label, taken in (("good", "approve"), ("bad", "decline")):
            post(client, reviews.filter(status=label), taken=taken)
        figures = live(client)
    cost = reviews["status"].replace_strict(REVIEW_COSTS["actions"]["review"]).sum()
    assert figures["actual"]["by_action"]["review"].items() >= {"cases": len(reviews), "cost": cost}.items()
    assert (figures["coverage"]["review"]["share"], figures["overrides"]["cases"], figures["withheld"]) == (1, 0, None)
    cli("export", "--log", sqlite, "--registry", registry, "--output", output := tmp_path / "cases.csv", "--details")
    assert pl.read_csv(output).filter(decided="review")["breakeven_weight"].to_list() == [1] * len(reviews)
    assert breakeven.compare(log=sqlite, baseline=1, candidate=2, registry=registry)["rows"] == figures["rows"]
    record = breakeven.retrain(log=sqlite, calibration_only=True, registry=registry).model.provenance
    assert record.training_rows + record.test_rows == figures["rows"]


def test_the_open_reviews_are_those_with_no_verdict(copy, location, monkeypatch):
    monkeypatch.setattr(decision_log, "SEARCHED_AT_ONCE", 7)
    frame = applicants(120)
    with client_of(copy("review", label_delay="30d"), log=location) as client:
        reviews = frame.filter(labels_of(client, frame) == "review")
        labels_of(client, reviews)
        for at, outcome in enumerate(({"label": "bad"}, {"taken": "approve"}, {"withdrawn": True})):
            post(client, reviews[at], **outcome)
        first = client.get("/decisions?action=review&open=true&limit=10").json()["decisions"]
        rest = client.get(f"/decisions?action=review&open=true&before={first[-1]['decision_id']}").json()["decisions"]
    assert [decision["id"] for decision in first + rest] == reviews["id"][3:].reverse().to_list()


def test_a_mistyped_action_does_not_look_like_an_empty_queue(copy, sqlite):
    with client_of(copy("review", label_delay="30d"), log=sqlite) as client:
        assert client.get("/decisions?action=review&open=true").json() == {"decisions": []}
        reply = client.get("/decisions?action=Review&open=true")
    assert (reply.status_code, "approve, review, decline" in reply.text) == (422, True)


def test_the_losses_that_reviewers_let_through_and_the_fees_of_unlabelled_declines_are_stated(copy, sqlite):
    registry, frame = copy("review", label_delay="30d"), applicants(300)
    with client_of(registry, log=sqlite) as client:
        reviews = frame.filter(labels_of(client, frame) == "review")
        assert live(client)["actual"]["reviews"] is None
        post(client, reviews[:2], taken="approve", label="bad")
        post(client, reviews[2:5], taken="approve", label="good")
        post(client, reviews[5:9], taken="decline")
        post(client, reviews[9:10], taken="decline", label="bad")
        post(client, reviews[10:11], taken="decline", withdrawn=True)
        actual = live(client)["actual"]
    assert actual["cost"] == 2 * 3 + 3 * 1 + 3
    expected = {"missed": 2, "missed_charged": 6, "missed_cost": 20, "unpriced": 4, "unpriced_least_cost": 4}
    assert actual["reviews"] == expected
    printed = " ".join(cli("live", "--log", sqlite, "--registry", registry).out.split())
    for text in (printed, breakeven.live_report(sqlite, registry=registry)):
        assert "2 reviews ended in approval and went bad, at a loss of 20." in text
        assert "4 reviews ended in a decline with no outcome, at a cost of at least 4," in text


def test_a_day_over_the_cap_is_a_finding(copy, sqlite):
    registry, frame = copy("review", max_rate={"review": 0.1}), applicants(1500)
    with client_of(registry, log=sqlite) as client:
        reviews = frame.filter(labels_of(client, frame) == "review")
        assert "over_cap" not in [finding["code"] for finding in live(client)["findings"]]
        labels_of(client, pl.concat([reviews] * 2).with_columns(id=pl.int_range(pl.len())))
        [finding] = [finding for finding in live(client)["findings"] if finding["code"] == "over_cap"]
    assert f"{3 * len(reviews):,} of {1500 + 2 * len(reviews):,} cases got “review”" in finding["message"]


def test_a_withdrawn_case_is_not_assumed_and_costs_nothing(copy, sqlite):
    frame = applicants(50).with_columns(amount=pl.lit(100), **{name: pl.lit(value) for name, value in SAFE.items()})
    with client_of(copy("loans", label_delay="0min", assume="good", cost_tn=-0.1), log=sqlite) as client:
        labels_of(client, frame)
        post(client, frame.head(20), withdrawn=True)
        figures = live(client)
    assert [figures["actual"][name] for name in ("cases", "assumed", "withdrawn", "cost")] == [
        50,
        30,
        20,
        pytest.approx(-3),
    ]
    assert (figures["approved"]["rows"], figures["cases"]["awaited"], figures["expected"]["rows"]) == (30, 0, 30)


@pytest.mark.parametrize("most_values", [100_000, 100], ids=["few values", "too many to keep"])
def test_segments_are_exact_for_the_commonest_and_the_costliest_values(quick_client, monkeypatch, most_values):
    monkeypatch.setattr(segments, "MOST_VALUES", most_values)
    monkeypatch.setattr(scans, "PAGE_ROWS", 150)
    shops = [f"t{number}" for number in np.random.default_rng(0).zipf(1.15, 1200)]
    frame = applicants(1200).with_columns(shop=pl.Series(shops))
    spelled = frame.with_columns(
        shop=pl.when(pl.col("age") > 50).then(pl.col("shop").str.to_uppercase()).otherwise("shop")
    )
    declined, bad = labels_of(quick_client, spelled) == "bad", frame["status"] == "bad"
    report(quick_client, frame)
    frame = frame.with_columns(cost=0.25 * (declined & ~bad) + (~declined & bad).cast(float))
    totals = {shop: (cases, cost) for shop, cases, cost in frame.group_by("shop").agg(pl.len(), pl.sum("cost")).rows()}
    found = {
        row["value"].lower(): (row["cases"], row["cost"]) for row in live(quick_client, "?segment=Shop")["segments"]
    }
    assert found.items() <= totals.items()
    assert found.keys() >= {
        *sorted(totals, key=totals.get)[-5:],
        *sorted(totals, key=lambda shop: totals[shop][1])[-3:],
    }
    assert "choose from: amount," in quick_client.get("/metrics/live?segment=town").text


def test_approved_cases_by_grade_match_a_count_by_hand_even_in_small_tables(copy, sqlite, monkeypatch):
    monkeypatch.setattr(running_sums, "MOST_ROWS", 300)
    monkeypatch.setattr(scans, "PAGE_ROWS", 400)
    frame = applicants(3000)
    with client_of(copy("amounts", grades="A=0.1,B=0.2,C=1"), log=sqlite) as client:
        answers = frame.drop("id").hstack(pl.DataFrame(predictions(client, frame.to_dicts()))).filter(label="good")
        report(client, frame.filter(pl.col("amount").is_in(answers["amount"].implode())))
        approved = live(client)["approved"]
    assert approved["auc"] == pytest.approx(roc_auc_score(answers["status"] == "bad", answers["probability"]), abs=1e-3)
    for (grade,), cases in answers.group_by("grade"):
        found = [approved["by_grade"][grade][name] for name in ("rows", "predicted_rate", "observed_rate")]
        assert found == pytest.approx([len(cases), cases["probability"].mean(), (cases["status"] == "bad").mean()])


def test_a_later_decline_hides_neither_an_approved_review_nor_an_overrides_amount(copy, sqlite):
    costs = {
        "approve": {"good": 0, "bad": "amount"},
        "review": {"good": 50, "bad": 200},
        "decline": {"good": 300, "bad": 0},
    }
    frame = applicants(200)
    with client_of(copy("amounts", costs={"actions": costs}), log=sqlite) as client:
        answers = labels_of(client, frame)
        review, decline = (frame.filter(answers == action).head(1) for action in ("review", "decline"))
        for case in (review, decline):
            post(client, case, taken="approve")
            assert labels_of(client, decline.with_columns(id=case["id"], amount=9000.0)).item() == "decline"
            post(client, case, label="bad")
        figures = live(client)
    paid = {action: totals["cost"] for action, totals in figures["actual"]["by_action"].items()}
    assert paid == {"approve": decline["amount"].item(), "review": 200, "decline": 0}
    assert (figures["overrides"]["cases"], figures["overrides"]["cost"]) == (1, decline["amount"].item())


def test_no_assume_stops_assuming_for_the_earlier_cases_too(copy, sqlite):
    registry = copy("loans", label_delay="0min", assume="bad")
    with client_of(registry, log=sqlite) as client:
        labels_of(client, applicants(50))
    assert breakeven.live(sqlite, registry=registry)["actual"]["assumed"] > 0
    breakeven.policy(registry=registry, no_assume=True, promote=True, force=True)
    assert breakeven.live(sqlite, registry=registry)["actual"]["assumed"] == 0
