"""Let a random share of the cases that are turned away through, so that their outcomes come to be known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.policy import Decisions, Policy

# For each of these rows, a number from 0 to 1.
Draw = Callable[[list[int]], list[float]]


class Exploration(NamedTuple):
    """By row: what the policy chose, the chance of being let through, and whether exploration was what did so."""

    chosen: Ints
    propensities: Floats
    explored: Bools


def explore(policy: Policy, decisions: Decisions, values: Floats, draw: Draw) -> tuple[Decisions, Exploration]:
    """The decisions to answer with. `values` holds each row's `Policy.columns`."""
    turned_away = decisions.actions != policy.favourable
    propensities, explored = np.ones(len(turned_away)), np.zeros(len(turned_away), bool)
    exploration = Exploration(decisions.actions, propensities, explored)
    if rows := turned_away.nonzero()[0].tolist():
        propensities[rows] = shares = policy.feedback.explore
        explored[rows] = np.less(draw(rows), shares)
        if explored.any():
            decisions = _let_through(policy, decisions, values, explored)
    return decisions, exploration


def _let_through(policy: Policy, decisions: Decisions, values: Floats, rows: Bools) -> Decisions:
    actions, expected = decisions.actions.copy(), decisions.expected_costs.copy()
    probabilities = decisions.probabilities[rows, 0]
    negative, positive = (
        policy.costs.of_rows(np.full(len(probabilities), actual), values[rows])[:, policy.favourable]
        for actual in (0, 1)
    )
    actions[rows], expected[rows] = policy.favourable, (1 - probabilities) * negative + probabilities * positive
    return decisions._replace(actions=actions, expected_costs=expected)
