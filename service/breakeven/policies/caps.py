"""Caps on the shares of actions.

Each capped action gets a price, which is added to its cost when a row chooses and nowhere else. The prices that hold
the caps solve the dual of the linear program of least expected cost. So a scarce action goes to the rows where it
saves most, a row's decision depends on no other row, and the price is what one more of that action would save.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from breakeven.compiled import Floats
from breakeven.errors import InputError, option
from breakeven.policies.policy import Cap, Policy
from breakeven.stats.ordering import descending
from breakeven.stats.rates import every_class
from breakeven.stats.scores import Scores

MOST_CAPS = 4

_ROUNDS = 12
_ROUNDING = 1e-12


def capped_policy(policy: Policy, shares: Mapping[int, float], scores: Scores) -> Policy:
    """`shares` are by action. The rules' decisions count first."""
    actions, ruled, whole = policy.costs.actions or (), policy.ruled_actions(scores), scores.weights.sum()
    room = np.full(len(actions), np.inf)
    for action, share in shares.items():
        if (taken := scores.weights[ruled == action].sum() / whole) > share + _ROUNDING:
            raise InputError(
                f"{option('max_rate', f'{actions[action]}={share:g}')} cannot be met: the rules alone give "
                f"{actions[action]} to a share of {taken:.4g}"
            )
        room[action] = max(share - taken + _ROUNDING, 0) * whole
    probabilities, expected = every_class(scores.probabilities), np.zeros((len(scores), len(actions)))
    for actual in range(probabilities.shape[1]):
        costs = policy.costs.of_scores(scores, actual)
        expected += probabilities[:, actual, None] * costs
    free = (ruled < 0) & (scores.weights > 0)
    prices = _prices(expected[free], scores.weights[free], room) if free.any() else np.zeros(len(actions))
    caps = (Cap(action, share, float(prices[action])) for action, share in shares.items())
    return replace(policy, method="limit", caps=tuple(caps))


def _prices(expected: Floats, weights: Floats, room: Floats) -> Floats:
    """`expected` is rows by actions. Actions that stand in for one another must move together, so each set does."""
    capped = np.flatnonzero(room < np.inf).tolist()
    sets = [list(own) for size in range(len(capped)) for own in combinations(capped, size + 1)]
    prices, chosen, spare = np.zeros(len(room)), expected.argmin(axis=1), 0.0
    while True:
        for _ in range(_ROUNDS if len(capped) > 1 else 1):
            for own in sets:
                aim = np.maximum(room[own] - spare, 0).sum()
                prices[own] += max(_rise(expected + prices, weights, own, aim), -prices[own].min())
            before, chosen = chosen, (expected + prices).argmin(axis=1)
            if (before == chosen).all():
                break
        if (np.bincount(chosen, weights, len(room)) <= room).all():
            return prices
        # The program would divide a row, or rows that tie, between two actions. A policy must leave that room empty.
        spare = max(2 * spare, weights.mean() / 2)


def _rise(priced: Floats, weights: Floats, actions: list[int], room: float) -> float:
    """What to add to these actions' prices so that the rows that gain most by them just fit, with none on the edge."""
    gains = np.delete(priced, actions, axis=1).min(axis=1) - priced[:, actions].min(axis=1)
    order = descending(gains)
    fitting = int(np.searchsorted(weights[order].cumsum(), room, side="right"))
    if fitting == len(order):
        return -np.inf
    refused = gains[order[fitting]]
    # Where two gains differ only by rounding, the kernel's own rounding might put them the other way round.
    admitted = gains[gains > refused + _ROUNDING * np.abs(priced).max()]
    return float(refused + admitted.min()) / 2 if len(admitted) else float(refused + abs(refused) / 1000 + _ROUNDING)
