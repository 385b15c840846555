"""From probabilities and costs to the action of least expected cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints, kernel
from breakeven.decisions.costs import Costs
from breakeven.decisions.figures import Band
from breakeven.decisions.rating import Rating
from breakeven.decisions.scores import Scores
from breakeven.errors import DETAILS_SHOWN, Detail, RowError
from breakeven.options.terms import Limits

_NO_COST, _BACKWARDS = -1, -2


class Decisions(NamedTuple):
    """By row. `probabilities` has a column for each class, or with two classes only the positive one's."""

    probabilities: Floats
    actions: Ints
    thresholds: Floats
    expected_costs: Floats


@dataclass(frozen=True)
class ReasonCode:
    code: str
    text: str
    features: tuple[str, ...]


@dataclass(frozen=True)
class Policy:
    """All that is chosen: costs, what overrides their own cutoff, and the wording of reasons.

    `cutoff` is one threshold for every row. `least_gain` is the expected gain from flagging that a row
    must reach; it moves each row's own threshold.
    """

    costs: Costs
    method: Literal["bayes", "limit", "fixed"] = "bayes"
    limits: Limits = field(default_factory=Limits)
    cutoff: float | None = None
    least_gain: float = 0.0
    reason_codes: tuple[ReasonCode, ...] = ()
    rating: Rating = field(default_factory=Rating)

    @property
    def columns(self) -> tuple[str, ...]:
        """Those whose values it reads. Requests must hold them, and they are stored with the evidence."""
        return self.costs.columns

    @cached_property
    def _rule(self) -> tuple[Floats, bool, float, float]:
        cutoff = math.nan if self.cutoff is None else float(self.cutoff)
        return self.costs.coefficients, self.costs.two_way, cutoff, float(self.least_gain)

    def decide(self, probabilities: Floats, values: Floats) -> Decisions:
        """`values` holds each row's `columns`."""
        actions, thresholds, expected, refused = _choose(probabilities, values, *self._rule)
        if refused:
            rows = np.flatnonzero(actions < 0)[:DETAILS_SHOWN].tolist()
            raise RowError([self._fault(row, actions[row], values[row]) for row in rows], refused)
        return Decisions(probabilities, actions, thresholds, expected)

    def decide_on(self, scores: Scores) -> Decisions:
        return self.decide(scores.probabilities, scores.values(self.columns))

    def can_price(self, values: Sequence[float | None]) -> bool:
        """Whether `decide` takes a row with these values in the cost columns."""
        outputs = 1 if len(self.costs.cells) == 2 else len(self.costs.cells)
        return not _choose(np.zeros((1, outputs)), np.array([values], np.float64), *self._rule)[3]

    @cached_property
    def threshold(self) -> float | None:
        """The threshold that all rows share, if they do."""
        if self.cutoff is not None or not self.costs.two_way or self.costs.columns:
            return self.cutoff
        return float(self.decide(np.full((1, 1), 0.5), np.empty((1, 0))).thresholds[0])

    def bands(self) -> list[Band] | None:
        """With two classes and constant costs, the probabilities `from <= p < to` at which each action wins."""
        if self.costs.actions is None or self.costs.columns or len(self.costs.cells) != 2:
            return None
        cells = np.ascontiguousarray(self.costs.coefficients[:, :, 0])
        found: list[Band] = []
        action, start = _lowest_band(cells), 0.0
        while action >= 0:
            following, end = _next_band(cells, action)
            found.append({"action": self.costs.actions[action], "from": start, "to": end})
            action, start = following, end
        return found

    def _fault(self, row: int, code: int, values: Floats) -> Detail:
        columns = self.costs.columns
        if code == _BACKWARDS:
            return Detail(row, ", ".join(columns), "makes both mistakes cheaper than the right answers")
        if np.isnan(values).any():
            return Detail(row, columns[np.isnan(values).argmax()], "is missing, but the costs depend on it")
        return Detail(row, columns[np.abs(values).argmax()], "is too large to compute a cost from")


@kernel
def _cutoff(false_alarm: float, miss: float, least_gain: float) -> float:
    """Where `p * miss - (1 - p) * false_alarm` reaches `least_gain`. Both costs are net of the right answer's."""
    if false_alarm + miss <= 0 or miss <= least_gain:
        return 1.0 if miss <= least_gain else 0.0
    return max((false_alarm + least_gain) / (false_alarm + miss), 0.0)


@kernel
def _lowest_band(cells: Floats) -> int:
    best = 0
    for action in range(1, cells.shape[1]):
        if (cells[0, action], cells[1, action]) < (cells[0, best], cells[1, best]):
            best = action
    return best


@kernel
def _next_band(cells: Floats, current: int) -> tuple[int, float]:
    """The action that takes over from `current` as the probability rises, and where; or -1 and 1."""
    best, start = -1, 1.0
    for action in range(cells.shape[1]):
        if cells[1, action] < cells[1, current]:
            cutoff = _cutoff(cells[0, action] - cells[0, current], cells[1, current] - cells[1, action], 0.0)
            if best < 0 or (cutoff, cells[1, action]) < (start, cells[1, best]):
                best, start = action, cutoff
    return best, start


@kernel
def _choose(
    probabilities: Floats, values: Floats, coefficients: Floats, two_way: bool, cutoff: float, least_gain: float
) -> tuple[Ints, Floats, Floats, int]:
    rows = len(probabilities)
    classes, choices, terms = coefficients.shape
    actions, thresholds, expected = np.empty(rows, np.int64), np.full(rows, np.nan), np.empty(rows)
    cells = np.empty((classes, choices))
    refused, size = 0, 0.0
    for row in range(rows):
        if row == 0 or terms > 1:
            size = 0.0
            for actual in range(classes):
                for action in range(choices):
                    cost = coefficients[actual, action, 0]
                    for term in range(1, terms):
                        cost += coefficients[actual, action, term] * values[row, term - 1]
                    cells[actual, action] = cost
                    size += abs(cost)
        if terms > 1 and not size < 1e150:
            actions[row] = _NO_COST
            refused += 1
            continue
        if classes > 2:
            for action in range(choices):
                cost = 0.0
                for actual in range(classes):
                    cost += probabilities[row, actual] * cells[actual, action]
                if action == 0 or cost < expected[row]:
                    actions[row], expected[row] = action, cost
            continue
        probability = probabilities[row, 0]
        if two_way:
            false_alarm, miss = cells[0, 1] - cells[0, 0], cells[1, 0] - cells[1, 1]
            if false_alarm < 0 and miss < 0:
                actions[row] = _BACKWARDS
                refused += 1
                continue
            thresholds[row] = _cutoff(false_alarm, miss, least_gain) if math.isnan(cutoff) else cutoff
            action = int(probability >= thresholds[row])
        else:
            action = _lowest_band(cells)
            following, start = _next_band(cells, action)
            while following >= 0 and probability >= start:
                action = following
                following, start = _next_band(cells, action)
        actions[row] = action
        expected[row] = (1 - probability) * cells[0, action] + probability * cells[1, action]
    return actions, thresholds, expected, refused
