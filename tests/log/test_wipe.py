"""After an erasure, a byte search of SQLite's files finds nothing of the erased, and the rest is intact."""

import random
import re
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import breakeven
from breakeven.errors import UnavailableError
from breakeven.log.storage import wipe
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import Answer, DecisionIds, Entry, KeyedEntries
from breakeven.log.storage.sqlite import WAL_BYTES
from support.traffic import count_rows, eventually

pytestmark = pytest.mark.slow


def customers(draw, count):
    return [f"<{draw.getrandbits(48):012x}>" for _ in range(count)]


def add_decisions(log, draw, names, count):
    """The customer's name is in each one's id, group, inputs, key and answer. A few are longer than a page."""
    keyed = []
    for decision_id in DecisionIds().take(count):
        name = draw.choice(names)
        case, inputs = (
            f"{name}{draw.getrandbits(draw.randrange(32, 200)):x}",
            name * draw.choice([3, 9, 20] * 9 + [700]),
        )
        entry = Entry(decision_id, 0.0, "loans", 1, None, case, "good", inputs, "{}", True, None, name)
        keyed.append(
            KeyedEntries(
                Answer("loans", case, b"x", decision_id, inputs.encode()), [entry._replace(idempotency_key=case)]
            )
        )
    log.append([], keyed=keyed)


def names_in_files(path):
    """Another process reads them, since closing a file here would drop this process's locks on it."""
    content = subprocess.check_output(["cat", *Path(path).parent.glob(f"{Path(path).name}*")])
    return {name.decode() for name in re.findall(rb"<[0-9a-f]{12}>", content)}


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def delete_plainly(path, names, *, secure_delete):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(f"PRAGMA secure_delete={secure_delete}")
        for table, column in (("decisions", "group_value"), ("answers", "substr(idempotency_key, 1, 14)")):
            connection.execute(f"DELETE FROM {table} WHERE {column} IN ({','.join('?' * len(names))})", names)
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


@pytest.mark.parametrize("seed", range(20))
def test_erased_customers_leave_no_bytes_and_the_others_lose_none(sqlite, registry, seed):
    draw = random.Random(seed)
    names = customers(draw, 300)
    erased = draw.sample(names, draw.choice([1, 10, 100, 250]))
    with closing(DecisionLog(sqlite, create=True)) as log:
        for _ in range(3):
            add_decisions(log, draw, names, draw.randrange(200, 1000))
        kept = [row for row in query(sqlite, "SELECT group_value, * FROM decisions") if row[0] not in erased]
        breakeven.purge(sqlite, group=erased, registry=registry.parent / "none", vacuum=seed == 0)
        assert names_in_files(sqlite) == {row[0] for row in kept}
        assert query(sqlite, "SELECT group_value, * FROM decisions") == kept
        # The connection that was open all along must not write back a page as it remembers it.
        add_decisions(log, draw, customers(draw, 300), 1000)
        assert not names_in_files(sqlite) & set(erased)
    assert query(sqlite, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("secure_delete", ["ON", "OFF"])
def test_copies_that_earlier_deletions_left_go_too(sqlite, secure_delete):
    """Release 0.1.0 did not set `secure_delete`, and even with it SQLite leaves copies."""
    draw = random.Random(0)
    names = customers(draw, 600)
    with closing(DecisionLog(sqlite, create=True)) as log:
        add_decisions(log, draw, names, 4000)
    delete_plainly(sqlite, names[:400], secure_delete=secure_delete)
    assert names_in_files(sqlite) & set(names[:400])
    assert breakeven.purge(sqlite, id="nobody") == {"deleted": 0}
    assert not names_in_files(sqlite) & set(names[:400])
    assert query(sqlite, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("seed", range(4))
def test_pages_that_change_between_two_turns_are_wiped_again(sqlite, monkeypatch, seed):
    """SQLite seldom moves old bytes to a page that is wiped already, so plain deletions put some there."""
    draw = random.Random(seed)
    names, later = customers(draw, 600), customers(draw, 600)
    with closing(DecisionLog(sqlite, create=True)) as log:
        add_decisions(log, draw, names, 3000)
        delete_plainly(sqlite, names[:200], secure_delete="OFF")
        ticks, bursts = iter(range(10**9)), [300] * 8

        def write_meanwhile(_):
            if bursts:
                add_decisions(log, draw, later + names[:200], bursts.pop())
                delete_plainly(sqlite, names[:200], secure_delete="OFF")

        # By this clock, a turn ends after 100 pages.
        monkeypatch.setattr(wipe, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 1000, sleep=write_meanwhile))
        log.scrub(vacuum=False)
        assert not bursts
        assert not names_in_files(sqlite) & set(names[:200])
    assert query(sqlite, "PRAGMA integrity_check") == [("ok",)]


def test_a_connection_does_not_write_back_the_pages_that_it_had_cached(sqlite, monkeypatch):
    draw = random.Random(0)
    names, empty_wal = customers(draw, 20), wipe.empty_wal
    with closing(DecisionLog(sqlite, create=True)) as log:
        add_decisions(log, draw, names, 200)
    delete_plainly(sqlite, names[:5], secure_delete="OFF")
    with closing(sqlite3.connect(sqlite, isolation_level=None)) as other:
        # The first comes just before the pages are wiped, and the second just after.
        statements = ["SELECT * FROM decisions", "UPDATE decisions SET choice = 'nice'"]

        def empty_wal_and_interfere(checkpointer):
            other.execute(statements.pop(0)).fetchall()
            empty_wal(checkpointer)

        monkeypatch.setattr(wipe, "empty_wal", empty_wal_and_interfere)
        breakeven.purge(sqlite, id="nobody")
        assert not statements
        assert not names_in_files(sqlite) & set(names[:5])


def open_reader(path):
    reader = sqlite3.connect(path, check_same_thread=False)
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM decisions").fetchall()
    return closing(reader)


def test_an_erasure_waits_for_a_reader_and_decisions_do_not(sqlite, registry):
    draw = random.Random(0)
    names = customers(draw, 20)
    with closing(DecisionLog(sqlite, create=True, timeout=2)) as log, ThreadPoolExecutor(1) as pool:
        add_decisions(log, draw, names, 300)
        before = query(sqlite, "SELECT * FROM decisions")
        with open_reader(sqlite) as reader:
            erasure = pool.submit(breakeven.purge, sqlite, group=names[0], registry=registry)
            eventually(lambda: count_rows(sqlite, "decisions") < 300)
            for _ in range(20):
                add_decisions(log, draw, names[1:], 1)
                time.sleep(0.05)
            assert not erasure.done()
            assert reader.execute("SELECT * FROM decisions").fetchall() == before
        assert erasure.result(60)["deleted"] == sum(names[0] in row for row in before)
        assert names_in_files(sqlite) == set(names[1:])


def test_a_reader_that_never_leaves_is_named_and_a_second_run_finishes_the_job(sqlite, registry, monkeypatch):
    draw = random.Random(0)
    names = customers(draw, 20)
    with closing(DecisionLog(sqlite, create=True)) as log:
        add_decisions(log, draw, names, 300)
        with monkeypatch.context() as patch, open_reader(sqlite):
            patch.setattr(wipe, "READER_WAIT_SECONDS", 0.3)
            with pytest.raises(UnavailableError, match=r"may hold copies.*transaction open.*again"):
                breakeven.purge(sqlite, group=names[0], registry=registry)
        assert breakeven.purge(sqlite, group=names[0], registry=registry)["deleted"] == 0
        assert names_in_files(sqlite) == set(names[1:])


def test_a_file_with_pages_of_another_kind_is_only_rewritten(sqlite):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.executescript("PRAGMA auto_vacuum=FULL; CREATE TABLE notes (text)")
    DecisionLog(sqlite)
    with pytest.raises(UnavailableError, match=r"auto_vacuum.*vacuum"):
        breakeven.purge(sqlite, id="a")
    assert breakeven.purge(sqlite, id="a", vacuum=True) == {"deleted": 0}


def test_the_write_ahead_file_shrinks_once_a_long_reader_has_left(sqlite):
    wal = Path(f"{sqlite}-wal")
    with closing(DecisionLog(sqlite, create=True)) as log:
        with open_reader(sqlite):
            for decision_id in DecisionIds().take(50):
                log.append([Entry(decision_id, 0.0, "loans", 1, None, None, "good", "x" * 2**20, "{}")])
            assert wal.stat().st_size > 50 * 2**20 > WAL_BYTES
        eventually(lambda: wal.stat().st_size <= WAL_BYTES, 20)
    assert count_rows(sqlite, "decisions") == 50
