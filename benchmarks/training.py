"""The default `train` on a million rows with rare positives, against one LightGBM fit and against `--exhaustive`.

`--exhaustive` takes several minutes a table, so `--quick` leaves it out.
"""

import resource
import time
from dataclasses import replace
from typing import NamedTuple

import lightgbm
import polars as pl

import breakeven
from harness.commands import BREAKEVEN, run
from harness.models import TRAINING_OPTIONS
from harness.part import run_part
from harness.results import Comparison, Table, figure
from harness.workloads import NARROW_CATEGORIES, NARROW_NUMBERS, TARGET

ROWS = 1_000_000
# About one row in a hundred is positive.
TABLES = [
    replace(NARROW_NUMBERS, name="22_columns", numbers=18, categories=4, log_odds=-6.4),
    replace(NARROW_CATEGORIES, name="10_columns", log_odds=-6.4),
]


class Trained(NamedTuple):
    cpu_seconds: float
    seconds: float
    peak_megabytes: float
    log_loss: float


def children_cpu_seconds():
    """Of those that have ended, and of their own children."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(source, *options):
    """The whole command, from its imports to the registry, with any worker processes."""
    registry, before = source.parent / "".join((source.stem, *options)), children_cpu_seconds()
    usage = run(*BREAKEVEN, "train", source, "--registry", registry, *TRAINING_OPTIONS, *options)
    return Trained(children_cpu_seconds() - before, *usage, breakeven.load(registry=registry).metrics()["log_loss"])


def lightgbm_cpu_seconds(frame):
    """The fit alone, on every row. One thread takes the least CPU time."""
    features = frame.drop(TARGET)
    categories = [at for at, kind in enumerate(features.dtypes) if kind == pl.String]
    matrix = features.with_columns(pl.col(pl.String).rank("dense")).to_numpy()
    model = lightgbm.LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1)
    start = time.process_time()
    model.fit(matrix, frame[TARGET].to_numpy(), categorical_feature=categories)
    return time.process_time() - start


def measure(plan):
    work, quick = f"`train`, {ROWS:,} rows with rare positives", plan.rounds == 1
    speed = Comparison(work, "one LightGBM fit of 300 trees", unit="CPU s", lower_is_better=True)
    table = Table(f"{work}, from a Parquet file. Memory is the peak of all its processes together.")
    # The first run compiles the kernels.
    NARROW_NUMBERS.sample(1000).write_parquet(plan.folder / "warm.parquet")
    train(plan.folder / "warm.parquet")
    for workload in TABLES[: 1 if quick else None]:
        frame, source = workload.sample(ROWS), plan.folder / f"{workload.name}.parquet"
        frame.write_parquet(source)
        peer, default = lightgbm_cpu_seconds(frame), train(source)
        speed.record(workload.name, [default.cpu_seconds], [peer])
        runs = {"Default": default}
        if not quick:
            runs["`--exhaustive`"] = train(source, "--exhaustive")
        table.add(Table=workload.name, Run="LightGBM", **{"CPU seconds": figure(peer)})
        for name, own in runs.items():
            cells = dict(zip(("CPU seconds", "Seconds", "MB"), map(figure, own[:3]), strict=True))
            table.add(Table=workload.name, Run=name, **cells, **{"Log loss": f"{own.log_loss:.6f}"})
    return [speed], [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
