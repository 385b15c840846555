"""From probabilities and costs to the action of least expected cost."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel
from breakeven.errors import DETAILS_SHOWN, Detail, RowError
from breakeven.features.formulas.program import Program, compile_formulas
from breakeven.options.terms import Band, Limits
from breakeven.policies.audited import Audited
from breakeven.policies.costs import Costs
from breakeven.policies.feedback import Feedback
from breakeven.policies.rating import Rating
from breakeven.policies.rules import PROBABILITY, Rule
from breakeven.stats.scores import Scores

_NO_COST, _BACKWARDS = -1, -2
# Sums of costs below this cannot overflow.
_HUGE = 1e150


class DecisionArrays(NamedTuple):
    """By row. `probabilities` has a column for each class, or with two classes only the positive one's.

    `rules` holds the place of the rule that decided, or -1.
    """

    probabilities: Floats
    actions: Ints
    thresholds: Floats
    expected_costs: Floats
    rules: Ints


@dataclass(frozen=True)
class Cap:
    """At most `share` of the rows get the action. `price` is what it must save a row for that to hold."""

    action: int
    share: float
    price: float


@dataclass(frozen=True)
class ReasonCode:
    """With a condition in `when`, it applies only to the rows of which that is true."""

    code: str
    text: str
    features: tuple[str, ...]
    when: str | None = None


@dataclass(frozen=True)
class Policy:
    """All that is chosen: rules, costs, what overrides their own cutoff, and the wording of reasons.

    `cutoff` is one threshold for every row. `least_gain` is the expected gain from flagging that a row
    must reach; it moves each row's own threshold.
    """

    costs: Costs
    method: Literal["bayes", "limit", "fixed"] = "bayes"
    limits: Limits = field(default_factory=Limits)
    cutoff: float | None = None
    least_gain: float = 0.0
    reason_codes: tuple[ReasonCode, ...] = ()
    rules: tuple[Rule, ...] = ()
    caps: tuple[Cap, ...] = ()
    feedback: Feedback = field(default_factory=Feedback)
    # The choice that lets a case through, for the audit and for `feedback`.
    favourable: int = 0
    audits: tuple[Audited, ...] = ()
    rating: Rating = field(default_factory=Rating)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those whose values it reads, the costs' first. They are stored with the evidence."""
        formulas = filter(None, (*(rule.condition for rule in self.rules), self.feedback.formula))
        others = (name for formula in formulas for name in formula.columns if name != PROBABILITY)
        return tuple(dict.fromkeys((*self.costs.columns, *others)))

    def decide(self, probabilities: Floats, values: Floats) -> DecisionArrays:
        """`values` holds each row's `columns`."""
        results = self._evaluate(probabilities, values) if self._program else values
        actions, thresholds, expected, rules, refused = _choose(probabilities, results, *self._terms)
        if refused:
            rows = np.flatnonzero(actions < 0)[:DETAILS_SHOWN].tolist()
            raise RowError([self._fault(row, actions[row], values[row]) for row in rows], refused)
        return DecisionArrays(probabilities, actions, thresholds, expected, rules)

    def decide_on(self, scores: Scores) -> DecisionArrays:
        return self.decide(scores.probabilities, scores.values(self.columns))

    def conditions(self, scores: Scores) -> Bools:
        """Rows by rules: whether each is true, though an earlier one may decide."""
        results = self._evaluate(scores.probabilities, scores.values(self.columns))
        return np.abs(results[:, results.shape[1] - len(self.rules) :]) > 0

    def ruled_actions(self, scores: Scores) -> Ints:
        """The action of each row that a rule decides, and -1 for the others."""
        if not self.rules:
            return np.full(len(scores), -1)
        decisions = self.decide_on(scores)
        return np.where(decisions.rules < 0, -1, decisions.actions)

    def without_rules(self) -> "Policy":
        return replace(self, rules=()) if self.rules else self

    @cached_property
    def threshold(self) -> float | None:
        """The threshold that all rows share, if they do."""
        if self.cutoff is not None or not self.costs.two_way or self.costs.columns:
            return self.cutoff
        return float(self.without_rules().decide(np.full((1, 1), 0.5), np.empty((1, 0))).thresholds[0])

    def audited(self, column: str) -> Audited:
        return next((own for own in self.audits if own.column == column), Audited(column))

    def bands(self) -> list[Band] | None:
        """With two classes and constant costs, the probabilities `from <= p < to` at which each action wins."""
        if self.costs.actions is None or self.costs.columns or len(self.costs.cells) != 2:
            return None
        cells = self.costs.constants + self._prices
        found: list[Band] = []
        action, start = _lowest_band(cells), 0.0
        while action >= 0:
            following, end = _next_band(cells, action)
            found.append({"action": self.costs.actions[action], "from": start, "to": end})
            action, start = following, end
        return found

    @cached_property
    def _program(self) -> Program | None:
        """From the columns and the probability, each formula of the costs and then each rule's condition."""
        formulas = [*self.costs.formulas.values(), *(rule.condition for rule in self.rules)]
        return compile_formulas(formulas, self.columns + (PROBABILITY,) * self._reads_probability) if formulas else None

    @cached_property
    def _reads_probability(self) -> bool:
        return any(PROBABILITY in rule.condition.columns for rule in self.rules)

    def _evaluate(self, probabilities: Floats, values: Floats) -> Floats:
        """With more than two classes, a rule's `probability` is that of the most probable."""
        if self._reads_probability:
            own = probabilities if probabilities.shape[1] == 1 else probabilities.max(axis=1, keepdims=True)
            values = np.concatenate((values, own), axis=1)
        return self._program.run(values) if self._program else values

    @cached_property
    def _prices(self) -> Floats:
        prices = np.zeros(len(self.costs.cells[0]))
        prices[[cap.action for cap in self.caps]] = [cap.price if cap.share else _HUGE for cap in self.caps]
        return prices

    @cached_property
    def _terms(self) -> tuple[Floats, Ints, Floats, Ints, bool, float, float]:
        costs, thens = self.costs, np.array([rule.action for rule in self.rules], np.int64)
        cutoff = math.nan if self.cutoff is None else float(self.cutoff)
        return costs.constants, costs.places, self._prices, thens, costs.two_way, cutoff, float(self.least_gain)

    def _fault(self, row: int, code: int, values: Floats) -> Detail:
        columns = self.costs.columns
        if code == _BACKWARDS:
            return Detail(row, ", ".join(columns), "makes both mistakes cheaper than the right answers")
        amounts = self._evaluate(np.zeros((1, 1)), values[None])[0]
        formula = next(
            f for f, cost in zip(self.costs.formulas.values(), amounts, strict=False) if not abs(cost) < _HUGE
        )
        read = {name: values[columns.index(name)] for name in formula.columns}
        if absent := [name for name, value in read.items() if math.isnan(value)]:
            return Detail(row, absent[0], "is missing, but the costs depend on it")
        return Detail(row, ", ".join(read), f"gives no finite cost by {formula.shortened()}")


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
    probabilities: Floats,
    results: Floats,
    constants: Floats,
    places: Ints,
    prices: Floats,
    thens: Ints,
    two_way: bool,
    cutoff: float,
    least_gain: float,
) -> tuple[Ints, Floats, Floats, Ints, int]:
    """`results` is rows by the costs' formulas and then the rules' conditions. `thens` are the rules' actions."""
    rows, (classes, choices), formulas = len(probabilities), constants.shape, results.shape[1] - len(thens)
    actions, thresholds, expected = np.empty(rows, np.int64), np.full(rows, np.nan), np.empty(rows)
    rules, refused = np.full(rows, -1), 0
    cells, priced = np.empty((classes, choices)), np.empty((classes, choices))
    for row in range(rows):
        action = 0
        if row == 0 or formulas:
            for actual in range(classes):
                for choice in range(choices):
                    place = places[actual, choice]
                    cells[actual, choice] = cost = constants[actual, choice] if place < 0 else results[row, place]
                    priced[actual, choice] = cost + prices[choice]
                    action = action if abs(cost) < _HUGE else _NO_COST
        if action == 0 and two_way:
            false_alarm, miss = cells[0, 1] - cells[0, 0], cells[1, 0] - cells[1, 1]
            thresholds[row] = _cutoff(false_alarm, miss, least_gain) if math.isnan(cutoff) else cutoff
            action = _BACKWARDS if false_alarm < 0 and miss < 0 else int(probabilities[row, 0] >= thresholds[row])
        elif action == 0:
            action = _band_of(priced, probabilities[row, 0]) if classes == 2 else _cheapest(priced, probabilities, row)
        if action < 0:
            actions[row] = action
            refused += 1
            continue
        for rule in range(len(thens)):
            if abs(results[row, formulas + rule]) > 0:
                action, rules[row] = thens[rule], rule
                break
        actions[row], expected[row] = action, _expected(cells, action, probabilities, row)
    return actions, thresholds, expected, rules, refused


@kernel
def _band_of(cells: Floats, probability: float) -> int:
    action = _lowest_band(cells)
    following, start = _next_band(cells, action)
    while following >= 0 and probability >= start:
        action = following
        following, start = _next_band(cells, action)
    return action


@kernel
def _cheapest(cells: Floats, probabilities: Floats, row: int) -> int:
    best, least = 0, math.inf
    for action in range(cells.shape[1]):
        cost = _expected(cells, action, probabilities, row)
        if cost < least:
            best, least = action, cost
    return best


@kernel
def _expected(cells: Floats, action: int, probabilities: Floats, row: int) -> float:
    if len(cells) == 2:
        return float((1 - probabilities[row, 0]) * cells[0, action] + probabilities[row, 0] * cells[1, action])
    cost = 0.0
    for actual in range(len(cells)):
        cost += probabilities[row, actual] * cells[actual, action]
    return cost
