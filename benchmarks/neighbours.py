"""kNN on one core with 50,000 stored rows, against the fastest of scikit-learn's algorithms."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from breakeven.training.families.contract import Rows
from breakeven.training.families.knn import store_rows
from harness.models import check_answers, shell
from harness.part import run_part
from harness.results import OURS, Table, Target, spread, spreads, unzip
from harness.timing import alternate, batches, latency, one_core
from harness.workloads import NARROW_CATEGORIES, NARROW_NUMBERS, TARGET

STORED, MANY, K = 50_000, 10_000, 15
THEIRS = "scikit-learn"
# A tree wins in few dimensions, and a matrix product in many.
WORKLOADS = (
    NARROW_NUMBERS,
    NARROW_CATEGORIES,
    replace(NARROW_NUMBERS, name="4_numbers", numbers=4, categories=0),
    replace(NARROW_NUMBERS, name="40_numbers", numbers=40, categories=0),
)


def euclidean(stored, points):
    """The points with a column for each level, scaled so that distances stay as they are."""
    columns = [
        x[:, None] if np.isinf(cap) else (x[:, None] == np.unique(known)) * np.sqrt(cap / 2)
        for x, known, cap in zip(points.T, stored.points.T, stored.space.caps, strict=True)
    ]
    return np.ascontiguousarray(np.hstack(columns))


def prepare(workload):
    """Our scorer and its queries; scikit-learn's classifiers, checked, and theirs."""
    table = workload.sample(STORED, seed=0)
    model = shell(workload.name, table)
    rows = Rows(model.schema, ("0", "1"), model.encode(table).matrix, table[TARGET].to_numpy(), np.ones(STORED))
    stored, queries = store_rows(rows, K, seed=0), model.encode(workload.sample(MANY)).matrix
    points, placed = euclidean(stored, stored.points), euclidean(stored, stored.space.place(queries))
    peers = [KNeighborsClassifier(K, algorithm=name) for name in ("brute", "kd_tree", "ball_tree")]
    # The two settle ties differently, so the distances must agree and the votes need not.
    ours = ((points[stored.nearest(queries[:20])] - placed[:20, None]) ** 2).sum(axis=2)
    for peer in peers:
        check_answers(peer.algorithm, peer.fit(points, stored.votes[:, 0]).kneighbors(placed[:20])[0] ** 2, ours)
    return stored, queries, peers, placed


def measure(plan):
    against = "scikit-learn's fastest algorithm"
    targets = {1: Target("kNN, one row", against, 3), MANY: Target(f"kNN, {MANY:,} rows", against, 1)}
    table = Table(f"kNN with {STORED:,} stored rows and k = {K}: microseconds a row.")
    for workload in WORKLOADS[: len(plan.workloads)]:
        stored, queries, peers, placed = prepare(workload)
        for size, target in targets.items():
            trial = placed[: min(size, 128)]
            with one_core():
                stored.margins(queries[: len(trial)])
                best = min(peers, key=lambda peer: latency(peer.predict_proba, [trial], 0.05))
                sides = {
                    OURS: partial(latency, stored.margins, batches(queries, size)),
                    THEIRS: partial(latency, best.predict_proba, batches(placed, size)),
                }
                medians, p99s = unzip(alternate(sides, plan.rounds))
            target.record(workload.name, medians[THEIRS], medians[OURS])
            tails = {f"{side}, p99": spread(values, 1e6) for side, values in p99s.items() if size == 1}
            cells = {"Rows a call": f"{size:,}", **spreads(medians, 1e6 / size), "Algorithm": best.algorithm}
            table.add(Workload=workload.name, **cells, **tails)
    return targets.values(), [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
