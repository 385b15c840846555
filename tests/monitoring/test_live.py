import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.log.storage import scans
from support.figures import assert_same_estimates
from support.processes import cli
from support.samples import LOAN_OPTIONS, LOANS, grades, loans
from support.traffic import ROW, client_of, eventually, predictions


def decide_and_label(client, frame, name="loans", target="status", keep=lambda answer: True):
    answers = predictions(client, frame.to_dicts(), f"/models/{name}/predict")
    known = [(answer, label) for answer, label in zip(answers, frame[target], strict=True) if keep(answer)]
    outcomes = [{"decision_id": answer["decision_id"], "label": label} for answer, label in known]
    assert client.post("/outcomes", json={"outcomes": outcomes}).status_code == 200
    return answers


def test_the_test_rows_replayed_give_the_figures_of_metrics(client, shared_registry, monkeypatch):
    monkeypatch.setattr(scans, "PAGE_ROWS", 64)
    for name in ("loans", "amounts", "review", "grades"):
        frame, target = (grades(), "grade") if name == "grades" else (loans(), "status")
        stored = client.get(f"/models/{name}/metrics").json()
        empty = client.get(f"/models/{name}/metrics/live").json()
        assert (empty["rows"], empty["auc"], empty["unlabelled_share"]) == (0, None, None)
        assert empty.keys() >= stored.keys()
        assert empty["rates"] == dict.fromkeys(stored["rates"])
        decide_and_label(
            client, frame[breakeven.load(name, registry=shared_registry).evidence.test.positions], name, target
        )
        live = client.get(f"/models/{name}/metrics/live").json()
        assert_same_estimates(live, stored)
        for figure in ("per_row_interval", "savings_interval"):
            assert live["cost"][figure] == pytest.approx(
                stored["cost"][figure], abs=0.2 * np.ptp(stored["cost"][figure])
            )
        assert live["auc_interval"] == pytest.approx(stored["auc_interval"], abs=0.03)
        assert live["actual"]["cost"] == pytest.approx(stored["cost"]["total"])
        assert (live["unlabelled_share"], live["biased"], live["warnings"]) == (0, [], [])


def test_declined_cases_without_outcomes_mark_the_figures_that_they_bias(quick_client):
    frame = loans(400, seed=5)
    answers = decide_and_label(quick_client, frame, keep=lambda answer: answer["label"] == "good")
    passed = np.array([answer["label"] == "good" for answer in answers])
    bad = (frame["status"] == "bad").to_numpy()
    live = quick_client.get("/metrics/live").json()
    assert live["confusion_matrix"]["counts"] == [[(passed & ~bad).sum(), 0], [(passed & bad).sum(), 0]]
    assert live["auc"] == pytest.approx(
        roc_auc_score(bad[passed], np.array([a["probability"] for a in answers])[passed])
    )
    assert live["unlabelled_share"] == pytest.approx(1 - passed.mean())
    assert live["coverage"]["bad"] == {"decisions": (~passed).sum(), "labelled": 0, "share": 0}
    assert {"cost", "auc", "rates.true_positive_rate"} <= set(live["biased"])
    assert "rates.false_omission_rate" not in live["biased"]
    assert [warning["code"] for warning in live["warnings"]] == ["selective_labels"]


def test_even_coverage_is_not_called_biased_and_a_period_narrows_the_rows(quick_client):
    decide_and_label(quick_client, loans(400, seed=5))
    decide_and_label(quick_client, loans(400, seed=6), keep=lambda answer: False)
    live = quick_client.get("/metrics/live?since=1h").json()
    assert (live["rows"], live["unlabelled_share"], live["biased"]) == (400, 0.5, [])
    assert [warning["code"] for warning in live["warnings"]] == ["partly_labelled"]
    assert quick_client.get("/metrics/live?until=1h").json()["decisions"] == 0
    assert quick_client.get("/metrics/live?since=yesterday").status_code == 422


def test_estimates_cover_the_versions_of_one_fitted_model_and_facts_cover_all(registry, sqlite):
    with client_of(registry, log=sqlite) as client:
        decide_and_label(client, loans(50, seed=1))
        before = client.get("/metrics/live").json()
        breakeven.policy(registry=registry, cost_fn=20, promote=True)
        eventually(lambda: client.get("/metrics/live").json()["version"] == 2)
        decide_and_label(client, loans(30, seed=2))
        breakeven.train(loans(seed=3), **LOANS, name="loans", model="logistic", folds=2, registry=registry)
        shared = client.get("/metrics/live").json()
        breakeven.promote("loans", version=3, registry=registry, force=True)
        eventually(lambda: client.get("/metrics/live").json()["version"] == 3)
        decide_and_label(client, loans(20, seed=4))
        refitted = client.get("/metrics/live").json()
        # The advice is the only part that depends on which version is live.
        assert client.get("/metrics/live?version=1").json() | {"findings": []} == before | {"findings": []}
    assert (shared["versions"], shared["rows"], shared["actual"]["cases"]) == ([1, 2], 80, 80)
    assert (refitted["versions"], refitted["rows"], refitted["actual"]["cases"]) == ([3], 20, 100)


def test_an_export_is_the_table_that_was_sent_and_trains_and_compares(client, location, registry, tmp_path):
    frame, output = loans(300, seed=8), tmp_path / "fresh.csv"
    export = ["export", "--log", location, "--registry", registry, "--output", output, "--json"]
    assert cli(*export).status == 2
    assert not output.exists()
    decide_and_label(client, frame.with_columns(pl.col("purpose").str.to_uppercase(), pl.col("age").cast(pl.String)))
    predictions(client, [ROW])
    assert cli(*export).json() == {
        "model": "loans",
        "rows": 300,
        "target": "status",
        "weighted": False,
        "selective": 0,
        "young": 0,
        "unlabelled": 1,
        "without_the_fields": 0,
        "of_removed_versions": 0,
    }
    assert pl.read_csv(output).to_dicts() == frame.to_dicts()
    quick = ["--model", "logistic", "--folds", 2, "--name", "loans", "--registry", registry]
    assert cli("train", output, *LOAN_OPTIONS, *quick).status == 0
    held_out = len(breakeven.load(registry=registry, version=2).evidence.test)
    assert cli("compare", output, "--registry", registry, "--json").json()["rows"] == held_out
    cli(*export, "--details").json()
    assert {"decision_id", "decided_at", "probability", "decided"} < set(pl.read_csv(output).columns)


def test_an_export_leaves_out_versions_that_were_sent_other_fields(registry, sqlite, tmp_path):
    breakeven.train(loans(), **LOANS, name="loans", model="logistic", folds=2, ignore="age", registry=registry)
    with client_of(registry, log=sqlite) as client:
        for version, rows in ((1, 3), (2, 5)):
            client.app.worker.models.release("loans", version)
            answers = predictions(client, [ROW] * rows)
            outcomes = [{"decision_id": answer["decision_id"], "label": "bad"} for answer in answers]
            client.post("/outcomes", json={"outcomes": outcomes})
    export = ["export", "--log", sqlite, "--registry", registry, "--output", tmp_path / "out.parquet", "--json"]
    results = [cli(*export, "--version", version).json() for version in (1, 2)]
    assert [(result["rows"], result["without_the_fields"]) for result in results] == [(3, 5), (8, 0)]
