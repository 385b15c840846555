"""Releases under load, kills, failing databases, memory, an idle connection, overload and erasure.

Exits with 1 if any falls short.
"""

import os
import random
import resource
import signal
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

import breakeven
from breakeven.registry.catalog import Registry
from harness.checks import run_checks
from harness.commands import family, megabytes
from harness.environments import BENCHMARKS
from harness.load import Load, one_row_each
from harness.servers import HOST, breakeven_server
from harness.timing import CORES

# These are the tests' checks at full length, so they use the tests' table, load and PostgreSQL.
sys.path.append(str(BENCHMARKS.parent / "tests"))
import erasure
import overload
from support.postgres import running_postgres
from support.samples import LOANS, loans
from support.traffic import ROW, decision_ids, eventually, load, lost, samples

RELEASES, KILLS, REQUESTS, IDLE_SECONDS = 50, 20, 200_000, 61


def serving(registry, *options):
    return breakeven_server(registry, *options, cores=CORES)


def under_load(server):
    return load(f"http://{HOST}:{server.port}", 8)


def wait_for_workers(server, version, workers):
    def serving_it():
        with closing(HTTPConnection(HOST, server.port)) as connection:
            connection.request("GET", "/prometheus")
            return samples(connection.getresponse().read().decode(), "breakeven_workers")

    eventually(lambda: serving_it() == {("loans", str(version)): workers}, 300)


def releases(registry, models):
    right, catalog, delays = {model.version: model.predict([ROW]) for model in models}, Registry(registry), []
    with serving(registry, "--workers", 2) as server:
        wait_for_workers(server, 1, 2)
        with under_load(server) as replies:
            for turn in range(RELEASES):
                start = time.perf_counter()
                catalog.rollback("loans") if turn % 2 else catalog.promote("loans", 2)
                wait_for_workers(server, catalog.live("loans"), 2)
                delays.append(time.perf_counter() - start)
    answered = [reply for status, reply in replies if status == 200]
    failed, mixed = len(replies) - len(answered), sum(reply != right[reply["version"]] for reply in answered)
    by_version = Counter(reply["version"] for reply in answered)
    found = (
        f"{by_version[1]:,} replies from one version and {by_version[2]:,} from the other; {failed} failed, {mixed} "
        f"mixed. In both workers after {statistics.median(delays):.2f} s (at most {max(delays):.2f})"
    )
    return f"{RELEASES} promotions and rollbacks, two workers", found, not failed and not mixed and len(by_version) == 2


def kills(registry, database, log):
    ids, chance = [], random.Random(0)
    for turn in range(KILLS):
        workers = 2 if turn % 4 == 0 else 1
        with serving(registry, "--log", log, "--workers", workers) as server:
            wait_for_workers(server, 1, workers)
            with under_load(server) as replies:
                eventually(lambda: len(replies) > 50)
                time.sleep(chance.uniform(0, 0.4))
                os.killpg(server.pid, signal.SIGKILL)
        ids += decision_ids(replies)
    missing, repeated = len(lost(log, ids)), len(ids) - len(set(ids))
    found = f"{len(ids):,} answered; {missing} missing, {repeated} ids repeated"
    return f"{KILLS} times `kill -9`, {database}", found, bool(ids) and not missing and not repeated


def outage(registry, what, log, failing):
    with serving(registry, "--log", log) as server, under_load(server) as replies:
        eventually(lambda: len(replies) > 50)
        with failing(server):
            eventually(lambda: sum(status == 503 for status, _ in replies) > 100)
        start, before = time.perf_counter(), len(replies)
        eventually(lambda: decision_ids(replies[before:]))
        recovery = time.perf_counter() - start
    statuses, missing = Counter(status for status, _ in replies), len(lost(log, decision_ids(replies)))
    found = f"{statuses[503]:,} refused with 503; answering {recovery:.2f} s after the cure; {missing} missing"
    return what, found, set(statuses) == {200, 503} and not missing


@contextmanager
def no_room(server):
    """Writes past a limit on a file's size fail as they do on a full disk, and setting one needs no privilege."""
    limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100_000, limits[1]))
    yield
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)


def memory(registry, log):
    rows = [
        row | {"id": at, "shop": f"new{at}"} if at % 10 == 0 else row for at, row in enumerate(loans(5000).to_dicts())
    ]
    sent, sizes = 0, []
    with serving(registry, "--log", log) as server:
        requests = Load(server, one_row_each(rows))
        for quarter in range(1, 5):
            while sent < quarter * REQUESTS / 4:
                sent += requests.concurrently(seconds=1).rate
            sizes.append(megabytes(family(server.pid)))
    found = f"{', '.join(f'{size:.1f}' for size in sizes)} MB after each quarter"
    return f"Memory over {REQUESTS:,} requests, log on", found, sizes[-1] - sizes[1] < 0.01 * sizes[1]


def idle(server):
    what = f"A connection idle for {IDLE_SECONDS} seconds"
    with closing(HTTPConnection(HOST, server.port)) as connection:
        connection.connect()
        connection.auto_open = False
        try:
            for pause in (0, IDLE_SECONDS):
                time.sleep(pause)
                connection.request("GET", "/health/live")
                connection.getresponse().read()
        except (OSError, HTTPException):
            return what, "closed", False
    return what, "answered again", True


def checks(folder):
    registry, sqlite = folder / "models", str(folder / "decisions.db")
    models = [
        breakeven.train(loans(), **LOANS | {"cost_fn": miss}, name="loans", model=family, folds=2, registry=registry)
        for family, miss in (("boosting", 1), ("logistic", 3))
    ]
    with running_postgres() as postgres, serving(registry) as quiet, ThreadPoolExecutor(1) as pool:
        waited = pool.submit(idle, quiet)
        yield releases(registry, models)
        yield kills(registry, "SQLite", sqlite)
        yield kills(registry, "PostgreSQL", postgres.new_database())
        yield outage(registry, "PostgreSQL crashes and restarts", postgres.new_database(), lambda _: postgres.down())
        yield outage(registry, "SQLite's files cannot grow", str(folder / "full.db"), no_room)
        yield memory(registry, sqlite)
        yield waited.result()
    yield from overload.checks(folder)
    yield from erasure.checks(folder)


if __name__ == "__main__":
    run_checks(checks)
