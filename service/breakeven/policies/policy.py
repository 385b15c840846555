"""The decision policy, which turns probabilities and costs into the action of least expected cost."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel
from breakeven.errors import DETAILS_SHOWN, Detail, RowError
from breakeven.features.formulas.program import Program, compile_formulas
from breakeven.features.formulas.syntax import Formula
from breakeven.options.terms import Band, Limits
from breakeven.policies.audited import Audited
from breakeven.policies.costs import Costs
from breakeven.policies.feedback import Feedback
from breakeven.policies.rating import Rating
from breakeven.policies.rules import PROBABILITY, Rule
from breakeven.stats.scores import Scores

_NO_COST, _BACKWARDS = -1, -2  # In place of an action: a cost is not finite, or both mistakes are cheaper.
# Sums of costs below this cannot overflow.
_HUGE = 1e150


class DecisionArrays(NamedTuple):
    """A policy's decisions on a batch, with one entry per row in each array."""

    probabilities: Floats  # A column for each class, or with two classes only the positive one's.
    actions: Ints
    thresholds: Floats
    expected_costs: Floats
    rules: Ints  # The index of the rule that decided, or -1.


@dataclass(frozen=True)
class Cap:
    """A limit on the share of rows that get an action. A row gets it only if it saves at least `price`."""

    action: int
    share: float
    price: float


@dataclass(frozen=True)
class ReasonCode:
    """A lender's code and wording for some features. With `when`, it applies only where that condition holds."""

    code: str
    text: str
    features: tuple[str, ...]
    when: str | None = None


@dataclass(frozen=True)
class Policy:
    """Everything that is chosen rather than learned: costs, rules, limits, exploration, rating and reason codes."""

    costs: Costs
    method: Literal["bayes", "limit", "fixed"] = "bayes"
    limits: Limits = field(default_factory=Limits)
    cutoff: float | None = None  # One threshold for every row, in place of the cost-optimal one.
    least_gain: float = 0.0  # The expected gain that flagging must reach. It shifts each row's own threshold.
    reason_codes: tuple[ReasonCode, ...] = ()
    rules: tuple[Rule, ...] = ()
    caps: tuple[Cap, ...] = ()
    feedback: Feedback = field(default_factory=Feedback)
    favourable: int = 0  # The index of the choice that approves a case, for the audit and for `feedback`.
    audits: tuple[Audited, ...] = ()
    rating: Rating = field(default_factory=Rating)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the policy reads, cost columns first. Their values are stored with the evidence."""
        from_model = (PROBABILITY, *self.outputs)
        others = (name for formula in self.formulas for name in formula.columns if name not in from_model)
        return tuple(dict.fromkeys((*self.costs.columns, *others)))

    @property
    def formulas(self) -> list[Formula]:
        """The formulas of the costs, the rules and the exploration."""
        conditions = (rule.condition for rule in self.rules)
        return [*self.costs.formulas.values(), *conditions, *filter(None, [self.feedback.formula])]

    def untested_rules(self, scores: Scores) -> list[Rule]:
        """The rules that read a column which these scores lack. They decide none of those rows."""
        return [rule for rule in self.rules if not {*rule.condition.columns} <= {*scores.columns, *rule.outputs}]

    def decide(self, probabilities: Floats, values: Floats) -> DecisionArrays:
        """Choose each row's action, or raise `RowError` for unusable costs. `values` holds the rows' `columns`."""
        results = self._run_formulas(probabilities, values) if self._program else values
        actions, thresholds, expected, rules, refused = _decide_rows(probabilities, results, *self._terms)
        if refused:
            rows = np.flatnonzero(actions < 0)[:DETAILS_SHOWN].tolist()
            raise RowError([self._cost_fault(row, actions[row], values[row]) for row in rows], refused)
        return DecisionArrays(probabilities, actions, thresholds, expected, rules)

    def decide_on(self, scores: Scores) -> DecisionArrays:
        policy = self._as_tested_on(scores)
        return policy.decide(scores.probabilities, scores.values(policy.columns))

    def conditions(self, scores: Scores) -> Bools:
        """Whether each rule's condition is true, as rows by rules, even where an earlier rule decides."""
        policy = self._as_tested_on(scores)
        results = policy._run_formulas(scores.probabilities, scores.values(policy.columns))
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
        """The audit settings of a column, or default ones if it has none."""
        return next((audit for audit in self.audits if audit.column == column), Audited(column))

    def bands(self) -> list[Band] | None:
        """The probability range `from <= p < to` of each action. Needs two classes, actions and constant costs."""
        if self.costs.actions is None or self.costs.columns or len(self.costs.cells) != 2:
            return None
        cells = self.costs.constants + self._prices
        bands: list[Band] = []
        action, start = _action_at_zero(cells), 0.0
        while action >= 0:
            following, end = _next_band(cells, action)
            bands.append({"action": self.costs.actions[action], "from": start, "to": end})
            action, start = following, end
        return bands

    def _as_tested_on(self, scores: Scores) -> "Policy":
        """The policy with its `untested_rules` never true. They stay in place, so that every rule keeps its index."""
        if not (untested := self.untested_rules(scores)):
            return self
        rules = (replace(rule, when="False", ratings=()) if rule in untested else rule for rule in self.rules)
        return replace(self, rules=tuple(rules))

    @cached_property
    def _program(self) -> Program | None:
        """The compiled cost formulas and then rule conditions, which read the columns and the `outputs`."""
        formulas = [*self.costs.formulas.values(), *(rule.condition for rule in self.rules)]
        return compile_formulas(formulas, self.columns + self.outputs) if formulas else None

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The model's results that the rules read: any of the probability, the points and the grade."""
        return tuple(dict.fromkeys(name for rule in self.rules for name in rule.outputs))

    def _run_formulas(self, probabilities: Floats, values: Floats) -> Floats:
        """Evaluate `_program`. With more than two classes, a rule's `probability` is the highest class's."""
        if self.outputs:
            highest = probabilities[:, 0] if probabilities.shape[1] == 1 else probabilities.max(axis=1)
            read = (
                highest if name == PROBABILITY else self.rating.formula_values(name, highest) for name in self.outputs
            )
            values = np.column_stack((values, *read))
        return self._program.run(values) if self._program else values

    @cached_property
    def _prices(self) -> Floats:
        """What the caps add to each action's cost. A cap of zero prices its action out."""
        prices = np.zeros(len(self.costs.cells[0]))
        prices[[cap.action for cap in self.caps]] = [cap.price if cap.share else _HUGE for cap in self.caps]
        return prices

    @cached_property
    def _terms(self) -> tuple[Floats, Ints, Floats, Ints, bool, float, float]:
        """The arguments of `_decide_rows` that are the same for every batch."""
        costs, rule_actions = self.costs, np.array([rule.action for rule in self.rules], np.int64)
        cutoff = math.nan if self.cutoff is None else float(self.cutoff)
        return costs.constants, costs.places, self._prices, rule_actions, costs.two_way, cutoff, float(self.least_gain)

    def _cost_fault(self, row: int, code: int, values: Floats) -> Detail:
        """Explain why a row's costs are unusable. `code` is `_NO_COST` or `_BACKWARDS`."""
        columns = self.costs.columns
        if code == _BACKWARDS:
            return Detail(row, ", ".join(columns), "makes both mistakes cheaper than the right answers")
        amounts = self._run_formulas(np.full((1, 1), 0.5), values[None])[0]
        priced = zip(self.costs.formulas.values(), amounts, strict=False)
        formula = next(formula for formula, cost in priced if not abs(cost) < _HUGE)
        read = {name: values[columns.index(name)] for name in formula.columns}
        if absent := [name for name, value in read.items() if math.isnan(value)]:
            return Detail(row, absent[0], "is missing, but the costs depend on it")
        return Detail(row, ", ".join(read), f"gives no finite cost by {formula.shortened()}")


@kernel
def _break_even(false_alarm: float, miss: float, least_gain: float) -> float:
    """The `p` at which `p * miss - (1 - p) * false_alarm = least_gain`. Costs are net of the correct decision's."""
    if false_alarm + miss <= 0 or miss <= least_gain:
        return 1.0 if miss <= least_gain else 0.0
    return max((false_alarm + least_gain) / (false_alarm + miss), 0.0)


@kernel
def _action_at_zero(cells: Floats) -> int:
    """The cheapest action at probability 0. A tie goes to the action that costs a positive least."""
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
            cutoff = _break_even(cells[0, action] - cells[0, current], cells[1, current] - cells[1, action], 0.0)
            if best < 0 or (cutoff, cells[1, action]) < (start, cells[1, best]):
                best, start = action, cutoff
    return best, start


@kernel
def _decide_rows(
    probabilities: Floats,
    results: Floats,  # Rows by the cost formulas and then the rule conditions.
    constants: Floats,
    formula_indices: Ints,
    prices: Floats,
    rule_actions: Ints,
    two_way: bool,
    cutoff: float,
    least_gain: float,
) -> tuple[Ints, Floats, Floats, Ints, int]:
    """Each row's action, threshold, expected cost and deciding rule, and the number of rows with unusable costs."""
    rows, (classes, choices), formulas = len(probabilities), constants.shape, results.shape[1] - len(rule_actions)
    actions, thresholds, expected = np.empty(rows, np.int64), np.full(rows, np.nan), np.empty(rows)
    rules, refused = np.full(rows, -1), 0
    cells, priced = np.empty((classes, choices)), np.empty((classes, choices))
    for row in range(rows):
        action = 0
        if row == 0 or formulas:
            for actual in range(classes):
                for choice in range(choices):
                    index = formula_indices[actual, choice]
                    cells[actual, choice] = cost = constants[actual, choice] if index < 0 else results[row, index]
                    priced[actual, choice] = cost + prices[choice]
                    action = action if abs(cost) < _HUGE else _NO_COST
        if action == 0 and two_way:
            false_alarm, miss = cells[0, 1] - cells[0, 0], cells[1, 0] - cells[1, 1]
            thresholds[row] = _break_even(false_alarm, miss, least_gain) if math.isnan(cutoff) else cutoff
            action = _BACKWARDS if false_alarm < 0 and miss < 0 else int(probabilities[row, 0] >= thresholds[row])
        elif action == 0:
            action = _band_of(priced, probabilities[row, 0]) if classes == 2 else _cheapest(priced, probabilities, row)
        if action < 0:
            actions[row] = action
            refused += 1
            continue
        for rule in range(len(rule_actions)):
            if abs(results[row, formulas + rule]) > 0:
                action, rules[row] = rule_actions[rule], rule
                break
        actions[row], expected[row] = action, _expected_cost(cells, action, probabilities, row)
    return actions, thresholds, expected, rules, refused


@kernel
def _band_of(cells: Floats, probability: float) -> int:
    """The cheapest action at this probability of the positive class, with two classes."""
    action = _action_at_zero(cells)
    following, start = _next_band(cells, action)
    while following >= 0 and probability >= start:
        action = following
        following, start = _next_band(cells, action)
    return action


@kernel
def _cheapest(cells: Floats, probabilities: Floats, row: int) -> int:
    """The action of least expected cost for one row, with more than two classes."""
    best, least = 0, math.inf
    for action in range(cells.shape[1]):
        cost = _expected_cost(cells, action, probabilities, row)
        if cost < least:
            best, least = action, cost
    return best


@kernel
def _expected_cost(cells: Floats, action: int, probabilities: Floats, row: int) -> float:
    if len(cells) == 2:
        return float((1 - probabilities[row, 0]) * cells[0, action] + probabilities[row, 0] * cells[1, action])
    cost = 0.0
    for actual in range(len(cells)):
        cost += probabilities[row, actual] * cells[actual, action]
    return cost
