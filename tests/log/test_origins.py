"""A decision belongs to the very version that made it."""

import json
import shutil

import polars as pl
import pytest

import breakeven
from support.first_log import RELEASED, first_log
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, predictions


def label(client, answers, name, **more):
    outcomes = [{"decision_id": answer["decision_id"], "label": name} for answer in answers]
    return client.post("/outcomes", json={"outcomes": outcomes, **more})


def test_a_model_carries_its_manifests_checksum(registry):
    revised = breakeven.policy(registry=registry, cost_fn=20)
    stored = [json.loads((registry / f"loans/versions/{n}/manifest.json").read_text())["checksum"] for n in (1, 2)]
    assert [breakeven.load(registry=registry).stored.checksum, revised.stored.checksum] == stored
    assert stored[0] != stored[1]


def test_a_registry_that_is_made_again_inherits_no_decision(registry, location, tmp_path):
    with client_of(registry, log=location) as client:
        old = predictions(client, [ROW | {"id": own} for own in ("one", "two", "same")])
        label(client, old[:2], "bad")
    shutil.rmtree(registry)
    relabelled = loans().with_columns(status=(pl.col("status") == "bad").cast(pl.Int64))
    breakeven.train(relabelled, **LOANS | {"positive": 1}, name="loans", model="logistic", folds=2, registry=registry)
    export = ["export", "--log", location, "--registry", registry, "--output", tmp_path / "out.parquet", "--json"]
    assert "--include-removed" in cli(*export).err

    with client_of(registry, log=location) as client:
        predictions(client, [ROW | {"id": "same"}])
        assert client.post("/outcomes", json={"outcomes": [{"id": "same", "label": 1}]}).json()["recorded"] == 1
        assert "loans version 1 that has left the registry" in label(client, old, 1).json()["error"]["message"]
        assert label(client, old, 1, skip_unknown=True).json()["skipped"] == 3
        live = client.get("/metrics/live").json()
        assert (live["decisions"], live["rows"], client.get("/drift").json()["rows"]) == (1, 1, 1)
        assert len(client.get("/decisions?id=same").json()["decisions"]) == 2
    counts = "rows", "unlabelled", "without_the_fields", "of_removed_versions"
    assert [*map(cli(*export).json().get, counts)] == [1, 0, 0, 3]
    assert [*map(cli(*export, "--include-removed").json().get, counts)] == [1, 0, 2, 0]


def test_outcomes_of_a_model_that_has_left_the_registry(quick_client, registry, sqlite, tmp_path):
    [answer] = predictions(quick_client, [ROW], "/models/amounts/predict")
    label(quick_client, [answer], "bad")
    with client_of(registry, log=sqlite) as client:
        assert "amounts version 1 that has left" in label(client, [answer], "good").text
        assert "'amounts' is not in the registry" in label(client, [answer], "good", model="amounts").text
        assert client.get(f"/decisions/{answer['decision_id']}").json()["outcome"]["label"] == "bad"
    # The same fields and classes, under the name that decided.
    shutil.copytree(registry / "loans", registry / "amounts")
    export = ["export", "--log", sqlite, "--registry", registry, "--name", "amounts", "--output", tmp_path / "out.csv"]
    assert cli(*export).status == 2
    assert cli(*export, "--include-removed", "--json").json()["rows"] == 1


@pytest.fixture
def released_log(location):
    """The first release's rows in its tables, with the last decision moved to before its version was created."""
    change = "UPDATE decisions SET decided_at = decided_at - 3600 WHERE decision_id LIKE '%c9'; DELETE FROM outcomes"
    return [{"decision_id": row[0]} for row in first_log(location, change)["decisions"]]


def test_rows_without_a_checksum_count_unless_they_are_older_than_the_version(location, released_log):
    with client_of(RELEASED / "models", log=location, default_model="votes") as client:
        assert len(client.get("/decisions").json()["decisions"]) == 4
        recorded = label(client, released_log, "good", skip_unknown=True).json()
        assert (recorded["recorded"], recorded["skipped"]) == (3, 1)
        predictions(client, [ROW])
        live = client.get("/metrics/live").json()
        assert (live["decisions"], live["rows"], client.get("/drift").json()["rows"]) == (4, 3, 4)
