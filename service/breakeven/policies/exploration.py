"""Let a random share of the cases that are turned away through, to learn their outcomes. A rule is never overruled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.policies.rules import PROBABILITY

# For each of these rows, a number from 0 to 1.
Draw = Callable[[list[int]], list[float]]


class Exploration(NamedTuple):
    """By row: what the policy chose, the chance of being let through, and whether exploration was what did so."""

    chosen: Ints
    propensities: Floats
    explored: Bools


def explore(
    policy: Policy, decisions: DecisionArrays, values: Floats, draw: Draw
) -> tuple[DecisionArrays, Exploration]:
    """The decisions to answer with. `values` holds each row's `Policy.columns`."""
    turned_away = decisions.actions != policy.favourable
    propensities, explored = np.where(turned_away, 0.0, 1.0), np.zeros(len(turned_away), bool)
    exploration = Exploration(decisions.actions, propensities, explored)
    if len(rows := (turned_away & (decisions.rules < 0) if policy.rules else turned_away).nonzero()[0]):
        columns = {name: values[rows, at] for at, name in enumerate(policy.columns)}
        propensities[rows] = shares = policy.feedback.shares(columns | {PROBABILITY: decisions.probabilities[rows, 0]})
        explored[rows] = np.less(draw(rows.tolist()), shares)
        if explored.any():
            decisions = _let_through(policy, decisions, values, explored)
    return decisions, exploration


def _let_through(policy: Policy, decisions: DecisionArrays, values: Floats, rows: Bools) -> DecisionArrays:
    actions, expected = decisions.actions.copy(), decisions.expected_costs.copy()
    probabilities, priced = decisions.probabilities[rows, 0], values[rows, : len(policy.costs.columns)]
    negative, positive = (policy.costs.if_class(actual, priced)[:, policy.favourable] for actual in (0, 1))
    actions[rows], expected[rows] = policy.favourable, (1 - probabilities) * negative + probabilities * positive
    return decisions._replace(actions=actions, expected_costs=expected)
