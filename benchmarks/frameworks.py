"""HTTP on one worker, against model servers with adaptive batching off and on. breakeven imports their joblib file."""

import json
import subprocess
from contextlib import ExitStack
from functools import partial
from statistics import median

from harness.commands import BREAKEVEN
from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.model_servers import MLSERVER_MODEL, bentoml, mlserver
from harness.models import TRAINING_OPTIONS, built, check_answers
from harness.part import run_part
from harness.results import OURS, Comparison, Table, spreads, unzip
from harness.servers import breakeven_server
from harness.timing import alternate
from harness.workloads import TARGET

ROWS_CHECKED = 40
# Without batching these keep a Pipeline busy. More only make it answer in waves, which a short run would undercount.
FEW_CONNECTIONS = 4


def mlserver_load(server, rows):
    tensors = [{"name": "rows", "shape": [1], "datatype": "BYTES", "data": [json.dumps(row)]} for row in rows]
    load = Load(server, [as_json({"inputs": [tensor]}) for tensor in tensors], f"{MLSERVER_MODEL}/infer")
    return load, [reply["outputs"][0]["data"][0] for reply in load.replies(ROWS_CHECKED)]


def bentoml_load(server, rows):
    load = Load(server, one_row_each(rows))
    return load, [reply[0] for reply in load.replies(ROWS_CHECKED)]


SERVERS = {"MLServer": (mlserver, mlserver_load), "BentoML": (bentoml, bentoml_load)}
PEERS = {
    f"{name}, {form}{', batching' * bool(batch)}": (*SERVERS[name], form, batch)
    for name, form in (("MLServer", "pipeline"), ("MLServer", "onnx"), ("BentoML", "onnx"))
    for batch in (0, CONNECTIONS)
}
AGAINST = {"pipeline": "MLServer on the same joblib file", "onnx": "MLServer or BentoML on ONNX Runtime"}


def imported(workload, registry):
    """The very file that the peers load, with its own probabilities."""
    workload.sample(2000, seed=2).write_parquet(held_out := registry.with_suffix(".parquet"))
    command = [*BREAKEVEN, "import", built(workload) / "pipeline.joblib", "--trust-pickle", "--no-calibrate"]
    command += ["--held-out", held_out, "--registry", registry, *TRAINING_OPTIONS]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return registry


def serve(workload, plan):
    rows = workload.sample(1000).drop(TARGET).to_dicts()
    with ExitStack() as stack:
        server = stack.enter_context(breakeven_server(imported(workload, plan.folder / workload.name)))
        ours = Load(server, one_row_each(rows))
        turns = {OURS: ours.concurrently}
        for side, (start, load_of, form, batch) in PEERS.items():
            server = stack.enter_context(start(built(workload), plan.folder / side, form, batch))
            load, answers = load_of(server, rows)
            check_answers(side, answers, ours.probabilities(ROWS_CHECKED), float32=form == "onnx")
            turns[side] = partial(
                load.concurrently, connections=CONNECTIONS if batch or form == "onnx" else FEW_CONNECTIONS
            )
            if batch:
                # BentoML learns its batch size from the traffic.
                turns[side]()
        return unzip(alternate(turns, plan.rounds))


def measure(plan):
    work = f"One bare row to an imported Pipeline, {CONNECTIONS} connections"
    comparisons = {form: Comparison(work, against) for form, against in AGAINST.items()}
    rates, tails = Table("Rows a second."), Table("The p99 of a request, in milliseconds.")
    for workload in plan.pair:
        served, p99s = serve(workload, plan)
        for form, comparison in comparisons.items():
            comparison.record(
                workload.name, served[OURS], max((served[own] for own in PEERS if form in own), key=median)
            )
        rates.add(Workload=workload.name, **spreads(served))
        tails.add(Workload=workload.name, **spreads(p99s, 1e3))
    return comparisons.values(), [rates, tails]


if __name__ == "__main__":
    run_part(measure, __doc__)
