"""What callers get while the log is locked, silent or no longer where it was."""

import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from breakeven import InputError
from breakeven.log.storage.decision_log import DecisionLog
from support.traffic import ROW, client_of, eventually, lost, predictions

pytestmark = pytest.mark.slow

TIMEOUT = 2


@contextmanager
def locked(location):
    on_postgres = location.startswith("postgresql:")
    with closing(psycopg.connect(location) if on_postgres else sqlite3.connect(location)) as holder:
        holder.execute("LOCK TABLE decisions" if on_postgres else "BEGIN IMMEDIATE")
        yield


def timed(client, rows=1, **headers):
    started = time.monotonic()
    status = client.post("/predict", json={"rows": [ROW] * rows}, headers=headers).status_code
    return status, time.monotonic() - started


def assert_only_the_first_waits(client, **first):
    status, seconds = timed(client, **first)
    assert (status, seconds > TIMEOUT / 2) == (503, True)
    for status, seconds in (timed(client), timed(client, 300), timed(client, 300, **{"Idempotency-Key": "k"})):
        assert (status, seconds < TIMEOUT / 2) == (503, True)


def test_a_log_that_is_known_to_be_locked_refuses_at_once_and_recovers_by_itself(registry, location):
    with client_of(registry, log=location, log_timeout=TIMEOUT) as client:
        predictions(client, [ROW])
        with locked(location):
            assert_only_the_first_waits(client)
        eventually(lambda: timed(client)[0] == 200, TIMEOUT)
        assert len(client.get("/decisions").json()["decisions"]) == 2


@pytest.mark.parametrize("first", [{}, {"rows": 300, "Idempotency-Key": "first"}], ids=["commit", "look-up"])
def test_a_server_that_is_known_to_be_silent_is_not_waited_for(registry, postgres, first):
    with client_of(registry, log=postgres.new_database(), log_timeout=TIMEOUT) as client:
        predictions(client, [ROW])
        with postgres.frozen():
            assert_only_the_first_waits(client, **first)
        eventually(lambda: timed(client)[0] == 200, 10)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_moved_file_gives_503_and_takes_every_answered_decision_with_it(registry, sqlite, caplog, replaced):
    path, moved = Path(sqlite), Path(sqlite).with_name("moved.db")
    with client_of(registry, log=sqlite) as client:
        [first] = predictions(client, [ROW])
        path.rename(moved)
        if replaced:
            path.touch()
        assert [timed(client)[0], timed(client)[0], client.get("/decisions").status_code] == [503] * 3
    assert "moved, replaced or deleted" in str([vars(record) for record in caplog.records])
    assert path.exists() == replaced
    assert not lost(str(moved), [first["decision_id"]])


def test_no_new_log_is_started_beside_a_write_ahead_file_that_holds_decisions(registry, sqlite, tmp_path):
    crashed = tmp_path / "crashed.db"
    with client_of(registry, log=sqlite) as client:
        [first] = predictions(client, [ROW])
        # As after kill -9, with the main file moved away. Another process copies, or SQLite would lose its locks.
        for source, copy in ((f"{sqlite}-wal", f"{crashed}-wal"), (sqlite, tmp_path / "moved.db")):
            subprocess.run(["cp", source, copy], check=True)
    with pytest.raises(InputError, match="may hold its latest decisions"):
        DecisionLog(str(crashed), create=True)
    (tmp_path / "moved.db").rename(crashed)
    assert not lost(str(crashed), [first["decision_id"]])


def test_a_file_that_is_put_back_is_written_again(quick_client, sqlite):
    answered = predictions(quick_client, [ROW])
    moved = Path(sqlite).rename(f"{sqlite}.moved")
    assert timed(quick_client)[0] == 503
    moved.rename(sqlite)
    answered += predictions(quick_client, [ROW])
    assert not lost(sqlite, [prediction["decision_id"] for prediction in answered])


@pytest.mark.parametrize("suffixes", [[""], ["-wal"], ["", "-wal", "-shm"]], ids=str)
def test_a_deleted_file_gives_503(registry, sqlite, suffixes):
    with client_of(registry, log=sqlite) as client:
        [first] = predictions(client, [ROW])
        for suffix in suffixes:
            Path(sqlite + suffix).unlink()
        assert [timed(client)[0], timed(client)[0]] == [503, 503]
    assert "" in suffixes or not lost(sqlite, [first["decision_id"]])
