"""The real credit and fraud tables, and a peer's results on the very rows that a model was trained and tested on."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import breakeven
from harness.environments import BENCHMARKS, python

ONE_CORE = dict.fromkeys(("LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")


class RealTable(NamedTuple):
    """No side may use the `ignored` columns, and every side is told that the numbers in `codes` are categories."""

    target: str
    positive: str | int = 1
    ignored: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()


_COSTS = ("credit_line", "cost_fp", "cost_fn")

# From the smallest to the largest. taddy_credit.csv is left out, as it holds the loans of german_credit.csv again.
TABLES = {
    "saheart": RealTable("chd"),
    "german_credit": RealTable("creditability", "bad"),
    "spambase": RealTable("spam", "spam"),
    "card_fraud_sample": RealTable("Class"),
    "hmeq": RealTable("BAD"),
    "lending_club": RealTable("Class", "bad"),
    "fraud_oracle": RealTable("FraudFound_P", ignored=("PolicyNumber",)),
    "vub_credit_scoring": RealTable(
        "Default_45",
        ignored=("ID", "Days_late", "Test_set1", "Test_set2", "Test_set3"),
        codes=(*(f"V{n}" for n in range(1, 9)), "Business_channel"),
    ),
    "pakdd2009_costs": RealTable(
        "TARGET_LABEL_BAD=1", ignored=_COSTS, codes=("ID_SHOP", "AREA_CODE_RESIDENCIAL_PHONE", "PROFESSION_CODE")
    ),
    "give_me_some_credit_costs": RealTable("SeriousDlqin2yrs", ignored=("id", *_COSTS)),
}


class Split(NamedTuple):
    """A model, the CPU time that it took, and its own rows. The target in them is 1 or 0."""

    model: breakeven.Model
    seconds: float
    train: pd.DataFrame
    test: pd.DataFrame

    def peer_results(self, environment, peer, **task):
        """Run `peers/PEER.py` on the model's features."""
        schema, target = self.model.schema, self.model.provenance.spec.target
        categories = [feature.name for feature in schema.features if feature.kind == "category"]
        with tempfile.TemporaryDirectory() as folder:
            for part in ("train", "test"):
                getattr(self, part)[[*schema.names, target]].to_csv(Path(folder, f"{part}.csv"), index=False)
            Path(folder, "task.json").write_text(json.dumps({"target": target, "categories": categories, **task}))
            subprocess.run([python(environment), "-m", f"peers.{peer}", folder], cwd=BENCHMARKS, check=True)
            return json.loads(Path(folder, "results.json").read_text())


def trained(folder, name, seed, **options):
    target, positive, ignored, codes = TABLES[name]
    frame = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, na_values=[""])
    frame[target] = (frame[target] == positive).astype(int)
    options = {"target": target, "positive": 1, "ignore": ignored, "cost_fp": 1, "cost_fn": 4, **options}
    start = time.process_time()
    model = breakeven.train(
        frame, seed=seed, reading=breakeven.ReadOptions(categorical=codes), registry=None, **options
    )
    seconds, evidence = time.process_time() - start, model.evidence
    train, test = frame.iloc[np.sort(evidence.out_of_fold.positions)], frame.iloc[evidence.test.positions]
    return Split(model, seconds, train, test)


def run_splits(run_split, seeds, description):
    """Read the command line, and give each table's results from `run_split(folder, name, seed)`, by seed.

    `seeds` names the tables, each with its number of splits.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, help="splits of every table")
    parser.add_argument("--only", action="append", choices=seeds)
    parser.add_argument("--jobs", type=int, default=1, help="splits at a time, each on one core")
    arguments = parser.parse_args()
    os.environ.update(ONE_CORE)
    # Each worker trains once untimed, to load the libraries and the kernels.
    warm_up = {"initializer": trained, "initargs": (arguments.data, "saheart", 0)}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), **warm_up) as pool:
        counts = {name: arguments.seeds or seeds[name] for name in arguments.only or seeds}
        pending = {
            name: [pool.submit(run_split, arguments.data, name, seed) for seed in range(count)]
            for name, count in counts.items()
        }
        results = {}
        for name, splits in pending.items():
            results[name] = [split.result() for split in splits]
            print(f"Done: {name}", file=sys.stderr)
    return results


def with_error(values, digits=1):
    """The mean, and its standard error if there are two values or more."""
    error = f" ± {np.std(values, ddof=1) / np.sqrt(len(values)):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):z.{digits}f}{error}"


def side_by_side(values, digits):
    return " / ".join(f"{value:z.{digits}f}" for value in values)
