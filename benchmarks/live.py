"""Each reader of a long SQLite log: its time and memory, and what a scan does to /predict."""

import json
import os
import secrets
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from starlette.testclient import TestClient

from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.log.storage.entries import first_id_at
from harness.commands import BREAKEVEN, megabytes, run
from harness.environments import BENCHMARKS
from harness.load import Load, as_json, one_row_each
from harness.models import COSTS, TRAINING_OPTIONS
from harness.part import run_part
from harness.results import Table, figure
from harness.servers import breakeven_server
from harness.workloads import NARROW_NUMBERS, TARGET

WORKLOAD, SERVED, RETRIED = NARROW_NUMBERS, 20_000, 0.02
# The commit of release 0.2.0, which read the whole log at every call, and the schema of its logs.
RELEASE, RELEASE_SCHEMA = "5c8e334", "0003"
HOURLY = SERVED // 24
QUICK_SIZE, SIZES = 500_000, {"calls": 5_000_000, "commands": 10_000_000}
# The least and the greatest age, in days, of the earlier decisions whose outcomes come in an hour.
LATE_OUTCOMES = {
    "An hour later, with late outcomes 7 days old": (7, 7 + 1 / 24),
    "With late outcomes up to 20 days old": (0, 20),
}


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
            rows = f"SELECT * FROM {table} WHERE decision_id BETWEEN ? AND ? ORDER BY decision_id"
            database.execute(f"CREATE TEMP TABLE served_{table} AS {rows}", [first, last])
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


def release(folder):
    """The environment in which Python imports the earlier release, which is unpacked from git on first use."""
    code = folder / RELEASE
    if not (code / "service" / "treelite").exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=BENCHMARKS.parent)
        code.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", code], input=archive, check=True)
        # The only library that it needs and this release does not.
        install = ["install", "-qq", "--no-deps", "--constraint=requirements.lock", "--target=service", "treelite"]
        subprocess.run([sys.executable, "-m", "pip", *install], cwd=code, check=True)
    return {"PYTHONPATH": str(code / "service")}


def trained(folder, registry):
    """Train two versions with the earlier release, since it cannot read the models that this one writes."""
    WORKLOAD.table().write_parquet(table := folder / "table.parquet")
    train = ["train", table, f"--name={WORKLOAD.name}", "--model=logistic", "--folds=1", "--test-share=0.05"]
    for arguments in ([*train, *TRAINING_OPTIONS], ["policy", f"--cost-fn={2 * COSTS['cost_fn']}"]):
        command = [*BREAKEVEN, *arguments, "--registry", registry]
        subprocess.run(command, env=os.environ | release(folder), stdout=subprocess.DEVNULL, check=True)


def built(folder, size):
    """The registry and the log of this size, which are made only if the folder lacks them."""
    if not (final := folder / str(size)).exists():
        shutil.rmtree(draft := final.with_suffix(".draft"), ignore_errors=True)
        trained(folder, registry := draft / "models")
        served(WORKLOAD, registry, draft / "decisions.db")
        lengthen(draft / "decisions.db", size // SERVED)
        draft.rename(final)
    return final / "models", final / "decisions.db"


@contextmanager
def restored(log):
    """Delete the decisions that are logged meanwhile, so that a kept log keeps its cases."""
    first_new = first_id_at(time.time())
    try:
        yield
    finally:
        with closing(sqlite3.connect(log, isolation_level=None)) as database:
            database.execute("PRAGMA foreign_keys=ON")
            database.execute("DELETE FROM decisions WHERE decision_id >= ?", [first_new])


@contextmanager
def server_of_release(folder, registry, log):
    """The earlier release on the same log. It checks the schema only as it starts, and later ones only add to it."""
    with ExitStack() as stack:
        with closing(sqlite3.connect(log, isolation_level=None)) as database:
            [schema] = database.execute("SELECT version_num FROM breakeven_migrations")
            database.execute("UPDATE breakeven_migrations SET version_num = ?", [RELEASE_SCHEMA])
            try:
                server = stack.enter_context(breakeven_server(registry, "--log", log, env=release(folder)))
            finally:
                database.execute("UPDATE breakeven_migrations SET version_num = ?", schema)
        yield server


def commands(registry, log, folder):
    """Each command's CPU time and peak memory."""
    arguments = {
        "`live`": ["live"],
        "`report --log`": ["report", "--output", folder / "live.html"],
        "`compare --log`": ["compare"],
        "`export`": ["export", "--output", folder / "cases.parquet"],
    }
    for name, words in arguments.items():
        before = os.times()
        peak = run(*BREAKEVEN, *words, "--log", log, "--registry", registry).peak_megabytes
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        yield name, f"{figure(seconds)} s, {figure(peak)} MB"


def an_hour_passes(server, log, ages, takes_source):
    """An hour's decisions with their outcomes, and as many reports on decisions that are between two `ages` in days."""
    cases = WORKLOAD.sample(HOURLY).with_columns(id=pl.Series([secrets.token_hex(8) for _ in range(HOURLY)]))
    Load(server, [as_json({"rows": cases.drop(TARGET).to_dicts()})]).replies(1)
    with closing(sqlite3.connect(log)) as database:
        [(last,)] = database.execute("SELECT max(rowid) FROM outcomes")
        rows = last - np.random.default_rng(0).integers(*(round(days * SERVED) for days in ages), HOURLY)
        query = f"SELECT decision_id, label FROM outcomes WHERE rowid IN ({', '.join(map(str, rows))})"
        # A new source makes each report a new entry, and the same label leaves a kept log's figures as they were.
        source = {"source": secrets.token_hex(4)} if takes_source else {}
        late = [{"decision_id": key, "label": json.loads(label), **source} for key, label in database.execute(query)]
    Load(server, [as_json({"outcomes": cases.select("id", label=TARGET).to_dicts() + late})], "/outcomes").replies(1)


def calls(server, log, rounds, takes_source):
    """The time of each call of `/metrics/live`, and then the server's memory."""
    process = psutil.Process(server.pid)

    def call():
        cpu, start = sum(process.cpu_times()[:2]), time.perf_counter()
        Load(server, [""], "/metrics/live", method="GET").replies(1)
        return time.perf_counter() - start, sum(process.cpu_times()[:2]) - cpu

    def cell(times):
        return "{} s ({})".format(*map(figure, np.median(times, axis=0)))

    # This one only loads the libraries.
    Load(server, ["until=1000d"], "/metrics/live", method="GET").replies(1)
    yield "First call", cell([call()])
    for name, ages in LATE_OUTCOMES.items():
        yield name, cell([an_hour_passes(server, log, ages, takes_source) or call() for _ in range(rounds)])
    yield "Memory", f"{figure(megabytes([process]))} MB"


def tails(server):
    """A period whose end moves is read whole each time."""
    predict = Load(server, one_row_each(WORKLOAD.sample(1000).drop(TARGET).to_dicts()))
    scan = Load(server, ["until=1min"], "/metrics/live", method="GET")
    both = predict.concurrently(connections=1).p99, predict.beside(scan).p99
    return f"{', '.join(figure(1000 * seconds) for seconds in both)} ms"


def table_of_calls(plan, folder, size):
    registry, log = built(folder, size)
    table = Table(
        f"`/metrics/live` on {size:,} decisions, from a server with one core: the time to answer (and the CPU time). "
        f"An hour brings {HOURLY} decisions with their outcomes, and as many outcomes of earlier decisions."
    )
    # So that neither side is the first to read it from the disk.
    subprocess.run(["cat", log], stdout=subprocess.DEVNULL, check=True)
    for name, rounds, start in (
        (RELEASE, 1, lambda: server_of_release(folder, registry, log)),
        ("This one", plan.rounds, lambda: breakeven_server(registry, "--log", log)),
    ):
        with restored(log), start() as server:
            cells = dict(calls(server, log, rounds, takes_source=name != RELEASE))
            table.add(Code=name, **cells, **{"p99 of `/predict`: alone, and during a first call": tails(server)})
    return table


def table_of_commands(plan, folder, size):
    table = Table("Each command's CPU time, with its start, and its peak memory.")
    table.add(Decisions=f"{size:,}", **dict(commands(*built(folder, size), plan.folder)))
    return table


def measure(plan):
    given, makers = plan.arguments, {"calls": table_of_calls, "commands": table_of_commands}
    (folder := (given.keep or plan.folder).resolve()).mkdir(parents=True, exist_ok=True)
    sizes = {name: given.decisions or (QUICK_SIZE if given.quick else SIZES[name]) for name in makers}
    tables = [makers[name](plan, folder, sizes[name]) for name in makers if given.only in (None, name)]
    tables[0].caption = (
        f"A SQLite log of {WORKLOAD.name}, with {SERVED:,} decisions a day, random ids, {RETRIED:.0%} retries and "
        f"every outcome. {tables[0].caption}"
    )
    return [], tables


def add_options(parser):
    parser.add_argument("--only", choices=list(SIZES), help="measure only the calls of the route, or only the commands")
    parser.add_argument("--decisions", type=int, help=f"the length of the log, a multiple of {SERVED:,}")
    parser.add_argument("--keep", type=Path, help="keep the logs in this folder, and use them again")


if __name__ == "__main__":
    run_part(measure, __doc__, add_options)
