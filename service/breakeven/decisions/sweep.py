"""Every distinct cutoff on a score, from one sort."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.rates import binary_rates

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Sweep:
    """Step `k` flags the rows with `score >= cutoffs[k]`, which are `order[: flagged[k]]`.

    Step 0 flags none and the last step all. `positives` and `negatives` are the weights flagged.
    """

    order: Ints
    flagged: Ints
    cutoffs: Floats
    positives: Floats
    negatives: Floats

    def running(self, values: Floats) -> Floats:
        """At each step, the sum of a per-row value over the flagged rows."""
        return _running(values[self.order], self.flagged)

    def step_of(self, cutoffs: Floats | float) -> Ints:
        return np.asarray(np.searchsorted(-self.cutoffs[1:], np.negative(cutoffs), side="right"))

    def rates(self, steps: Ints | slice = slice(None)) -> dict[str, Floats]:
        tp, fp = self.positives[steps], self.negatives[steps]
        return binary_rates(tn=self.negatives[-1] - fp, fp=fp, fn=self.positives[-1] - tp, tp=tp)

    @cached_property
    def auc(self) -> float:
        """The chance that a positive outscores a negative, with ties as halves. NaN without both classes."""
        pairs = self.positives[-1] * self.negatives[-1]
        return float(np.trapezoid(self.positives, self.negatives) / pairs) if pairs else np.nan

    def placements(self, positive: Bools) -> Floats:
        """For each row, the share of the other class that it is ranked rightly against."""
        rows = np.diff(self.flagged)
        above_positives, above_negatives = (
            np.repeat((weight[1:] + weight[:-1]) / (2 * weight[-1] or 1), rows)
            for weight in (self.positives, self.negatives)
        )
        shares = np.empty(len(self.order))
        shares[self.order] = np.where(positive[self.order], 1 - above_negatives, above_positives)
        return shares


def sweep(scores: Floats, positive: Bools, weights: Floats) -> Sweep:
    order = np.argsort(-scores)
    ranked, weight = scores[order], weights[order]
    flagged = np.concatenate(([0], np.flatnonzero(ranked[1:] != ranked[:-1]) + 1, [len(ranked)]))
    beyond = 1.0 if ranked[0] < 1 else np.nextafter(ranked[0], np.inf)
    positives = weight * positive[order]
    return Sweep(
        order,
        flagged,
        np.concatenate(([beyond], ranked[flagged[1:] - 1])),
        _running(positives, flagged),
        _running(weight - positives, flagged),
    )


def cheapest(totals: Floats) -> int:
    """The first step of least cost, where rounding in the running sums does not count as a difference."""
    finite = np.abs(totals[np.isfinite(totals)])
    return int(np.argmax(totals <= totals.min() + 1e-12 * finite.max()))


def cheapest_bands(steps: Sweep, costs: Floats) -> list[int]:
    """The steps at which each action gives way to the next, for the least total cost.

    `costs` is rows by actions, weighted, with the action for the highest scores first.
    """
    # totals[a][k]: the least cost when actions up to `a` take the rows of step k and action a + 1 the rest.
    totals: list[Floats] = []
    for action in range(costs.shape[1] - 1):
        before = np.minimum.accumulate(totals[-1]) if totals else 0.0
        totals.append(before + steps.running(costs[:, action] - costs[:, action + 1]))
    ends = [len(steps.cutoffs) - 1]
    for total in reversed(totals):
        ends.insert(0, cheapest(total[: ends[0] + 1]))
    return ends[:-1]


def plateau(steps: Sweep, extra: Floats, best: int) -> tuple[int, int]:
    """The outermost steps whose cost cannot be told from that of `best`, by a paired test at 95%.

    `extra` is what flagging each row adds to the cost. Two steps differ only in the rows between them.
    """
    totals, squares = steps.running(extra), steps.running(extra**2)
    gap = totals - totals[best]
    variance = np.maximum(np.abs(squares - squares[best]) - gap**2 / len(extra), 0)
    alike = np.flatnonzero(gap <= Z_95 * np.sqrt(variance))
    return int(alike[0]), int(alike[-1])


def _running(ranked: Floats, flagged: Ints) -> Floats:
    sums = np.zeros(len(ranked) + 1)
    np.cumsum(ranked, out=sums[1:])
    return sums if len(flagged) == len(sums) else sums[flagged]
