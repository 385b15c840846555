"""Compares the cost of two sets of decisions on the same labelled rows."""

from typing import Literal, TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.policies.costs import Costs
from breakeven.stats.bootstrap import REPLICATES, interval, resample
from breakeven.stats.scores import Scores


class Difference(TypedDict):
    """The difference between two policies' costs on the same cases, with its intervals."""

    total: float
    total_interval: list[float]
    per_row: float
    per_row_interval: list[float]


class Verdict(TypedDict):
    """How many decisions differ, the candidate's cost minus the baseline's, and which is significantly cheaper."""

    changed: int
    difference: Difference
    cheaper: Literal["baseline", "candidate"] | None


class Swap(TypedDict):
    """One swap set. `share` and `bad_rate` are weighted, and `difference` is its part of the total difference."""

    rows: int
    share: float
    bad_rate: float | None
    bad_rate_interval: list[float] | None
    difference: float


class Swaps(TypedDict):
    """The swap sets: the rows that only the candidate approves, and those that only the baseline does.

    Both are None with more than two classes, or where some of their outcomes are unknown.
    """

    swap_in: Swap | None
    swap_out: Swap | None


NO_SWAPS: Swaps = {"swap_in": None, "swap_out": None}


def cost_difference(scores: Scores, costs: Costs, before: Ints, after: Ints, weight: float | None = None) -> Verdict:
    """The cost of the actions `after` minus that of `before`, with a paired 95% interval from the rows that differ.

    If only a sample of cases has outcomes, `weight` is the inverse-propensity weight of a typical one.
    """
    gaps = costs.paid(scores, after) - costs.paid(scores, before)
    total, changed = float(scores.weights @ gaps), int((before != after).sum())
    totals = resample(scores, gaps[:, None]).values.sum(axis=(1, 2))
    if changed:
        stakes = np.ptp(costs.of_scores(scores), axis=1) * (scores.weights if weight is None else weight)
        totals += prior_changes(np.bincount(scores.classes, stakes) / np.maximum(np.bincount(scores.classes), 1))
    return make_verdict(changed, total, interval(totals, total) or [total, total], float(scores.weights.sum()))


def make_verdict(changed: int, total: float, ends: list[float], cases: float) -> Verdict:
    """Build a verdict from the cost difference and its interval. It names a version only if that excludes 0."""
    return {
        "changed": changed,
        "difference": {
            "total": total,
            "total_interval": ends,
            "per_row": total / cases,
            "per_row_interval": [end / cases for end in ends],
        },
        "cheaper": "candidate" if ends[1] < 0 else "baseline" if ends[0] > 0 else None,
    }


def explored_weight(weights: Floats) -> float:
    """The typical inverse-propensity weight of an explored case, averaged over the declines that they represent."""
    explored = weights[weights > 1]
    return float(np.average(explored, weights=explored)) if len(explored) else 1.0


def prior_changes(stakes: Floats) -> Floats:
    """Each replicate's cost from Jeffreys' prior: per class, half a row that improves and half a row that worsens.

    `stakes` has the typical weighted cost of a changed decision in each class. Without the prior, a few changes that
    all happen to go one way would look like a certain gain.
    """
    better, worse = np.random.default_rng(1).standard_gamma(0.5, (2, REPLICATES, len(stakes)))
    return np.asarray((worse - better) @ stakes)


def swap_cells(before: Ints, after: Ints, favourable: int) -> Ints:
    """1 for a row that only `after` approves, 2 for one that only `before` does, and 0 for the rest."""
    return np.where(before == after, 0, (after == favourable) + 2 * (before == favourable))


def swap_sets(
    scores: Scores, costs: Costs, before: Ints, after: Ints, favourable: int, parts: Floats | None = None
) -> Swaps:
    """The rows that only `after` approves, and only `before`. `parts` is each row's fraction, if rows were split."""
    if scores.probabilities.shape[1] > 1:
        return NO_SWAPS
    cells = swap_cells(before, after, favourable)
    gaps = costs.paid(scores, after) - costs.paid(scores, before)
    bad, drawn = bad_class(scores, costs, favourable), resample(scores, cells=cells, width=3).weights

    def swap(cell: int) -> Swap:
        weights = scores.weights * (cells == cell)
        rate = float(weights @ (scores.classes == bad) / weights.sum()) if weights.any() else None
        with np.errstate(invalid="ignore"):
            rates = drawn[:, bad, cell] / drawn[:, :, cell].sum(axis=1)
        return {
            "rows": round(float(np.sum((cells == cell) * (1 if parts is None else parts)))),
            "share": float(weights.sum() / scores.weights.sum()),
            "bad_rate": rate,
            "bad_rate_interval": interval(rates, rate),
            "difference": float(weights @ gaps) + 0.0,
        }

    return {"swap_in": swap(1), "swap_out": swap(2)}


def actions_by_risk(scores: Scores, costs: Costs) -> Ints:
    """The actions in order, from the best for negatives to the best for positives. Needs two classes."""
    negative, positive = (scores.weights @ costs.of_scores(scores, actual) for actual in (0, 1))
    return np.argsort(negative - positive, kind="stable")


def bad_class(scores: Scores, costs: Costs, favourable: int) -> int:
    """The index of the bad class: the positive one, unless positives are the cases to approve."""
    return int(actions_by_risk(scores, costs)[-1] != favourable)
