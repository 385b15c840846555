"""Start to ready and memory against MLServer, and what the light commands import."""

import subprocess
import sys
from functools import partial

from harness.commands import BREAKEVEN, family, megabytes, run
from harness.model_servers import mlserver
from harness.models import built, published, twin
from harness.part import run_part
from harness.results import OURS, Table, Target, spread, spreads, unzip
from harness.servers import breakeven_server
from harness.timing import alternate

MLSERVER = "MLServer"
HEAVY = {"fastapi", "matplotlib", "numba", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn", "sqlalchemy"}


def start(server):
    with server() as started:
        return started.seconds_to_ready, megabytes(family(started.pid))


def heavy_imports(arguments):
    command = [sys.executable, "-X", "importtime", *BREAKEVEN[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return sorted(HEAVY & {line.rpartition("|")[2].strip().partition(".")[0] for line in lines})


def light_commands(registry, rounds):
    target = Target("`breakeven --help`, `list`, `show`", "", also="no heavy import")
    table = Table("The light commands.")
    for name, *options in (["--help"], ["list", "--registry", registry], ["show", "--registry", registry]):
        heavy = ", ".join(heavy_imports([name, *options]))
        if heavy:
            target.faults.append(f"`{name}` imports {heavy}")
        taken = [run(*BREAKEVEN, name, *options).seconds for _ in range(rounds)]
        table.add(Command=f"`{name}`", Seconds=spread(taken), **{"Heavy imports": heavy or "none"})
    return target, table


def measure(plan):
    ready, memory = (Target(work, MLSERVER, 0.5, at_most=True) for work in ("Start to ready", "Memory per worker"))
    times = Table("Start to ready on one core, with kernels already compiled: seconds.")
    sizes = Table("Resident memory when ready: megabytes.")
    largest = max(plan.workloads, key=lambda workload: workload.trees)
    for workload in dict.fromkeys([plan.workloads[0], largest]):
        registry = published(twin(workload), plan.folder / workload.name)
        sides = {
            OURS: partial(start, partial(breakeven_server, registry)),
            MLSERVER: partial(start, partial(mlserver, built(workload), plan.folder / MLSERVER)),
        }
        if not ready.ratios:
            alternate(sides, 1)
        taken, resident = unzip(alternate(sides, plan.rounds))
        for target, table, results in ((ready, times, taken), (memory, sizes, resident)):
            target.record(workload.name, results[OURS], results[MLSERVER])
            table.add(Workload=workload.name, **spreads(results))
    light, commands = light_commands(registry, plan.rounds)
    return [ready, memory, light], [times, sizes, commands]


if __name__ == "__main__":
    run_part(measure, __doc__)
