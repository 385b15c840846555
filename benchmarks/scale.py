"""Time and memory at ten times the usual rows, columns and trees, from one run of each command."""

from dataclasses import replace

from harness.commands import BREAKEVEN, family, megabytes, run
from harness.load import Load, one_row_each
from harness.models import TRAINING_OPTIONS, published, twin
from harness.part import run_part
from harness.results import Table, figure
from harness.servers import breakeven_server
from harness.workloads import NARROW_NUMBERS as USUAL
from harness.workloads import TARGET

TRAINED, SCORED = 2000, 100_000
CASES = {
    "Usual": (USUAL, 1),
    "10x rows": (USUAL, 10),
    "10x columns": (replace(USUAL, name="columns", numbers=10 * USUAL.numbers, categories=10 * USUAL.categories), 1),
    "10x trees": (replace(USUAL, name="trees", trees=10 * USUAL.trees), 1),
}


def used(seconds, peak):
    return f"{figure(seconds)} s, {figure(peak)} MB"


def measure(plan):
    usual = f"{USUAL.numbers + USUAL.categories} columns, {USUAL.trees} trees"
    table = Table(f"Scale. Usual is {usual}, {TRAINED:,} rows to train on and {SCORED:,} to score.")
    source, output = plan.folder / "table.csv", plan.folder / "scored.csv"
    for case, (workload, times) in CASES.items():
        registry, frame = published(twin(workload), plan.folder / case), workload.sample(times * SCORED)
        frame.write_csv(source)
        cells = {"`score`": used(*run(*BREAKEVEN, "score", source, "--output", output, "--registry", registry))}
        # `train` chooses its own number of trees.
        if workload.trees == USUAL.trees:
            frame.head(times * TRAINED).write_csv(source)
            command = ["train", source, "--registry", plan.folder / "trained", *TRAINING_OPTIONS]
            cells["`train`"] = used(*run(*BREAKEVEN, *command))
        if times == 1:
            with breakeven_server(registry) as server:
                cells["`serve`, to ready"] = used(server.seconds_to_ready, megabytes(family(server.pid)))
                load = Load(server, one_row_each(frame.head(1000).drop(TARGET).to_dicts()))
                cells["One-row requests a second"] = figure(load.concurrently().rate)
        table.add(Case=case, **cells)
    return [], [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
