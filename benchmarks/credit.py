"""Retraining on booked loans, and the search for a less discriminatory model, on simulated lenders.

python benchmarks/credit.py [--runs N] [--model FAMILY] [--only retraining|alternatives]

Every cost is the expected one on 50,000 fresh applicants, from their true probabilities.
"""

import argparse
import shutil
import tempfile
from contextlib import closing
from itertools import repeat
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import DecisionIds, OutcomeEntry, log_entries
from harness.results import markdown

PAST, LOGGED, FRESH = 4000, 10_000, 50_000
OPTIONS = {"target": "status", "positive": "bad", "cost_fp": 0.25, "cost_fn": 1, "folds": 3}
# What each change adds to the log-odds: a constant, and a multiple of a feature that used to mean nothing.
CHANGES = {"no change": (0, 0), "a recession": (0.8, 0), "a recovery": (-0.8, 0), "a new signal": (0, 0.9)}


def applicants(random, rows, shift=0, signal=0):
    """One in twenty is in arrears, which is so risky that hardly any of them is ever booked."""
    bureau, burden, enquiries, tenure = random.normal(size=(4, rows)).round(3)
    arrears = random.random(rows) < 0.05
    truth = expit(-2.4 - 0.9 * bureau + 0.6 * burden - 0.3 * tenure + 4 * arrears + shift + signal * enquiries)
    columns = {"bureau": bureau, "burden": burden, "enquiries": enquiries, "tenure": tenure}
    return with_outcomes(random, columns | {"history": np.where(arrears, "arrears", "clean")}, truth), truth


def with_outcomes(random, columns, truth):
    return pl.DataFrame(columns | {"status": np.where(random.random(len(truth)) < truth, "bad", "good")})


def true_cost(model, frame, truth):
    declined = model.decide(model.encode(frame)).actions == 1
    return np.where(declined, OPTIONS["cost_fp"] * (1 - truth), OPTIONS["cost_fn"] * truth).mean()


def log_booked(model, frame, path):
    """Decide and log the applicants, and record the outcomes of those that were approved."""
    batch = model.encode(frame.drop("status").to_dicts())
    made = model.predictions(batch, decision_ids=DecisionIds().take(len(batch)))
    entries = log_entries(model, made, repeat((None, "simulated", None)), live=True)
    with closing(DecisionLog(str(path), create=True)) as log:
        log.append(entries)
        pairs = zip(entries, frame["status"], strict=True)
        log.record(
            [OutcomeEntry(entry.decision_id, f'"{status}"') for entry, status in pairs if entry.choice == "good"]
        )


def retraining_run(seed, family, folder):
    """For each change: the live, the retrained and a fully informed model's costs, and whether it was released."""
    random = np.random.default_rng(seed)
    live = breakeven.train(
        applicants(random, PAST)[0], **OPTIONS, model=family, name="loans", registry=folder / "first"
    )
    for index, change in enumerate(CHANGES.values()):
        registry, log = shutil.copytree(folder / "first", folder / str(index)), folder / f"{index}.db"
        logged, fresh = applicants(random, LOGGED, *change)[0], applicants(random, FRESH, *change)
        log_booked(live, logged, log)
        result = breakeven.retrain(log=str(log), registry=registry, promote=True)
        informed = breakeven.train(logged, **OPTIONS, model=family, registry=None)
        yield [*(true_cost(model, *fresh) for model in (live, result.model, informed)), result.promoted]


def retraining(runs, family):
    results = []
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            results.append(list(retraining_run(seed, family, Path(folder))))
    rows = []
    for name, (live, retrained, informed, promoted) in zip(CHANGES, np.transpose(results, (1, 2, 0)), strict=True):
        extra = (retrained - live) / live.mean()
        won_back = "" if name == "no change" else f"{(live - retrained).mean() / (live - informed).mean():.0%}"
        costs = " / ".join(f"{cost.mean():.4f}" for cost in (live, retrained, informed))
        change = f"{extra.mean():+.2%} ± {extra.std(ddof=1) / runs**0.5:.2%}"
        rows.append([name, costs, change, won_back, f"{promoted.sum():.0f}", f"{promoted @ (retrained > live):.0f}"])
    heads = ["Change", "Cost: live / retrained / every outcome known", "Retrained against live", "Won back"]
    print(markdown([*heads, f"Released, of {runs}", "Released though dearer"], rows), "\n")


def with_proxy(random, rows):
    """`district` mostly follows the protected `group`, and says a little about the risk."""
    bureau, burden, tenure, noise = random.normal(size=(4, rows)).round(3)
    group = random.random(rows) < 0.3
    district = (2 * group + 0.6 * noise).round(3)
    truth = expit(-2.2 - 0.9 * bureau + 0.6 * burden - 0.3 * tenure + 0.5 * district)
    columns = {"bureau": bureau, "burden": burden, "tenure": tenure, "district": district}
    return with_outcomes(random, columns | {"group": np.where(group, "b", "a")}, truth), truth


def alternatives(runs, family):
    results = []
    for seed in range(runs):
        random, options = np.random.default_rng(seed), OPTIONS | {"model": family, "audit": "group"}
        frame, fresh = with_proxy(random, 8000)[0], with_proxy(random, FRESH)
        with tempfile.TemporaryDirectory() as registry:
            full = breakeven.train(frame, **options, name="loans", registry=registry)
            _, *found = breakeven.alternatives(frame, registry=registry)["alternatives"]
        stated = next(entry for entry in found if entry["without"] == ["district"])
        reduced = breakeven.train(frame, **options, ignore="district", registry=None)
        extra, (low, high) = true_cost(reduced, *fresh) - true_cost(full, *fresh), stated["extra_cost_interval"]
        results.append([stated is found[0], low <= extra <= high, stated["extra_cost_per_row"], extra])
    first, covered, stated, extra = np.transpose(results)
    heads = [f"Proxy ranked first, of {runs}", "Extra cost: stated", "On fresh rows", "Inside the stated 95% interval"]
    print(
        markdown(heads, [[f"{first.sum():.0f}", f"{stated.mean():.5f}", f"{extra.mean():.5f}", f"{covered.sum():.0f}"]])
    )


if __name__ == "__main__":
    parts = {"retraining": retraining, "alternatives": alternatives}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--model", default="logistic")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.runs, arguments.model)
