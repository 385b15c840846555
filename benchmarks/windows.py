"""Twelve windows and a list: one logged row against the history peer, and whole files against Polars."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import count

import numpy as np
import polars as pl

import breakeven
from breakeven.history.tables import compute_windows, read_history
from harness import commands
from harness.environments import python
from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.models import built, check_answers, lightgbm_twin, published, shell
from harness.part import run_part
from harness.payments import KEYS, TWELVE_WINDOWS, payments
from harness.results import OURS, Comparison, Table, spreads, unzip
from harness.servers import HOST, breakeven_server, free_port, uvicorn_server
from harness.timing import WORK_CORE, alternate, on_cores
from harness.workloads import TARGET

PEER, REASONS = "the history peer", "/predict?reasons=4"
ROLES = {"id": "id", "time": "at", "label_delay": "7d", "assume": 0, "derive": TWELVE_WINDOWS, "ignore": KEYS}
RULES = {"rules": {"stolen": {"when": 'card in list("stolen")', "then": 1}}}
STOLEN = [f"card-{number}" for number in range(0, 10**7, 100)]
EARLIER_ROWS, FILE_ROWS, CHECKED = 300_000, 1_000_000, 200


@dataclass(frozen=True)
class WithWindows:
    """A workload whose rows are also payments, and whose trees read their twelve windows."""

    base: object

    def __getattr__(self, name):
        return getattr(self.base, name)

    def raw(self, paid):
        return paid.drop(TARGET).hstack(self.base.sample(len(paid), seed=2))

    def table(self):
        return trained(self)[1]


@cache
def trained(workload):
    """Return a quick model with the windows, and the table of its features."""
    paid = payments(20_000, days=200)
    # Fixed dates, so that the peers' trees are fitted only once.
    raw = workload.raw(paid.with_columns(pl.col("at") - pl.col("at").min() + datetime(2026, 1, 1)))
    features = raw.drop("id", "at", *KEYS, TARGET).columns
    model = shell(workload.name, raw, **ROLES, keep=[*features, *TWELVE_WINDOWS], rules=RULES)
    values = compute_windows(model.windows, read_history(model.windows, raw)).values
    windows = pl.DataFrame(values, list(model.windows.by_name), nan_to_null=True)
    return model, pl.concat([raw[features], windows, raw[[TARGET]]], how="horizontal")


def registry_of(workload, folder):
    model, table = trained(workload)
    keys = table.with_columns(id=pl.lit("id"), at=datetime(2026, 6, 1), card=pl.lit("card"), device=pl.lit("device"))
    return published(lightgbm_twin(workload, keys, model=model), folder / "registry")


def as_sent(table):
    return table.with_columns(pl.col("at").dt.to_string("%FT%T%.6fZ"))


class Requests:
    """Makes requests for the earlier rows' cards and devices. Each has a new id, and a time later than any before."""

    def __init__(self, workload, earlier):
        self._rows, self._numbers = workload.raw(earlier.sample(20_000, seed=0)).drop(TARGET), count()
        self._start = datetime.now(UTC).replace(tzinfo=None)

    def take(self, rows):
        numbers = np.array([next(self._numbers) for _ in range(rows)])
        times = pl.Series(numbers * 1000).cast(pl.Duration("us")) + self._start
        ids = pl.Series(numbers * 2654435761 % 2**32).cast(pl.String)
        return one_row_each(as_sent(self._rows[numbers % len(self._rows)].with_columns(id=ids, at=times)).to_dicts())


@contextmanager
def valkey(folder):
    """Valkey on the server's core, so that its CPU counts. It syncs its file once a second."""
    port = free_port()
    command = [
        "valkey-server",
        "--bind",
        HOST,
        "--port",
        str(port),
        "--dir",
        folder,
        "--appendonly",
        "yes",
        "--save",
        "",
    ]
    with on_cores(WORK_CORE):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        yield port
    finally:
        process.kill()
        process.wait()


def logged_windows(log):
    with closing(sqlite3.connect(log)) as connection:
        rows = [json.loads(inputs) for (inputs,) in connection.execute("SELECT inputs FROM decisions ORDER BY rowid")]
    return np.nan_to_num(np.array([[row[name] for name in TWELVE_WINDOWS] for row in rows], float), nan=-1)


def servers(workload, folder, stack):
    """Start both sides on the same history and list, and check that they give the same windows and decisions."""
    registry, log, earlier = registry_of(workload, folder), folder / "ours.db", payments(EARLIER_ROWS, days=60)
    breakeven.backfill(earlier, log=log, registry=registry)
    (folder / "stolen.txt").write_text("\n".join(STOLEN))
    commands.run(*commands.BREAKEVEN, "lists", "add", "stolen", "--file", folder / "stolen.txt", "--log", log)
    settings = {"PEER_LOG": str(folder / "peer.db"), "PEER_VALKEY": str(stack.enter_context(valkey(folder)))}
    peer = stack.enter_context(uvicorn_server("history", built(workload, "booster"), **settings))
    recent = as_sent(earlier.filter(pl.col("at") > pl.col("at").max() - timedelta(44)))
    Load(peer, [as_json({"rows": recent.to_dicts(), "stolen": STOLEN})], "/backfill").replies(1)
    sides = {OURS: stack.enter_context(breakeven_server(registry, "--log", log)), "Peer": peer}
    requests = Requests(workload, earlier)
    bodies = requests.take(CHECKED)
    replies = (Load(server, bodies, REASONS).replies(CHECKED) for server in sides.values())
    ours, theirs = ([reply["predictions"][0] for reply in side] for side in replies)
    for field in ("probability", "label"):
        check_answers(PEER, [row[field] for row in theirs], [row[field] for row in ours], float32=True)
    check_answers(PEER, logged_windows(folder / "peer.db"), logged_windows(log))
    return sides, requests


def one_row(workload, folder, rounds):
    """Yield the name of each kind of load, its unit, and each side's results by round."""
    with ExitStack() as stack:
        sides, requests = servers(workload, folder, stack)

        def full_load(side, connections):
            return Load(sides[side], requests.take(10_000), REASONS).concurrently(1, connections).rate

        def half_load(side, load_of):
            return 1000 * Load(sides[side], requests.take(10_000), REASONS).p99_at(np.median(rates[load_of]) / 2)

        work = "One logged row with twelve windows, a list and four reasons"
        rates = alternate({side: partial(full_load, side, CONNECTIONS) for side in sides}, rounds)
        yield f"{work}, {CONNECTIONS} connections", PEER, "rows/s", rates
        alone = alternate({side: partial(full_load, side, 1) for side in sides}, rounds)
        yield f"{work}, 1 connection", PEER, "rows/s", alone
        tails = alternate({side: partial(half_load, side, side) for side in sides}, rounds)
        yield "Its p99, with each side at half of its own full load", PEER, "ms", tails
        tails = alternate({side: partial(half_load, side, "Peer") for side in sides}, rounds)
        yield "Its p99, with both at half of the peer's full load", PEER, "ms", tails


def whole_file(workload, folder, rounds):
    """Yield the same for `score` and `backfill`."""
    registry, source, logs = registry_of(workload, folder), folder / "payments.csv", count()
    paid = payments(FILE_ROWS, days=200)[:FILE_ROWS].with_columns(pl.col("at").dt.cast_time_unit("us"))
    unique_times = pl.col("at") + pl.duration(microseconds=pl.int_range(pl.len()).over("at"))
    as_sent(workload.raw(paid.with_columns(unique_times))).write_csv(source)
    ours, theirs, run = folder / "ours.csv", folder / "theirs.csv", partial(commands.run, *commands.BREAKEVEN)
    sides = {
        "score": lambda: run("score", source, "--registry", registry, "--output", ours),
        "backfill": lambda: run("backfill", source, "--registry", registry, "--log", folder / f"{next(logs)}.db"),
        "Peer": lambda: commands.run(python("peers"), "-m", "peers.polars_score", built(workload), source, theirs),
    }
    taken = unzip(alternate(sides, min(rounds, 2)))[0]
    scored = (pl.read_csv(path, infer_schema=False)["probability"].cast(float) for path in (theirs, ours))
    # The first rows have too little history. A sum in another order may fall on the other side of a split.
    check_answers("Polars", *(column[FILE_ROWS // 2 :].to_numpy() for column in scored), float32=True)
    for command in ("score", "backfill"):
        work, seconds = (
            f"`{command}` with twelve windows, {FILE_ROWS:,} rows",
            {OURS: taken[command], "Peer": taken["Peer"]},
        )
        yield work, "the same windows in Polars, then LightGBM", "s", seconds


def measure(plan):
    comparisons, details = {}, Table("Each workload's figures.")
    for run, workloads in ((one_row, plan.workloads), (whole_file, plan.pair)):
        for workload in map(WithWindows, workloads):
            for work, against, unit, results in run(workload, plan.folder / workload.name, plan.rounds):
                comparison = comparisons.setdefault(work, Comparison(work, against, unit, unit != "rows/s"))
                comparison.record(workload.name, results[OURS], results["Peer"])
                details.add(Workload=workload.name, Work=work, Unit=unit, **spreads(results))
            shutil.rmtree(plan.folder / workload.name)
    return comparisons.values(), [details]


if __name__ == "__main__":
    run_part(measure, __doc__)
