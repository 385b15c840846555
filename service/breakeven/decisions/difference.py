"""What it would cost to decide the same labelled rows in another way."""

from typing import Literal, TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.bootstrap import REPLICATES, interval, resample
from breakeven.decisions.costs import Costs
from breakeven.decisions.scores import Scores


class Difference(TypedDict):
    total: float
    total_interval: list[float]
    per_row: float
    per_row_interval: list[float]


class Verdict(TypedDict):
    changed: int
    difference: Difference
    cheaper: Literal["baseline", "candidate"] | None


def cost_difference(scores: Scores, costs: Costs, before: Ints, after: Ints) -> Verdict:
    """With a paired 95% interval: only the rows on which the two differ add to it."""
    gaps = scores.cost_of(actions=after, costs=costs) - scores.cost_of(actions=before, costs=costs)
    total, weight = float(scores.weights @ gaps), float(scores.weights.sum())
    totals = resample(scores, gaps[:, None]).values.sum(axis=(1, 2))
    changed = int((before != after).sum())
    spread = interval(totals + _unseen_changes(scores, costs) if changed else totals, total) or [total, total]
    return {
        "changed": changed,
        "difference": {
            "total": total,
            "total_interval": spread,
            "per_row": total / weight,
            "per_row_interval": [end / weight for end in spread],
        },
        "cheaper": "candidate" if spread[1] < 0 else "baseline" if spread[0] > 0 else None,
    }


def _unseen_changes(scores: Scores, costs: Costs) -> Floats:
    """For each class, half a row that changes for the better and half a row for the worse (Jeffreys' prior).

    Without them, a few changes that all happen to go one way would look like a certain gain.
    """
    stakes = np.ptp(costs.of_rows(scores.classes, scores.values(costs.columns)), axis=1) * scores.weights
    typical = np.bincount(scores.classes, stakes) / np.maximum(np.bincount(scores.classes), 1)
    better, worse = np.random.default_rng(1).standard_gamma(0.5, (2, REPLICATES, len(typical)))
    return np.asarray((worse - better) @ typical)
