"""Each reader of a long SQLite log: its time and memory, and what a scan does to /predict."""

import json
import os
import secrets
import shutil
import sqlite3
import statistics
import time
from contextlib import closing, contextmanager

import numpy as np
import polars as pl
import psutil
from starlette.testclient import TestClient

import breakeven
from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.log.storage.entries import first_id_at
from harness.commands import BREAKEVEN, megabytes, run
from harness.load import Load, as_json, one_row_each
from harness.models import COSTS, published, shell
from harness.part import run_part
from harness.results import Table, figure
from harness.servers import breakeven_server
from harness.workloads import NARROW_NUMBERS, TARGET

WORKLOAD, SERVED, RETRIED = NARROW_NUMBERS, 20_000, 0.02
HOURLY = SERVED // 24
QUICK_SIZE, SIZES = 500_000, (5_000_000, 10_000_000)
# The least and the greatest age, in days, of the earlier decisions whose outcomes come in an hour.
LATE_OUTCOMES = {"An hour on; late outcomes are 7 days old": (7, 7 + 1 / 24), "They are up to 20 days old": (0, 20)}


def served(workload, registry, log):
    """Each case has a random id, which is the worst for an index, and an outcome. A few are sent twice."""
    random = np.random.default_rng(0)
    cases = workload.sample(round(SERVED * (1 - RETRIED)))
    cases = cases.with_columns(id=pl.Series([random.bytes(8).hex() for _ in range(len(cases))]))
    with TestClient(Service(Settings(registry=str(registry), log=str(log))), base_url="http://localhost") as client:
        for part in pl.concat([cases, cases.sample(SERVED - len(cases), seed=0)]).drop(TARGET).iter_slices(5000):
            client.post("/predict", json={"columns": part.to_dict(as_series=False)}).raise_for_status()
        outcomes = cases.select("id", label=TARGET).to_dicts()
        client.post("/outcomes", json={"outcomes": outcomes}).raise_for_status()


def lengthen(log, days):
    """With the served decisions again, a copy a day under other ids, which is many times quicker than serving them."""
    with closing(sqlite3.connect(log, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")
        first, start = database.execute("SELECT decision_id, decided_at FROM decisions WHERE rowid = 1").fetchone()
        last = database.execute("SELECT decision_id FROM decisions WHERE rowid = ?", [SERVED]).fetchone()[0]
        for table in ("decisions", "outcomes"):
            own = f"SELECT * FROM {table} WHERE decision_id BETWEEN ? AND ? ORDER BY decision_id"
            database.execute(f"CREATE TEMP TABLE served_{table} AS {own}", [first, last])
        for copy in range(1, days):
            later = (copy - days) * 86_400
            changed = {
                "decision_id": f"'{first_id_at(start + later)}' || substr(decision_id, 14)",
                "decided_at": f"decided_at + {later}",
                "caller_id": f"substr(caller_id, {copy % 16 + 1}) || substr(caller_id, 1, {copy % 16}) || {copy}",
            }
            for table in ("decisions", "outcomes"):
                names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
                columns = ", ".join(changed.get(name, name) for name in names)
                database.execute(f"INSERT INTO {table} SELECT {columns} FROM served_{table}")
        columns = "decision_id, label, recorded_at"
        database.execute(
            f"INSERT INTO outcome_history ({columns}) SELECT {columns} FROM outcomes WHERE decision_id < ?", [first]
        )


def built(folder, size):
    """The registry and the log of this size, which are made only if the folder lacks them."""
    if not (final := folder / str(size)).exists():
        shutil.rmtree(draft := final.with_suffix(".draft"), ignore_errors=True)
        registry = published(shell(WORKLOAD.name, WORKLOAD.table()), draft / "models")
        breakeven.policy(registry=registry, cost_fn=2 * COSTS["cost_fn"])
        served(WORKLOAD, registry, draft / "decisions.db")
        lengthen(draft / "decisions.db", size // SERVED)
        draft.rename(final)
    return final / "models", final / "decisions.db"


@contextmanager
def restored(log):
    """Delete the decisions that are logged meanwhile, so that a kept log stays the same length."""
    first_new = first_id_at(time.time())
    try:
        yield
    finally:
        with closing(sqlite3.connect(log, isolation_level=None)) as database:
            database.execute("PRAGMA foreign_keys=ON")
            database.execute("DELETE FROM decisions WHERE decision_id >= ?", [first_new])


def commands(registry, log, folder):
    """Each command's CPU time and peak memory."""
    arguments = {
        "`live`": ["live"],
        "`report --log`": ["report", "--output", folder / "live.html"],
        "`compare --log`": ["compare"],
        "`export`": ["export", "--output", folder / "cases.parquet"],
    }
    for name, own in arguments.items():
        before = os.times()
        peak = run(*BREAKEVEN, *own, "--log", log, "--registry", registry).peak_megabytes
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        yield name, f"{figure(seconds)} s, {figure(peak)} MB"


def an_hour_passes(server, log, ages):
    """An hour's decisions with their outcomes, and as many reports on decisions that are between two `ages` in days."""
    cases = WORKLOAD.sample(HOURLY).with_columns(id=pl.Series([secrets.token_hex(8) for _ in range(HOURLY)]))
    Load(server, [as_json({"rows": cases.drop(TARGET).to_dicts()})]).replies(1)
    with closing(sqlite3.connect(log)) as database:
        [(last,)] = database.execute("SELECT max(rowid) FROM outcomes")
        rows = last - np.random.default_rng(0).integers(*(round(days * SERVED) for days in ages), HOURLY)
        query = f"SELECT decision_id, label FROM outcomes WHERE rowid IN ({', '.join(map(str, rows))})"
        # A new source makes each report a new entry, and the same label leaves a kept log's figures as they were.
        source = secrets.token_hex(4)
        late = [
            {"decision_id": key, "label": json.loads(label), "source": source} for key, label in database.execute(query)
        ]
    Load(server, [as_json({"outcomes": cases.select("id", label=TARGET).to_dicts() + late})], "/outcomes").replies(1)


def calls(server, log):
    """The server's CPU time for each call of `/metrics/live`, and then its memory."""
    process = psutil.Process(server.pid)

    def call():
        before = sum(process.cpu_times()[:2])
        Load(server, [""], "/metrics/live", method="GET").replies(1)
        return sum(process.cpu_times()[:2]) - before

    # This one only loads the libraries.
    Load(server, ["until=1000d"], "/metrics/live", method="GET").replies(1)
    yield "First call", f"{figure(call())} s"
    yield "No change", f"{figure(call())} s"
    for name, ages in LATE_OUTCOMES.items():
        seconds = [an_hour_passes(server, log, ages) or call() for _ in range(3)]
        yield name, f"{figure(statistics.median(seconds))} s"
    yield "Memory", f"{figure(megabytes([process]))} MB"


def tails(server):
    """A period whose end moves is read whole each time."""
    predict = Load(server, one_row_each(WORKLOAD.sample(1000).drop(TARGET).to_dicts()))
    scan = Load(server, ["until=1min"], "/metrics/live", method="GET")
    both = predict.concurrently(connections=1).p99, predict.beside(scan).p99
    return f"{', '.join(figure(1000 * own) for own in both)} ms"


def measure(plan):
    of_commands = Table(
        f"A SQLite log of {WORKLOAD.name}, with {SERVED:,} decisions a day, random ids, {RETRIED:.0%} retries and "
        "every outcome. Each command's CPU time, with its start, and its peak memory."
    )
    of_calls = Table(
        f"`/metrics/live` on the same logs, in CPU time of a server with one core. An hour brings {HOURLY} decisions "
        "with their outcomes, and as many outcomes of earlier decisions."
    )
    for size in SIZES if plan.rounds > 1 else (QUICK_SIZE,):
        registry, log = built(plan.kept, size)
        of_commands.add(Decisions=f"{size:,}", **dict(commands(registry, log, plan.folder)))
        with restored(log), breakeven_server(registry, "--log", log) as server:
            cells = dict(calls(server, log))
            cells["p99 of `/predict`: alone, and during a first call"] = tails(server)
        of_calls.add(Decisions=f"{size:,}", **cells)
    return [], [of_commands, of_calls]


if __name__ == "__main__":
    run_part(measure, __doc__)
