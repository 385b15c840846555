"""HTTP on one worker, against MLServer and BentoML with adaptive batching off and on. All get one joblib file."""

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
from harness.results import OURS, Table, Target, spreads, unzip
from harness.servers import breakeven_server
from harness.timing import alternate
from harness.workloads import TARGET

ROWS_CHECKED = 30
# Without batching these keep a peer busy. More only make it answer in waves, which a short run would undercount.
FEW_CONNECTIONS = 4


def mlserver_load(server, rows):
    tensors = [{"name": "rows", "shape": [1], "datatype": "BYTES", "data": [json.dumps(row)]} for row in rows]
    load = Load(server, [as_json({"inputs": [tensor]}) for tensor in tensors], f"{MLSERVER_MODEL}/infer")
    return load, [reply["outputs"][0]["data"][0] for reply in load.replies(ROWS_CHECKED)]


def bentoml_load(server, rows):
    load = Load(server, one_row_each(rows))
    return load, [reply[0] for reply in load.replies(ROWS_CHECKED)]


PEERS = {
    "MLServer": (mlserver, mlserver_load, 0),
    "MLServer, batching": (mlserver, mlserver_load, CONNECTIONS),
    "BentoML": (bentoml, bentoml_load, 0),
    "BentoML, batching": (bentoml, bentoml_load, CONNECTIONS),
}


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
        for side, (start, load_of, batch) in PEERS.items():
            server = stack.enter_context(start(built(workload), plan.folder / side, batch))
            load, answers = load_of(server, rows)
            check_answers(side, answers, ours.probabilities(ROWS_CHECKED))
            turns[side] = partial(load.concurrently, connections=batch or FEW_CONNECTIONS)
            if batch:
                # BentoML learns its batch size from the traffic.
                turns[side]()
        return unzip(alternate(turns, plan.rounds))


def measure(plan):
    target = Target("HTTP, one row a request", "the best of MLServer and BentoML, batching off and on", 50)
    same_file = Target("An imported Pipeline, one row a request", "MLServer on the same file, batching off and on", 10)
    connections = f"{CONNECTIONS} connections, or {FEW_CONNECTIONS} for a peer without batching"
    rates = Table(f"Model servers, one row a request, on {connections}: rows a second.")
    tails = Table("Model servers: p99 in milliseconds.")
    for workload in plan.pair:
        served, p99s = serve(workload, plan)
        target.record(workload.name, served[OURS], max((served[side] for side in PEERS), key=median))
        best = max((served[side] for side in PEERS if side.startswith("MLServer")), key=median)
        same_file.record(workload.name, served[OURS], best)
        rates.add(Workload=workload.name, **spreads(served))
        tails.add(Workload=workload.name, **spreads(p99s, 1e3))
    return [target, same_file], [rates, tails]


if __name__ == "__main__":
    run_part(measure, __doc__)
