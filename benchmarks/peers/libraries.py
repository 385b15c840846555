"""Libraries in process: PEER_FOLDER=FOLDER python -m peers.libraries MATRIX.npy ROWS.json.

Prints each one's answers, then times one round for each line `[library, rows a call]` that it reads.
"""

import json
import sys
from functools import partial
from pathlib import Path

import lightgbm
import lleaves
import numpy as np
import tl2cgen

from harness.timing import batches, latency
from peers.rows import matrix_of
from peers.runtime import onnx_scorer
from peers.served import FOLDER, predictions

ROWS_CHECKED = 200


def libraries(matrix, rows):
    """Each library's scorer, its rows, and what puts them in the form that it wants, which is not timed."""
    leaves = lleaves.Model(str(FOLDER / "lightgbm.txt"))
    leaves.compile(cache=str(FOLDER / "lleaves.o"))
    onnx, booster = onnx_scorer(FOLDER / "lightgbm.onnx"), lightgbm.Booster(model_file=FOLDER / "lightgbm.txt")
    return {
        "ONNX Runtime": (onnx, matrix, np.float32),
        "lleaves": (partial(leaves.predict, n_jobs=1), matrix, np.ascontiguousarray),
        "TL2cgen": (tl2cgen.Predictor(FOLDER / "tl2cgen.so", nthread=1).predict, matrix, tl2cgen.DMatrix),
        "pred_contrib": (partial(booster.predict, pred_contrib=True, num_threads=1), matrix, np.ascontiguousarray),
        "encoded": (lambda some: predictions(onnx(matrix_of([row.copy() for row in some]))), rows, list),
    }


if __name__ == "__main__":
    sides = libraries(np.load(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text()))
    answers = {name: score(form(rows[:ROWS_CHECKED])) for name, (score, rows, form) in sides.items()}
    print(json.dumps(answers, default=np.ndarray.tolist), flush=True)
    for name, size in map(json.loads, sys.stdin):
        score, rows, form = sides[name]
        print(json.dumps(latency(score, list(map(form, batches(rows, size))))), flush=True)
