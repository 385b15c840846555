"""What it would cost to decide the same labelled rows in another way."""

from typing import Literal, TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.policies.costs import Costs
from breakeven.stats.bootstrap import REPLICATES, interval, resample
from breakeven.stats.scores import Scores


class Difference(TypedDict):
    total: float
    total_interval: list[float]
    per_row: float
    per_row_interval: list[float]


class Verdict(TypedDict):
    changed: int
    difference: Difference
    cheaper: Literal["baseline", "candidate"] | None


class Swap(TypedDict):
    """`share` and `bad_rate` are weighted. `difference` is these rows' part of the total."""

    rows: int
    share: float
    bad_rate: float | None
    bad_rate_interval: list[float] | None
    difference: float


class Swaps(TypedDict):
    """The rows that only the candidate lets through, and those that only the baseline does.

    Both are None with more than two classes, or where some of their outcomes are unknown.
    """

    swap_in: Swap | None
    swap_out: Swap | None


NO_SWAPS: Swaps = {"swap_in": None, "swap_out": None}


def cost_difference(
    scores: Scores, costs: Costs, before: Ints, after: Ints, heavy: float | None = None, differ: bool = False
) -> Verdict:
    """With a paired 95% interval: only the rows on which the two differ add to it.

    Where few of some cases were given an outcome, each is `heavy`, and the two may `differ` though none shows it.
    """
    gaps = costs.paid(scores, after) - costs.paid(scores, before)
    total, changed = float(scores.weights @ gaps), int((before != after).sum())
    totals = resample(scores, gaps[:, None]).values.sum(axis=(1, 2))
    if changed or differ:
        totals += _unseen_changes(scores, costs, scores.weights if heavy is None else heavy)
    return verdict_on(changed, total, interval(totals, total) or [total, total], float(scores.weights.sum()))


def verdict_on(changed: int, total: float, spread: list[float], cases: float) -> Verdict:
    return {
        "changed": changed,
        "difference": {
            "total": total,
            "total_interval": spread,
            "per_row": total / cases,
            "per_row_interval": [end / cases for end in spread],
        },
        "cheaper": "candidate" if spread[1] < 0 else "baseline" if spread[0] > 0 else None,
    }


def explored_weight(weights: Floats) -> float:
    """That of the explored case which a typical case turned away has standing for it."""
    heavy = weights[weights > 1]
    return float(np.average(heavy, weights=heavy)) if len(heavy) else 1.0


def _unseen_changes(scores: Scores, costs: Costs, weights: Floats | float) -> Floats:
    """For each class, half a row that changes for the better and half a row for the worse (Jeffreys' prior).

    Without them, a few changes that all happen to go one way would look like a certain gain.
    """
    stakes = np.ptp(costs.of_scores(scores), axis=1) * weights
    typical = np.bincount(scores.classes, stakes) / np.maximum(np.bincount(scores.classes), 1)
    better, worse = np.random.default_rng(1).standard_gamma(0.5, (2, REPLICATES, len(typical)))
    return np.asarray((worse - better) @ typical)


def swap_sets(
    scores: Scores, costs: Costs, before: Ints, after: Ints, favourable: int, parts: Floats | None = None
) -> Swaps:
    """`favourable` is the action that lets a row through. `parts` is how much of a row each one is, if not all."""
    if scores.probabilities.shape[1] > 1:
        return NO_SWAPS
    cells = np.where(before == after, 0, (after == favourable) + 2 * (before == favourable))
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
    """With two classes, from the action that suits the negatives best to that which suits the positives."""
    negative, positive = (scores.weights @ costs.of_scores(scores, own) for own in (0, 1))
    return np.argsort(negative - positive, kind="stable")


def bad_class(scores: Scores, costs: Costs, favourable: int) -> int:
    """The positive one, unless that is the one to let through, as `approved` is."""
    return int(actions_by_risk(scores, costs)[-1] != favourable)
