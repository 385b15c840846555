"""What a peer that trains is given: the folder on its command line, which holds train.csv, test.csv and task.json."""

import json
import sys
import time
import warnings
from pathlib import Path

import pandas as pd


def run(*setups):
    """Each of `setups` fits on `(features, actual, task)`, and returns what gives its results on the test features."""
    folder, results = Path(sys.argv[1]), {}
    task = json.loads((folder / "task.json").read_text())
    reading = {"dtype": dict.fromkeys(task["categories"], object), "keep_default_na": False, "na_values": [""]}
    train, test = (pd.read_csv(folder / f"{part}.csv", **reading) for part in ("train", "test"))
    actual, _ = train.pop(task["target"]), test.pop(task["target"])
    with warnings.catch_warnings(action="ignore"):
        for setup in setups:
            start = time.process_time()
            results_on = setup(train, actual, task)
            results[setup.__name__] = {"seconds": time.process_time() - start, **results_on(test)}
    (folder / "results.json").write_text(json.dumps(results))
