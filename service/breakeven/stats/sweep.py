"""The cutoff sweep: counts and costs at every distinct cutoff on a score, from one sort."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel
from breakeven.stats.ordering import descending
from breakeven.stats.rates import binary_rates

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Sweep:
    """The rows flagged at each distinct cutoff, in steps from flagging none to flagging all."""

    order: Ints  # The rows, from the highest score.
    flagged: Ints  # Step `k` flags `order[: flagged[k]]`.
    cutoffs: Floats  # Step `k` flags the rows with `score >= cutoffs[k]`.
    positives: Floats  # The weight of the positives flagged at each step; `negatives` likewise.
    negatives: Floats
    totals: tuple[float, float]  # The weights of all the negatives and of all the positives.

    def overruled(self, ruled: Ints, positive: Bools, weights: Floats) -> "Sweep":
        """The sweep with rules applied. A row's `ruled` is 0 (never flagged), 1 (always) or -1 (left to the cutoff)."""
        if ruled.max() < 0:
            return self
        negatives, positives = (
            self.running(w * (ruled < 0)) + w[ruled == 1].sum() for w in (weights * ~positive, weights * positive)
        )
        return replace(self, positives=positives, negatives=negatives)

    def running(self, values: Floats) -> Floats:
        """The sum of a per-row value over the flagged rows, at each step."""
        sums = np.zeros(len(values) + 1)
        np.cumsum(values.take(self.order), out=sums[1:])
        return sums if len(sums) == len(self.flagged) else sums[self.flagged]

    def step_of(self, cutoffs: Floats | float) -> Ints:
        """The step that flags the same rows as each of these cutoffs."""
        return np.asarray(len(self.cutoffs) - 1 - np.searchsorted(self.cutoffs[:0:-1], cutoffs))

    def rates(self, steps: Ints | slice = slice(None)) -> dict[str, Floats]:
        """Return the binary rates, such as recall and precision, at these steps of the sweep."""
        tp, fp = self.positives[steps], self.negatives[steps]
        return binary_rates(tn=self.totals[0] - fp, fp=fp, fn=self.totals[1] - tp, tp=tp)

    @cached_property
    def auc(self) -> float:
        """The chance that a positive outscores a negative, with ties as halves. NaN without both classes."""
        pairs = self.positives[-1] * self.negatives[-1]
        return float(np.trapezoid(self.positives, self.negatives) / pairs) if pairs else np.nan

    def placements(self, positive: Bools) -> Floats:
        """DeLong's placement values: the share of the other class that each row is correctly ranked against."""
        rows = np.diff(self.flagged)
        above_positives, above_negatives = (
            np.repeat((weight[1:] + weight[:-1]) / (2 * weight[-1]), rows)
            for weight in (self.positives, self.negatives)
        )
        shares = np.empty(len(self.order))
        shares[self.order] = np.where(positive.take(self.order), 1 - above_negatives, above_positives)
        return shares


def sweep(scores: Floats, positive: Bools, weights: Floats) -> Sweep:
    """Sort the scores, and total the weights of the positives and negatives flagged at each distinct cutoff."""
    order = descending(np.ascontiguousarray(scores))
    flagged, cutoffs, positives, negatives = _steps(scores.take(order), positive.take(order), weights.take(order))
    return Sweep(order, flagged, cutoffs, positives, negatives, (float(negatives[-1]), float(positives[-1])))


def cheapest(totals: Floats) -> int:
    """The first step of least cost, where rounding in the running sums does not count as a difference."""
    least = totals.min()
    size = max(abs(least), totals.max(where=totals < np.inf, initial=0))
    return int(np.argmax(totals <= least + 1e-12 * size))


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
    """The first and last steps that do not cost significantly more than `best`, by a paired test at 95%.

    `extra` is what flagging each row adds to the cost. Two steps differ only in the rows between them.
    """
    ranked = extra[steps.order]
    return _plateau_end(ranked, steps.flagged, best, -1), _plateau_end(ranked, steps.flagged, best, 1)


@kernel
def _steps(scores: Floats, positive: Bools, weights: Floats) -> tuple[Ints, Floats, Floats, Floats]:
    """A sweep's `flagged`, `cutoffs`, `positives` and `negatives`, from rows in descending order of score."""
    rows = len(scores)
    flagged, cutoffs = np.empty(rows + 1, np.int64), np.empty(rows + 1)
    positives, negatives = np.empty(rows + 1), np.empty(rows + 1)
    flagged[0], positives[0], negatives[0] = 0, 0, 0
    cutoffs[0] = 1.0 if scores[0] < 1 else np.nextafter(scores[0], np.inf)
    step, last, caught, false_alarms = 0, np.nan, 0.0, 0.0
    for row in range(rows):
        step += scores[row] != last
        last = scores[row]
        caught += weights[row] * positive[row]
        false_alarms += weights[row] * (not positive[row])
        flagged[step], cutoffs[step], positives[step], negatives[step] = row + 1, last, caught, false_alarms
    return flagged[: step + 1], cutoffs[: step + 1], positives[: step + 1], negatives[: step + 1]


@kernel
def _plateau_end(extra: Floats, flagged: Ints, best: int, direction: int) -> int:
    """The farthest step from `best`, in `direction` (1 or -1), that does not cost significantly more."""
    farthest, gap, squares = best, 0.0, 0.0
    for step in range(best + direction, len(flagged) if direction > 0 else -1, direction):
        upper = step + (direction < 0)
        for row in range(flagged[upper - 1], flagged[upper]):
            gap += direction * extra[row]
            squares += extra[row] ** 2
        if gap <= 0 or gap**2 <= Z_95**2 * (squares - gap**2 / len(extra)):
            farthest = step
    return farthest
