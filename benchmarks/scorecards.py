"""The scorecard beside optbinning's, on real credit data: test log loss, bins and CPU time.

python benchmarks/scorecards.py --data DIR [--seeds 3] [--only NAME]...
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import breakeven
from breakeven.training.families.special_codes import codes_among
from harness.environments import BENCHMARKS, python
from harness.results import OURS, markdown
from savings import SETS, with_error

CREDIT = (
    "german_credit",
    "hmeq",
    "lending_club",
    "vub_credit_scoring",
    "pakdd2009_costs",
    "give_me_some_credit_costs",
)
# Codes that are written as numbers, which both sides are told are categories.
CODES = {
    "vub_credit_scoring": [*(f"V{n}" for n in range(1, 9)), "Business_channel"],
    "pakdd2009_costs": ["ID_SHOP", "AREA_CODE_RESIDENCIAL_PHONE", "PROFESSION_CODE"],
}
PEERS = ("careful", "fine", "defaults")
ONE_CORE = {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def peer_results(frame, target, model):
    """On the same rows and features, with the special codes that breakeven found."""
    test = model.evidence.test.positions
    parts = {"train": frame.iloc[np.sort(model.evidence.out_of_fold.positions)], "test": frame.iloc[test]}
    categories = [feature.name for feature in model.schema.features if feature.kind == "category"]
    numbers = [name for name in model.schema.names if name not in categories]
    codes = {name: codes_among(parts["train"][name].to_numpy(float)).tolist() for name in numbers}
    task = {"target": target, "categories": categories, "codes": {name: own for name, own in codes.items() if own}}
    with tempfile.TemporaryDirectory() as name:
        for part, rows in parts.items():
            rows[[*model.schema.names, target]].to_csv(Path(name, f"{part}.csv"), index=False)
        Path(name, "task.json").write_text(json.dumps(task))
        subprocess.run([python("optbinning"), "-m", "peers.in_optbinning", name], cwd=BENCHMARKS, check=True)
        return json.loads(Path(name, "results.json").read_text())


def run_split(folder, name, seed):
    """Each side's test log loss, its bins that hold a training row, and its CPU seconds."""
    target, positive, ignore = SETS[name]
    frame = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, na_values=[""])
    frame[target] = (frame[target] == positive).astype(int)
    options = {"target": target, "positive": 1, "ignore": ignore, "cost_fp": 1, "cost_fn": 4, "registry": None}
    reading, start = breakeven.ReadOptions(categorical=CODES.get(name, ())), time.process_time()
    model = breakeven.train(frame, model="scorecard", seed=seed, reading=reading, **options)
    ours = {
        "seconds": time.process_time() - start,
        "bins": sum(own.count > 0 for each in model.provenance.fit["card"].characteristics for own in each.bins),
        "probabilities": model.evidence.test.probabilities[:, 0],
    }
    results = {OURS: ours, **peer_results(frame, target, model)}
    actual = model.evidence.test.classes
    return [[log_loss(actual, own["probabilities"]), own["bins"], own["seconds"]] for own in results.values()]


def report(results):
    """`results` holds, for each table, seeds by sides by measures."""
    gains = {name: 100 * (1 - own[:, :1, 0] / own[:, 1:, 0]) for name, own in results.items()}
    rows = []
    for name, own in results.items():
        means = own.mean(axis=0).T
        loss, bins, seconds = (" / ".join(f"{x:.{n}f}" for x in xs) for xs, n in zip(means, (4, 0, 1), strict=True))
        rows.append([name, loss, *map(with_error, gains[name].T), bins, seconds])
    print(f"A cell of several figures is {OURS}, then optbinning: {' / '.join(PEERS)}.\n")
    print(
        markdown(["Data", "Test log loss", *(f"% below {peer}" for peer in PEERS), "Bins", "CPU seconds"], rows), "\n"
    )
    for peer, own in zip(PEERS, np.mean(list(gains.values()), axis=1).T, strict=True):
        print(f"Against {peer}: {own.mean():.1f}% lower on average, and {np.median(own):.1f}% at the median.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=SETS)
    arguments = parser.parse_args()
    os.environ.update(ONE_CORE)
    # Once untimed, to load the libraries and the kernels.
    run_split(arguments.data, CREDIT[0], 0)
    with threadpool_limits(1):
        seeds, names = range(arguments.seeds), arguments.only or CREDIT
        report({name: np.array([run_split(arguments.data, name, seed) for seed in seeds]) for name in names})


if __name__ == "__main__":
    main()
