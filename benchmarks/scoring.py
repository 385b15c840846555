"""`breakeven score` from CSV to CSV, against pandas and the Pipeline. Both are whole commands, on every core."""

import sys
from functools import partial

import polars as pl

from harness.commands import BREAKEVEN, run
from harness.models import built, check_answers, published, twin
from harness.part import run_part
from harness.results import OURS, Comparison, Table, figure, spreads, unzip
from harness.timing import alternate
from harness.workloads import TARGET

ROWS = 1_000_000
PANDAS = "pandas and the Pipeline"


def measure(plan):
    speed = Comparison(f"`score`, {ROWS:,} rows, CSV to CSV", PANDAS, "s", lower_is_better=True)
    memory = Comparison("Its peak memory", PANDAS, "MB", lower_is_better=True)
    times, sizes = Table(f"`score` on {ROWS:,} rows: seconds."), Table(f"`score` on {ROWS:,} rows: peak megabytes.")
    source, ours, theirs = (plan.folder / f"{name}.csv" for name in ("source", "ours", "theirs"))
    for workload in plan.pair:
        registry, frame = published(twin(workload), plan.folder / workload.name), workload.sample(ROWS).drop(TARGET)
        score = partial(run, *BREAKEVEN, "score", source, "--output", ours, "--registry", registry)
        pipeline = built(workload) / "pipeline.joblib"
        pandas = partial(run, sys.executable, "-m", "peers.pandas_score", pipeline, source, theirs)
        frame.head(10_000).write_csv(source)
        alternate({OURS: score, PANDAS: pandas}, 1)
        check_answers(PANDAS, *(pl.read_csv(path, columns=["probability"]).to_numpy() for path in (theirs, ours)))
        frame.write_csv(source)
        taken, peaks = unzip(alternate({OURS: score, PANDAS: pandas}, min(plan.rounds, 2)))
        pl.concat([frame] * 3).write_csv(source)
        longer = score().peak_megabytes
        speed.record(workload.name, taken[OURS], taken[PANDAS])
        memory.record(workload.name, peaks[OURS], peaks[PANDAS])
        times.add(Workload=workload.name, **spreads(taken))
        sizes.add(Workload=workload.name, **spreads(peaks), **{f"{OURS}, three times the rows": figure(longer)})
    return [speed, memory], [times, sizes]


if __name__ == "__main__":
    run_part(measure, __doc__)
