"""How long one-row decisions wait during an erasure, a purge by age and long keyed requests, on a long log.

Exits with 1 if any fails, or waits for over a second. `resilience.py` runs these checks too.
"""

import argparse
import json
import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from threading import Event

import polars as pl
import psycopg

import breakeven
from breakeven.api.serving.log_writer import WHOLE_ROWS
from breakeven.api.settings import Settings
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import Entry, first_id_at
from harness.checks import run_checks
from harness.commands import BREAKEVEN
from harness.environments import BENCHMARKS
from harness.servers import HOST, breakeven_server
from harness.timing import CORES

sys.path.append(str(BENCHMARKS.parent / "tests"))
from support.postgres import running_postgres
from support.samples import LOANS, loans
from support.traffic import ROW, count_rows, lost

DECISIONS, READER_SECONDS, CONNECTIONS, LONGEST_WAIT = 1_000_000, 20, 8, 1
# The customer's group, ids, keys and address all hold this, and nothing else does. Other ids are hexadecimal too.
CUSTOMER = "7c0ffee5ca1ab1e7"
CUSTOMERS_DECISIONS, DAY = 200, 86_400


def other_row(chance):
    """Ids and customers are random, which is the worst for their indexes."""
    return ROW | {
        "id": f"{chance.getrandbits(64):016x}",
        "customer": f"{chance.getrandbits(18) * 0x3FFF_FFFF_FFF1:016x}",
    }


def customers_row(chance):
    return ROW | {
        "id": f"{chance.getrandbits(32):08x}{CUSTOMER}",
        "customer": CUSTOMER,
        "shop": f"{CUSTOMER}@mail.example",
    }


def fill(location, size):
    """Write the decisions of the last two days straight to the log, which is many times quicker than serving them."""
    chance, start, entries = random.Random(0), time.time() - 2 * DAY, []
    theirs = set(chance.sample(range(size), CUSTOMERS_DECISIONS))
    with closing(DecisionLog(location, create=True, timeout=600)) as log:
        for number in range(size):
            row, moment = (customers_row if number in theirs else other_row)(chance), start + 2 * DAY * number / size
            prediction = f'{{"id":"{row["id"]}","probability":0.1234567890123456,"threshold":0.2,"label":"good"}}'
            decision_id = f"{first_id_at(moment)}-7000-8000-{number:012x}"
            entry = decision_id, moment, "loans", 1, "0" * 64, row["id"], "good", json.dumps(row), prediction
            entries.append(Entry(*entry, group_value=row["customer"]))
            if len(entries) == 100_000 or number == size - 1:
                log.append(entries)
                entries = []


def post(connection, rows, key=None):
    connection.request("POST", "/predict", json.dumps({"rows": rows}), {"Idempotency-Key": key} if key else {})
    response = connection.getresponse()
    return response.status, response.read()


def post_once(server, rows, key):
    with closing(HTTPConnection(HOST, server.port)) as connection:
        return post(connection, rows, key)[0]


class Traffic:
    """One-row requests, back to back on several connections, for as long as `running` lasts."""

    def __init__(self, server, location):
        self._server, self._location, self._stop = server, location, Event()
        self._waits, self._answered = [], []

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            callers = [pool.submit(self._call) for _ in range(CONNECTIONS)]
            try:
                time.sleep(1)
                yield self
                # A checkpoint may still be to come.
                time.sleep(2)
            finally:
                self._stop.set()
        for caller in callers:
            caller.result()

    def verdict(self):
        failed, missing = len(self._waits) - len(self._answered), len(lost(self._location, self._answered))
        wait = max(self._waits)
        found = f"{failed} of {len(self._waits):,} requests failed, {missing} missing, longest wait {wait:.2f} s"
        return found, not failed and not missing and wait <= LONGEST_WAIT

    def _call(self):
        chance = random.Random()
        with closing(HTTPConnection(HOST, self._server.port, timeout=60)) as connection:
            while not self._stop.is_set():
                start = time.perf_counter()
                try:
                    status, body = post(connection, [other_row(chance)])
                except (OSError, HTTPException):
                    status = None
                    connection.close()
                self._waits.append(time.perf_counter() - start)
                if status == 200:
                    self._answered.append(json.loads(body)["predictions"][0]["decision_id"])


def on_sqlite(location):
    return not location.startswith("postgresql:")


@contextmanager
def open_reader(location):
    with closing(sqlite3.connect(location) if on_sqlite(location) else psycopg.connect(location)) as reader:
        reader.execute("BEGIN" if on_sqlite(location) else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT * FROM decisions LIMIT 1").fetchall()
        yield


def purge(location, *options):
    """Returns how many decisions the command deleted, and its seconds."""
    start = time.perf_counter()
    output = subprocess.check_output([*BREAKEVEN, "purge", "--log", location, *map(str, options), "--json"])
    return json.loads(output)["deleted"], time.perf_counter() - start


def files_hold_customer(location):
    """Call it while this process has no connection, since closing the file would drop that connection's locks."""
    for path in Path(location).parent.glob(f"{Path(location).name}*"):
        with path.open("rb") as file:
            tail = b""
            while block := file.read(2**24):
                if CUSTOMER.encode() in tail + block:
                    return True
                tail = block[-len(CUSTOMER) :]
    return False


def erase_customer(server, location, registry):
    batch = [customers_row(chance := random.Random(1)), other_row(chance)]
    sent = post_once(server, batch, f"key-{CUSTOMER}")
    held_before = not on_sqlite(location) or files_hold_customer(location)
    with Traffic(server, location).running() as traffic, ThreadPoolExecutor(1) as pool:
        with open_reader(location):
            erasure = pool.submit(purge, location, "--group", CUSTOMER.upper(), "--registry", registry)
            time.sleep(READER_SECONDS)
        deleted, seconds = erasure.result()
        resent = post_once(server, batch, f"key-{CUSTOMER}")
    held = on_sqlite(location) and files_hold_customer(location)
    found, met = traffic.verdict()
    found += f"; {deleted} erased in {seconds:.0f} s; a retry got {resent}"
    if on_sqlite(location):
        intact = count_rows(location, "pragma_quick_check WHERE quick_check != 'ok'") == 0
        found += f"; a search of the files finds {'the customer' if held else 'nothing'}{'' if intact else '; damaged'}"
        met = met and intact
    return found, met and held_before and not held and (sent, resent, deleted) == (200, 422, CUSTOMERS_DECISIONS + 1)


def purge_older_half(server, location):
    with Traffic(server, location).running() as traffic:
        deleted, seconds = purge(location, "--before", "1d")
    found, met = traffic.verdict()
    return f"{found}; {deleted:,} deleted in {seconds:.0f} s", met and deleted > 0


def send_long_keyed_requests(server, location):
    chance, size = random.Random(2), WHOLE_ROWS if on_sqlite(location) else Settings.max_rows
    batches = [[other_row(chance) for _ in range(size)] for _ in range(Settings.max_rows // size)]
    with Traffic(server, location).running() as traffic, ThreadPoolExecutor(4) as pool:
        statuses = set(pool.map(lambda rows: post_once(server, rows, rows[0]["id"]), batches))
    found, met = traffic.verdict()
    return f"{found}; sent as {len(batches)} of {size:,} rows", met and statuses == {200}


def checks(folder, size=DECISIONS):
    registry, table = folder / "customers", loans().with_columns(customer=pl.int_range(pl.len()) % 40)
    breakeven.train(table, **LOANS, name="loans", model="logistic", folds=2, group="customer", registry=registry)
    with running_postgres() as postgres:
        for database, location in (("SQLite", str(folder / "long.db")), ("PostgreSQL", postgres.new_database())):
            fill(location, size)
            with breakeven_server(registry, "--log", location, cores=CORES) as server:
                what = f"A customer is erased from {size:,} decisions, with a reader open for {READER_SECONDS} s"
                yield f"{what}, {database}", *erase_customer(server, location, registry)
                what = f"{Settings.max_rows:,} rows with idempotency keys, {database}"
                yield what, *send_long_keyed_requests(server, location)
                yield f"The older half is purged, {database}", *purge_older_half(server, location)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=DECISIONS, help="how many the log starts with")
    size = parser.parse_args().decisions
    run_checks(lambda folder: checks(folder, size))
