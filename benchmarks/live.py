"""Each reader of a long SQLite log: its time and memory, and what a scan does to /predict."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
from starlette.testclient import TestClient

import breakeven
from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.log.storage.entries import first_id_at
from harness.commands import BREAKEVEN, run
from harness.load import Load, one_row_each
from harness.models import COSTS, published, shell
from harness.part import run_part
from harness.results import Table, figure
from harness.servers import breakeven_server
from harness.workloads import NARROW_NUMBERS, TARGET

SERVED, RETRIED = 20_000, 0.02
SHORT, LONG = 500_000, 10_000_000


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


def lengthen(log, copies):
    """With the served decisions again, a copy a day under other ids, which is many times quicker than serving them."""
    with closing(sqlite3.connect(log, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")
        first, start = database.execute("SELECT decision_id, decided_at FROM decisions WHERE rowid = 1").fetchone()
        last = database.execute("SELECT decision_id FROM decisions WHERE rowid = ?", [SERVED]).fetchone()[0]
        for table in ("decisions", "outcomes"):
            own = f"SELECT * FROM {table} WHERE decision_id BETWEEN ? AND ? ORDER BY decision_id"
            database.execute(f"CREATE TEMP TABLE served_{table} AS {own}", [first, last])
        for copy in copies:
            later = (copy - LONG // SERVED) * 86_400
            changed = {
                "decision_id": f"'{first_id_at(start + later)}' || substr(decision_id, 14)",
                "decided_at": f"decided_at + {later}",
                "caller_id": f"substr(caller_id, {copy % 16 + 1}) || substr(caller_id, 1, {copy % 16}) || {copy}",
            }
            for table in ("decisions", "outcomes"):
                names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
                columns = ", ".join(changed.get(name, name) for name in names)
                database.execute(f"INSERT INTO {table} SELECT {columns} FROM served_{table}")


def measure(plan):
    workload, log = NARROW_NUMBERS, plan.folder / "decisions.db"
    registry = published(shell(workload.name, workload.table()), plan.folder / "models")
    breakeven.policy(registry=registry, cost_fn=2 * COSTS["cost_fn"])
    served(workload, registry, log)
    commands = {"`live`": ["live"], "`compare --log`": ["compare"]}
    commands["`report --log`"] = ["report", "--output", plan.folder / "live.html"]
    commands["`export`"] = ["export", "--output", plan.folder / "cases.parquet"]
    table = Table(
        f"A SQLite log of {workload.name}, with random ids, {RETRIED:.0%} retries and every outcome. "
        "A command's time includes its start; the server has one core."
    )
    rows, copies = one_row_each(workload.sample(1000).drop(TARGET).to_dicts()), 1
    for size in (SHORT, LONG) if plan.rounds > 1 else (SHORT,):
        lengthen(log, range(copies, copies := size // SERVED))
        usage = {name: run(*BREAKEVEN, *own, "--log", log, "--registry", registry) for name, own in commands.items()}
        cells = {name: f"{figure(seconds)} s, {figure(peak)} MB" for name, (seconds, peak) in usage.items()}
        with breakeven_server(registry, "--log", log) as server:
            Load(server, ["until=1000d"], "/metrics/live", method="GET").replies(1)
            scan, predict = Load(server, [""], "/metrics/live", method="GET"), Load(server, rows)
            cells["`/metrics/live`"] = f"{figure(1 / scan.in_turn().rate)} s"
            tails = predict.concurrently(connections=1).p99, predict.beside(scan).p99
        cells["p99 of `/predict`: alone, and meanwhile"] = f"{', '.join(figure(1000 * own) for own in tails)} ms"
        table.add(Decisions=f"{size:,}", **cells)
    return [], [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
