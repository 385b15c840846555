"""History: what the windows that `--history` chooses are worth, in a table and in a closed loop, and what they cost.

With `--data DIR`, the Fraud Detection Handbook's payments join the simulated ones.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

import breakeven
from breakeven.history.tables import compute_windows, read_history
from harness import payments as simulation
from harness.checks import run_checks
from harness.commands import family
from harness.environments import BENCHMARKS
from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.payments import TWELVE_WINDOWS
from harness.servers import breakeven_server
from harness.timing import CLIENT_CORE, alternate, on_cores

sys.path += [str(BENCHMARKS.parent / folder) for folder in ("tests", "examples")]
import handbook

from support.postgres import running_postgres

DELAY, REPLAYED, ROWS_A_REQUEST = timedelta(7), timedelta(weeks=8), 1000
MILLION, ROUNDS, SECONDS = 1_000_000, 3, 2


class Study(NamedTuple):
    """All of a data set's payments, the rows to train and to test on, and when the closed loop starts."""

    name: str
    payments: pl.DataFrame
    train: pl.DataFrame
    test: pl.DataFrame
    replay_from: datetime
    options: dict
    keys: list[str]

    def savings(self, rows, declined):
        """The share of the cost of approving everything that these decisions save."""
        fraud, amount = (rows[self.options[role]].to_numpy() for role in ("target", "cost_fn"))
        return 1 - np.where(declined, self.options["cost_fp"] * (1 - fraud), amount * fraud).sum() / (amount @ fraud)


def studies(data):
    payments = simulation.payments(300_000, days=200)
    start = payments["at"].max() - REPLAYED
    train, test = payments.filter(pl.col("at") < start - DELAY), payments.filter(pl.col("at") >= start)
    yield Study("Simulated", payments, train, test, start, simulation.OPTIONS, simulation.KEYS)
    if data:
        payments = pl.read_parquet(data / "handbook_transactions.parquet")
        start = datetime(2018, 10, 1) - REPLAYED
        yield Study("Handbook", payments, *handbook.weeks(payments), start, handbook.OPTIONS, handbook.KEYS)


def accuracy(study, registry):
    """Train on the raw columns with and without `--history`. The second model is left in the registry."""
    tables, truth = {"data": study.train, "test": study.test, **study.options}, study.test[study.options["target"]]
    plain = breakeven.train(**tables, ignore=study.keys, registry=None)
    model = breakeven.train(**tables, earlier=study.payments, history=study.keys, name="cards", registry=registry)
    print(*model.provenance.spec.derive, sep="\n", file=sys.stderr)
    figures = []
    for scored in (plain.score(study.test), model.score(study.test, earlier=study.payments)):
        ranking = (measure(truth, scored["probability"]) for measure in (roc_auc_score, average_precision_score))
        figures.append((*ranking, study.savings(study.test, scored["label"].to_numpy())))
    without, found = ("{:.3f}, {:.3f}, {:.1%}".format(*own) for own in figures)
    least = (0.88, 0.72) if study.name == "Handbook" else figures[0]
    return (
        f"{study.name}: AUC, average precision and savings. The first two reach {least[0]:.3f} and {least[1]:.3f}",
        f"{found} with {len(model.provenance.spec.derive)} chosen windows; {without} without",
        figures[1][0] >= least[0] and figures[1][1] >= least[1],
    )


def closed_loop(study, registry):
    """Replay eight weeks over HTTP. Only the frauds that were approved are ever reported, a week later."""
    model, log, options = breakeven.load(registry=registry), registry.parent / f"{study.name}.db", study.options
    at, target, start = pl.col(options["time"]), options["target"], study.replay_from
    before = study.payments.filter(at.is_between(start - timedelta(45), start, "left"))
    replayed = study.payments.filter(at.is_between(start, start + REPLAYED, "left"))
    breakeven.backfill(before, log=log, registry=registry)
    declined, chargebacks = [], {}
    with breakeven_server(registry, "--log", log) as server:
        for (day,), rows in replayed.group_by(at.dt.date(), maintain_order=True):
            if due := chargebacks.pop(day, None):
                Load(server, [as_json({"outcomes": due})], "/outcomes").replies(1)
            sent = rows.drop(target).with_columns(at.dt.to_string("iso")).iter_slices(ROWS_A_REQUEST)
            replies = Load(server, [as_json({"rows": part.to_dicts()}) for part in sent]).replies(None)
            declined += (labels := [own["label"] for reply in replies for own in reply["predictions"]])
            missed = rows.filter((pl.Series(labels) == 0) & (rows[target] == 1))
            chargebacks[day + DELAY] = missed.select(id=options["id"], label=target).to_dicts()
    served = study.savings(replayed, declined)
    informed = study.savings(replayed, model.score(replayed, earlier=before)["label"].to_numpy())
    return (
        f"{study.name}: savings in a closed loop of eight weeks are within 3 points of those with every outcome",
        f"{served:.1%} against {informed:.1%}, on {len(replayed):,} payments",
        served >= informed - 0.03,
    )


def worth(folder, data):
    for study in studies(data):
        yield accuracy(study, folder / study.name)
        yield closed_loop(study, folder / study.name)


def cpu_seconds(pid):
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def under_load(server, rows, numbers, connections):
    """Return the requests a second, and the server's CPU seconds for each. Every request is a new case."""
    sent = rows.sample(SECONDS * 8000, with_replacement=True).to_dicts()
    load = Load(server, one_row_each(row | {"id": f"new-{next(numbers)}"} for row in sent), "/predict?reasons=4")
    before = cpu_seconds(server.pid)
    rate = load.concurrently(SECONDS, connections).rate
    return rate, (cpu_seconds(server.pid) - before) / (rate * SECONDS)


def against(ours, other, numbers, connections):
    """Take turns with two pairs of a server and its rows. Return the ratio of their rates, and the figures as text."""
    sides = {name: partial(under_load, *side, numbers, connections) for name, side in enumerate((ours, other))}
    # The first round fills the caches.
    results = (np.median(own[1:], axis=0) for own in alternate(sides, 1 + ROUNDS).values())
    (rate, cpu), (other_rate, other_cpu) = results
    found = f"{rate / other_rate:.2f}: {rate:,.0f} against {other_rate:,.0f} a second"
    return rate / other_rate, f"{found}; {cpu * 1e6:,.0f} against {other_cpu * 1e6:,.0f} µs of the server's CPU"


def serving(folder):
    """Serve twelve windows, against the same trees on those values as fields; and a busy key against quiet ones."""
    payments, options = simulation.payments(300_000, days=60), simulation.OPTIONS | {"model": "boosting", "folds": 2}
    model = breakeven.train(payments, **options, derive=TWELVE_WINDOWS, name="cards", registry=folder / "windows")
    computed = compute_windows(model.windows, read_history(model.windows, payments))
    given = payments.hstack(pl.DataFrame(computed.values, list(model.windows.by_name), nan_to_null=True))
    given = given.filter(computed.times - model.fetched.feature_reach >= computed.start).drop(simulation.KEYS)
    breakeven.train(given, **options, keep=list(TWELVE_WINDOWS), name="cards", registry=folder / "fields")
    raw, fields, numbers = payments[-len(given) :].drop("at", "outcome"), given.drop("at", "outcome"), count()
    last_week = pl.Series(np.linspace(7 * simulation.DAY * 1000, 0, MILLION)).cast(pl.Duration("ms"))
    busy = payments.sample(MILLION, with_replacement=True, seed=0).with_columns(
        id=pl.format("busy-{}", pl.int_range(pl.len())),
        at=pl.col("at").max() - last_week,
        card=pl.format("other-{}", pl.int_range(pl.len()) % 50_000),
        device=pl.lit("busy"),
    )
    with ExitStack() as stack:
        with on_cores(CLIENT_CORE):
            postgres = stack.enter_context(running_postgres())
        logs = {
            "SQLite": (folder / "windows.db", folder / "fields.db"),
            "PostgreSQL": (postgres.new_database(), postgres.new_database()),
        }
        for database, (log, other_log) in logs.items():
            breakeven.backfill(payments, log=log, registry=folder / "windows")
            with (
                breakeven_server(folder / "windows", "--log", log) as server,
                breakeven_server(folder / "fields", "--log", other_log) as other,
            ):
                for connections in (CONNECTIONS, 1):
                    ratio, found = against((server, raw), (other, fields), numbers, connections)
                    what = f"{database}, {connections} connection{'s' * (connections > 1)}"
                    yield f"{what}: twelve windows keep 0.6 of the rate with their values sent", found, ratio >= 0.6
                breakeven.backfill(busy, log=log, registry=folder / "windows")
                to_busy = raw.with_columns(device=pl.lit("busy"))
                for connections in (CONNECTIONS, 1):
                    ratio, found = against((server, to_busy), (server, raw), numbers, connections)
                    what = f"{database}, {connections} connection{'s' * (connections > 1)}"
                    yield f"{what}: a key with a million cases keeps half the rate of quiet ones", found, ratio >= 0.5


def tables():
    payments = simulation.payments(MILLION, days=200)[:MILLION]
    quick = simulation.OPTIONS | {"model": "logistic", "folds": 2, "registry": None}
    windows = breakeven.train(simulation.payments(30_000, days=200), **quick, derive=TWELVE_WINDOWS).windows
    taken = []
    for _ in range(ROUNDS):
        before = time.process_time()
        compute_windows(windows, read_history(windows, payments))
        taken.append(time.process_time() - before)
    seconds = statistics.median(taken)
    yield f"Twelve windows for {len(payments):,} rows take under 5 CPU seconds", f"{seconds:.2f}", seconds < 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds handbook_transactions.parquet")
    parser.add_argument("--only", action="append", choices=("worth", "serving", "tables"), help="run this part")
    arguments = parser.parse_args()

    def checks(folder):
        parts = {"worth": worth(folder, arguments.data), "serving": serving(folder), "tables": tables()}
        for name in arguments.only or parts:
            yield from parts[name]

    run_checks(checks)


if __name__ == "__main__":
    main()
