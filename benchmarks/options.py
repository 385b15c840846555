"""What keys, counters, the log, reasons, per-row costs, a second worker and large batches do to one-row requests."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.models import built, check_answers, published, twin
from harness.part import run_part
from harness.results import Table, Target, figure, ratio, spread, spreads, unzip
from harness.servers import breakeven_server, uvicorn_server
from harness.timing import CORES, alternate
from harness.workloads import TARGET

DEFAULT, BARE, KEYS, LOG, ONNX = "Defaults", "No counters", "Keys", "SQLite log", '"tuned ONNX"'
KEY = "k" * 64


def with_row_costs(model):
    priced = (replace(scores, columns={"amount": np.full(len(scores), 100.0)}) for scores in model.evidence)
    return replace(model, evidence=model.evidence._make(priced)).with_policy(cost_fn="0.01*amount")


def start(workload, rows, folder, stack):
    """A one-row Load for each setting."""
    model, bodies = twin(workload), one_row_each(rows)
    registry = published(model, folder / "models")

    def served(*options, registry=registry, **more):
        return stack.enter_context(breakeven_server(registry, *options, **more))

    # First, so that its second worker is up before anything is timed.
    two = served("--workers", 2, cores=CORES)
    default = served()
    priced = one_row_each([row | {"amount": 10.0 + at} for at, row in enumerate(rows)])
    return {
        DEFAULT: Load(default, bodies),
        BARE: Load(served(program=[sys.executable, "-m", "harness.uncounted"]), bodies),
        KEYS: Load(served(env={"BREAKEVEN_API_KEYS": KEY}), bodies, headers={"Authorization": f"Bearer {KEY}"}),
        LOG: Load(served("--log", folder / "decisions.db"), bodies),
        ONNX: Load(stack.enter_context(uvicorn_server("tuned_onnx", built(workload))), bodies),
        "Four reasons": Load(default, bodies, "/predict?reasons=4"),
        "Per-row costs": Load(served(registry=published(with_row_costs(model), folder / "priced")), priced),
        f"Two workers, on the {len(CORES)} cores that wrk shares": Load(two, bodies),
    }


def beside_batches(load, rows, rounds):
    sides = {"Alone": partial(load.concurrently, connections=1)}
    for size in (1000, 10_000):
        batches = replace(load, bodies=[as_json({"rows": rows[:size]})])
        sides[f"Beside {size:,} rows a request"] = partial(load.beside, batches)
    return unzip(alternate(sides, rounds))[1]


def measure(plan):
    logged = Target("HTTP, one row a request, SQLite log on", f"{ONNX}, which logs nothing", 1)
    keyed = Target("HTTP, one row a request, keys and counters on", "both off", 0.9)
    settings = Table(f"Settings, one row a request, on {CONNECTIONS} connections.")
    stalls = Table("One-row p99 on one connection, while another sends batches to the same worker: milliseconds.")
    for workload in plan.pair:
        rows = workload.sample(10_000).drop(TARGET).to_dicts()
        with ExitStack() as stack:
            loads = start(workload, rows[:1000], plan.folder / workload.name, stack)
            expected = loads[DEFAULT].probabilities(100)
            for side, load in loads.items():
                check_answers(side, load.probabilities(100), expected, float32=side == ONNX)
            rates, p99s = unzip(alternate({side: load.concurrently for side, load in loads.items()}, plan.rounds))
            if workload == plan.pair[0]:
                stalls.add(Workload=workload.name, **spreads(beside_batches(loads[DEFAULT], rows, plan.rounds), 1e3))
        logged.record(workload.name, rates[LOG], rates[ONNX])
        keyed.record(workload.name, rates[KEYS], rates[BARE])
        for side in loads:
            share = f"{figure(ratio(rates[side], rates[DEFAULT]))}x"
            cells = {"Rows a second": spread(rates[side]), "Of the default": share, "p99, ms": spread(p99s[side], 1e3)}
            settings.add(Workload=workload.name, Setting=side, **cells)
    return [logged, keyed], [settings, stalls]


if __name__ == "__main__":
    run_part(measure, __doc__)
