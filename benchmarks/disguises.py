"""How often a saving is claimed where there is none: random labels, under each disguise of the tests."""

import argparse
import sys

import numpy as np

import breakeven
from harness.environments import BENCHMARKS
from harness.results import markdown

sys.path.append(str(BENCHMARKS.parent / "tests"))
from support.disguises import COSTS, DISGUISES, claims_a_saving


def line(disguise, runs):
    models = []
    for seed in range(runs):
        frame, options = disguise(np.random.default_rng(seed))
        models.append(
            breakeven.train(frame, **COSTS, **options, model=["logistic", "boosting"], folds=2, registry=None)
        )
    claims, auc = sum(map(claims_a_saving, models)), np.mean([model.metrics()["auc"] for model in models])
    return [disguise.__name__.replace("_", " ").capitalize(), f"{claims} of {runs}", f"{auc:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    print(markdown(["Table", "A saving is claimed", "Mean test AUC"], [line(disguise, runs) for disguise in DISGUISES]))
