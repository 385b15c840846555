"""Start to ready and memory against MLServer."""

from functools import partial

from harness.commands import family, megabytes
from harness.model_servers import mlserver
from harness.models import built, published, twin
from harness.part import run_part
from harness.results import OURS, Comparison, Table, spreads, unzip
from harness.servers import breakeven_server
from harness.timing import alternate

MLSERVER = "MLServer"


def start(server):
    with server() as started:
        return started.seconds_to_ready, megabytes(family(started.pid))


def measure(plan):
    ready = Comparison("Start to ready", MLSERVER, "s", lower_is_better=True)
    memory = Comparison("Memory of a worker", MLSERVER, "MB", lower_is_better=True)
    times = Table("Start to ready on one core, with kernels already compiled: seconds.")
    sizes = Table("Resident memory when ready: megabytes.")
    largest = max(plan.workloads, key=lambda workload: workload.trees)
    for workload in dict.fromkeys([plan.workloads[0], largest]):
        registry = published(twin(workload), plan.folder / workload.name)
        sides = {
            OURS: partial(start, partial(breakeven_server, registry)),
            MLSERVER: partial(start, partial(mlserver, built(workload), plan.folder / MLSERVER, "onnx")),
        }
        if not ready.ours:
            alternate(sides, 1)
        taken, resident = unzip(alternate(sides, plan.rounds))
        for comparison, table, results in ((ready, times, taken), (memory, sizes, resident)):
            comparison.record(workload.name, results[OURS], results[MLSERVER])
            table.add(Workload=workload.name, **spreads(results))
    return [ready, memory], [times, sizes]


if __name__ == "__main__":
    run_part(measure, __doc__)
