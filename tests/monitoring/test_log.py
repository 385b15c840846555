import sqlite3
import stat
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from breakeven.errors import DamagedError
from breakeven.monitoring import log as log_module
from breakeven.monitoring.log import DecisionLog
from support.postgres import PASSWORD
from support.processes import cli, free_port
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
    monkeypatch.setattr(log_module, "ROWS_IN_A_COMMIT", 2)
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


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:{port}/log",
        "postgresql://me:p@s3cret@127.0.0.1:{port}/log",
        "postgresql:/me:s3cret@127.0.0.1:{port}/log",
        "postgresql://me:s3cret/log",
        "postgresql://me@127.0.0.1:{port}/log?password=s3cret",
        "mysql://me:s3cret@127.0.0.1:{port}/log",
        "host=127.0.0.1 password=s3cret",
    ],
)
def test_no_message_holds_the_password(url):
    result = cli("purge", "--log", url.format(port=free_port()), "--before", "1d")
    assert result.status in (1, 2)
    assert "s3cret" not in result.err


def test_a_wrong_password_or_a_server_without_tls_is_named(postgres):
    url = postgres.new_database()
    assert "authentication failed" in cli("purge", "--log", url.replace(PASSWORD, "x"), "--before", "1d").err
    assert "SSL" in cli("purge", "--log", f"{url}?sslmode=require", "--before", "1d").err
    assert cli("purge", "--log", f"{url}?sslmode=disable", "--before", "1d").status == 0
