import json
import sqlite3
import stat
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from breakeven.errors import DamagedError, UnavailableError
from breakeven.log.storage import decision_log as log_module
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import Entry
from support.processes import cli
from support.samples import loans
from support.traffic import ROW, client_of, predictions


def test_a_decision_is_returned_as_it_was_sent_and_answered(client):
    row = ROW | {"purpose": 'it\'s 100% "new" ?\n\0 é\u2028', "amount": "12", "id": "tx-'1"}
    [answer] = predictions(client, [row | {"ignored": "x"}], "/predict?reasons=2")
    stored = client.get(f"/decisions/{answer['decision_id']}").json()
    assert uuid.UUID(answer["decision_id"]).version == 7
    assert {name: stored[name] for name in answer} == answer
    assert len(stored["reasons"]) == 2
    assert stored["inputs"] | {"id": stored["id"]} == row
    assert (stored["model"], stored["version"], stored["outcome"]) == ("loans", 1, None)
    assert client.get("/decisions", params={"id": "tx-'1"}).json() == {"decisions": [stored]}


def test_a_large_batch_is_logged_whole_and_pages_come_latest_first(client):
    rows = loans(1200, seed=3).with_row_index("id").to_dicts()
    ids = [answer["decision_id"] for answer in predictions(client, rows)]
    first = client.get("/decisions?limit=1000").json()["decisions"]
    rest = client.get("/decisions", params={"limit": 1000, "before": first[-1]["decision_id"]}).json()["decisions"]
    assert [(found["decision_id"], found["id"]) for found in first + rest] == [*zip(ids, range(1200), strict=True)][
        ::-1
    ]
    assert client.get("/decisions?id=7").json()["decisions"][0]["inputs"]["amount"] == rows[7]["amount"]


def test_odd_requests_are_refused_or_answered_and_log_nothing(client):
    assert predictions(client, []) == []
    for own in ("x" * 3000, 1.5, {"a": 1}):
        refused = client.post("/predict", json={"rows": [ROW, ROW | {"id": own}]})
        assert (refused.status_code, refused.json()["error"]["details"][0]["row"]) == (422, 1)
    for path, status in (("/decisions/nope", 404), ("/decisions/%00", 404), ("/decisions?id=%00", 422)):
        assert client.get(path).status_code == status
    assert client.get("/decisions").json() == {"decisions": []}


def test_without_a_log_there_is_no_id_and_its_routes_say_why(registry):
    client = client_of(registry)
    assert "decision_id" not in predictions(client, [ROW])[0]
    for reply in (client.get("/drift"), client.get("/decisions/x"), client.post("/outcomes", json={"outcomes": []})):
        assert reply.status_code == 404
        assert "--log" in reply.json()["error"]["message"]


def test_purge_deletes_only_earlier_decisions_and_their_outcomes(client, location, monkeypatch):
    monkeypatch.setattr(log_module, "KEYS_AT_ONCE", 2)
    old = [answer["decision_id"] for answer in predictions(client, [ROW] * 3)]
    other = predictions(client, [ROW], "/models/amounts/predict")[0]["decision_id"]
    client.post("/outcomes", json={"outcomes": [{"decision_id": old[0], "label": "bad"}]})
    time.sleep(0.005)
    moment = datetime.now(UTC).isoformat()
    new = predictions(client, [ROW])[0]["decision_id"]
    assert cli("purge", "--log", location, "--before", "1d", "--json").json()["deleted"] == 0
    assert cli("purge", "--log", location, "--before", moment, "--name", "loans", "--json").json()["deleted"] == 3
    assert [found["decision_id"] for found in client.get("/decisions").json()["decisions"]] == [new, other]
    with client.app.worker.log._queries.transaction() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM outcomes").scalar() == 0


def test_servers_that_start_together_migrate_once(location):
    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(lambda _: DecisionLog(location, create=True), range(4)))
    with closing(logs[0]) as log:
        assert log.versions("loans") == []


def test_a_log_from_a_later_release_is_left_alone(sqlite):
    DecisionLog(sqlite, create=True)
    with closing(sqlite3.connect(sqlite)) as connection, connection:
        connection.execute("UPDATE breakeven_migrations SET version_num = '9999'")
    with pytest.raises(DamagedError, match="newer"):
        DecisionLog(sqlite)


def test_the_log_and_the_files_beside_it_are_private(quick_client, sqlite):
    predictions(quick_client, [ROW])
    modes = [stat.S_IMODE(path.stat().st_mode) for path in Path(sqlite).parent.glob("decisions.db*")]
    assert modes == [0o600] * 3


def test_a_command_neither_makes_a_log_nor_writes_over_another_file(tmp_path):
    assert cli("purge", "--log", tmp_path / "typo.db", "--before", "1d").status == 2
    assert not (tmp_path / "typo.db").exists()
    (data := tmp_path / "data.csv").write_text("a,b\n" * 500)
    assert "not a database" in cli("purge", "--log", data, "--before", "1d").err
    assert data.read_text() == "a,b\n" * 500


def test_purge_refuses_what_it_could_misread_and_a_dry_run_only_counts(client, location):
    predictions(client, [ROW] * 3)
    time.sleep(0.005)
    now = datetime.now(UTC).isoformat()
    refusals = {"6m": "6min", "6M": "180d", "2207-01-01": "future", "9999-12-31T23:59-05:00": "a date"}
    refusals |= dict.fromkeys(("6", "6mo", "1y", "01/02/2020", "2020-01-31+02:00", "1701011200000", ""), "a date")
    for before, advice in refusals.items():
        result = cli("purge", "--log", location, "--before", before)
        assert (result.status, advice in result.err) == (2, True), before
    for name in ("loan", ""):
        result = cli("purge", "--log", location, "--before", now, "--name", name)
        assert (result.status, "those of: loans" in result.err) == (2, True)
    for before in ("6min", "999999d"):
        assert cli("purge", "--log", location, "--before", before, "--json").json()["deleted"] == 0
    counted = cli("purge", "--log", location, "--before", now, "--dry-run", "--json").json()
    assert (counted["deleted"], counted["would_delete"]) == (0, 3)
    assert [client.get(f"/drift?since={age}").status_code for age in ("5m", "5min")] == [422, 200]
    assert len(client.get("/decisions").json()["decisions"]) == 3


def test_no_value_that_is_accepted_can_fail_a_commit(client):
    for text in ("\0", "\\.", "\\N", "\\", "a\tb\r\n", "%s", "\uffff", "\U0001f600" * 200, "\ud800", "", 10**30):
        for field in ("shop", "id"):
            reply = client.post("/predict", content=json.dumps({"rows": [ROW | {field: text}]}))
            assert reply.status_code in (200, 422)
            if reply.is_success:
                stored = client.get(f"/decisions/{reply.json()['predictions'][0]['decision_id']}").json()
                assert (stored["inputs"] | stored)[field] == text
                found = client.get("/decisions", params={"id": text}).json()["decisions"] if field == "id" else None
                assert found in (None, [stored] if text else [])


def test_an_append_to_a_locked_file_gives_up_at_its_timeout(sqlite):
    entry = Entry("a", 0.0, "loans", 1, None, None, "good", "{}", "{}")
    with closing(DecisionLog(sqlite, create=True, timeout=0.1)) as log:
        with closing(sqlite3.connect(sqlite)) as writer, ThreadPoolExecutor(1) as pool:
            writer.execute("BEGIN EXCLUSIVE")
            with pytest.raises(UnavailableError, match=r"gave up after 0\.1 seconds \(database is locked"):
                pool.submit(log.append, [entry]).result(30)
        log.append([entry])
        assert log.versions("loans") == [1]


def test_long_rows_come_in_short_pages_that_miss_none(client, location, shared_registry, tmp_path, monkeypatch):
    rows = loans(130, seed=3).with_columns(pl.col("shop") + "x" * 9000).to_dicts()
    ids = [answer["decision_id"] for answer in predictions(client, rows)]
    outcomes = [{"decision_id": own, "label": row["status"]} for own, row in zip(ids, rows, strict=True)]
    client.post("/outcomes", json={"outcomes": outcomes})
    paths = "/metrics/live", "/drift", "/drift?rows=105"
    whole = [client.get(path).json() for path in paths]

    monkeypatch.setattr(log_module, "PAGE_CHARACTERS", 90_000)
    assert [client.get(path).json() for path in paths] == whole
    pages, query = [], {"limit": 1000}
    while page := client.get("/decisions", params=query).json()["decisions"]:
        pages.append([found["decision_id"] for found in page])
        query["before"] = page[-1]["decision_id"]
    assert pages == [ids[::-1][start : start + 10] for start in range(0, 130, 10)]
    output = tmp_path / "out.parquet"
    cli("export", "--log", location, "--registry", shared_registry, "--name", "loans", "--output", output)
    assert pl.read_parquet(output).with_columns(pl.col("owner") == "true").to_dicts() == rows
