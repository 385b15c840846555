"""Trees in process on one core, against ONNX Runtime, lleaves and TL2cgen."""

import json
from functools import partial
from statistics import median
from subprocess import PIPE, Popen

import numpy as np
import treelite

from harness.environments import BENCHMARKS, python
from harness.models import built, check_answers, pipeline, with_trees
from harness.part import run_part
from harness.results import OURS, Table, Target, spreads, unzip
from harness.timing import alternate, batches, latency, one_core
from harness.workloads import TARGET

MANY = 100_000
ONNX, COMPILERS = "ONNX Runtime", ("lleaves", "TL2cgen")


def compare(workload, plan):
    """By rows a call: each side's medians, and each side's p99s."""
    folder, frame = built(workload, "compiled"), workload.sample(MANY).drop(TARGET)
    model = with_trees(workload, treelite.frontend.load_lightgbm_model(folder / "lightgbm.txt"))
    matrix = model.encode(frame).matrix
    np.save(rows := plan.folder / "rows.npy", np.ascontiguousarray(pipeline(workload)[0].transform(frame.to_pandas())))

    def score(rows):
        return model.predictor.calibration.probabilities(model.predictor.scorer.margins(rows))

    def ask(library, size):
        print(json.dumps([library, size]), file=peers.stdin, flush=True)
        return json.loads(peers.stdout.readline())

    command, results = [python("peers"), "-m", "peers.libraries", folder, rows], {}
    with one_core(), Popen(command, cwd=BENCHMARKS, stdin=PIPE, stdout=PIPE, text=True) as peers:
        answers = json.loads(peers.stdout.readline())
        for size in (1, MANY):
            inputs = batches(matrix, size)
            ours = np.concatenate([score(rows) for rows in inputs])[: len(answers[ONNX]), 0]
            for library, theirs in answers.items():
                check_answers(library, theirs[: len(ours)], ours, float32=library == ONNX)
            sides = {OURS: partial(latency, score, inputs), **{name: partial(ask, name, size) for name in answers}}
            results[size] = unzip(alternate(sides, plan.rounds))
    return results


def measure(plan):
    one = Target("Trees in process, one row", ONNX, 2)
    many = Target(f"Trees in process, {MANY:,} rows", ONNX, 8)
    compiled = Target(many.work, "the faster of lleaves and TL2cgen", 2)
    medians = Table("Trees in process, one row a call: median microseconds.")
    tails = Table("Trees in process, one row a call: p99 in microseconds.")
    bulk = Table(f"Trees in process, {MANY:,} rows a call, binning included: microseconds a row.")
    for workload in plan.workloads:
        results = compare(workload, plan)
        (single, p99s), (batch, _) = results[1], results[MANY]
        one.record(workload.name, single[ONNX], single[OURS])
        many.record(workload.name, batch[ONNX], batch[OURS])
        compiled.record(workload.name, min((batch[name] for name in COMPILERS), key=median), batch[OURS])
        medians.add(Workload=workload.name, **spreads(single, 1e6))
        tails.add(Workload=workload.name, **spreads(p99s, 1e6))
        bulk.add(Workload=workload.name, **spreads(batch, 1e6 / MANY))
    return [one, many, compiled], [medians, tails, bulk]


if __name__ == "__main__":
    run_part(measure, __doc__)
