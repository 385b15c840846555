"""In process on one core: `Model.predict`, the trees and their reasons, against the quickest libraries for each."""

import json
import os
from functools import partial
from statistics import median
from subprocess import PIPE, Popen

import numpy as np

from harness.environments import BENCHMARKS, python
from harness.models import built, check_answers, lightgbm_twin, pipeline
from harness.part import run_part
from harness.results import OURS, Comparison, Table, spreads
from harness.timing import alternate, batches, latency, one_core
from harness.workloads import TARGET

MANY, SOME = 100_000, 1000
SCORERS = ("ONNX Runtime", "lleaves", "TL2cgen")
FASTEST = "the fastest of ONNX Runtime, lleaves and TL2cgen"


def check(answers, model, matrix, names):
    matrix = matrix[: len(answers["encoded"])]
    ours = model.predictor.probabilities(matrix)[:, 0]
    for library in SCORERS:
        check_answers(library, np.ravel(answers[library]), ours, float32=library == "ONNX Runtime")
    check_answers("ONNX Runtime", [own["probability"] for own in answers["encoded"]], ours, float32=True)
    terms = model.predictor.explainer.terms(matrix)[:, list(map(model.schema.names.index, names)), 0]
    check_answers("pred_contrib", np.array(answers["pred_contrib"])[:, :-1], terms)


def compare(workload, plan):
    """For each kind of work and what it is set against, each side's microseconds a row in each round."""
    folder, frame = built(workload, "booster", "compiled"), workload.sample(MANY).drop(TARGET)
    model, encoder, rows = lightgbm_twin(workload), pipeline(workload)[0], frame.head(SOME).to_dicts()
    matrix, score, explain = model.encode(frame).matrix, model.predictor.probabilities, model.predictor.explainer.terms
    np.save(plan.folder / "matrix.npy", np.ascontiguousarray(encoder.transform(frame.to_pandas())))
    (plan.folder / "rows.json").write_text(json.dumps(rows))
    works = {
        ("`Model.predict` of one dict", "ONNX Runtime with its encoding"): (model.predict, rows, 1, ["encoded"]),
        ("The trees alone, one row", FASTEST): (score, matrix, 1, SCORERS),
        (f"The trees alone, {MANY:,} rows", FASTEST): (score, matrix, MANY, SCORERS),
        ("Contributions, one row", "LightGBM's `pred_contrib`"): (explain, matrix, 1, ["pred_contrib"]),
        (f"Contributions, {SOME:,} rows", "LightGBM's `pred_contrib`"): (explain, matrix, SOME, ["pred_contrib"]),
    }

    def ask(library, size):
        print(json.dumps([library, size]), file=peers.stdin, flush=True)
        return json.loads(peers.stdout.readline())

    command = [python("peers"), "-m", "peers.libraries", plan.folder / "matrix.npy", plan.folder / "rows.json"]
    env = os.environ | {"PEER_FOLDER": str(folder)}
    with one_core(), Popen(command, cwd=BENCHMARKS, env=env, stdin=PIPE, stdout=PIPE, text=True) as peers:
        check(json.loads(peers.stdout.readline()), model, matrix, encoder.get_feature_names_out())
        for work, (call, inputs, size, libraries) in works.items():
            sides = {OURS: partial(latency, call, batches(inputs, size))}
            sides |= {name: partial(ask, name, size) for name in libraries}
            yield work, {side: np.multiply(own, 1e6 / size) for side, own in alternate(sides, plan.rounds).items()}


def measure(plan):
    comparisons, table = {}, Table("Median microseconds a row.")
    for workload in plan.workloads:
        for work, taken in compare(workload, plan):
            table.add(Workload=workload.name, Work=work[0], **spreads(taken))
            comparison = comparisons.setdefault(work, Comparison(*work, "µs a row", lower_is_better=True))
            comparison.record(workload.name, taken.pop(OURS), min(taken.values(), key=median))
    return comparisons.values(), [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
