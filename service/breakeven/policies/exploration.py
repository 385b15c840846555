"""Exploration: approving a random share of declined cases to learn their outcomes. It never overrides a rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.policies.rules import PROBABILITY

# Takes row indices, and returns a random number from 0 to 1 for each.
Draw = Callable[[list[int]], list[float]]


class Exploration(NamedTuple):
    """By row: the policy's own action, the probability of not being declined, and whether exploration approved it."""

    chosen: Ints
    propensities: Floats
    explored: Bools


def explore(
    policy: Policy, declining: int, decisions: DecisionArrays, values: Floats, draw: Draw
) -> tuple[DecisionArrays, Exploration]:
    """Approve a random share of the rows given the choice `declining`. `values` holds each row's `Policy.columns`.

    A middle action such as review is never explored, since it shows the outcome by itself.
    """
    declined = decisions.actions == declining
    propensities, explored = np.where(declined, 0.0, 1.0), np.zeros(len(declined), bool)
    exploration = Exploration(decisions.actions, propensities, explored)
    if len(rows := (declined & (decisions.rules < 0) if policy.rules else declined).nonzero()[0]):
        columns = {name: values[rows, index] for index, name in enumerate(policy.columns)}
        propensities[rows] = shares = policy.feedback.shares(columns | {PROBABILITY: decisions.probabilities[rows, 0]})
        explored[rows] = np.less(draw(rows.tolist()), shares)
        if explored.any():
            decisions = _approve_rows(policy, decisions, values, explored)
    return decisions, exploration


def _approve_rows(policy: Policy, decisions: DecisionArrays, values: Floats, rows: Bools) -> DecisionArrays:
    """A copy of the decisions with these rows approved, and their expected costs updated to match."""
    actions, expected = decisions.actions.copy(), decisions.expected_costs.copy()
    probabilities, priced = decisions.probabilities[rows, 0], values[rows, : len(policy.costs.columns)]
    negative, positive = (policy.costs.if_class(actual, priced)[:, policy.favourable] for actual in (0, 1))
    actions[rows], expected[rows] = policy.favourable, (1 - probabilities) * negative + probabilities * positive
    return decisions._replace(actions=actions, expected_costs=expected)
