"""Tree libraries in process: python -m peers.libraries FOLDER MATRIX.npy.

Prints each one's answers, then times one round for each line `[library, rows a call]` that it reads.
"""

import json
import sys
from functools import partial
from pathlib import Path

import lleaves
import numpy as np
import tl2cgen

from harness.timing import batches, latency
from peers.runtime import onnx_scorer

ROWS_CHECKED = 5000


def libraries(folder):
    """Each library's scorer, and what puts rows in the form that it wants, which is not timed."""
    leaves = lleaves.Model(str(folder / "lightgbm.txt"))
    leaves.compile(cache=str(folder / "lleaves.o"))
    return {
        "ONNX Runtime": (onnx_scorer(folder / "lightgbm.onnx"), np.float32),
        "lleaves": (partial(leaves.predict, n_jobs=1), np.ascontiguousarray),
        "TL2cgen": (tl2cgen.Predictor(folder / "tl2cgen.so", nthread=1).predict, tl2cgen.DMatrix),
    }


if __name__ == "__main__":
    sides, matrix = libraries(Path(sys.argv[1])), np.load(sys.argv[2])
    answers = {name: score(form(matrix[:ROWS_CHECKED])).ravel().tolist() for name, (score, form) in sides.items()}
    print(json.dumps(answers), flush=True)
    for name, size in map(json.loads, sys.stdin):
        score, form = sides[name]
        print(json.dumps(latency(score, list(map(form, batches(matrix, size))))), flush=True)
