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
from breakeven.errors import OverrunError, option
from breakeven.policies.policy import Cap, Policy
from breakeven.stats.ordering import descending
from breakeven.stats.rates import every_class
from breakeven.stats.scores import Scores

MOST_CAPS = 4

_ROUNDS = 12
_ROUNDING = 1e-12


def capped_policy(policy: Policy, shares: Mapping[int, float], scores: Scores) -> Policy:
    """The policy with prices that keep each capped action within its share. Rules use up a share first."""
    actions, ruled, total = policy.costs.actions or (), policy.ruled_actions(scores), scores.weights.sum()
    room = np.full(len(actions), np.inf)
    for action, share in shares.items():
        if (taken := scores.weights[ruled == action].sum() / total) > share + _ROUNDING:
            raise OverrunError(
                f"{option('max_rate', f'{actions[action]}={share:g}')} cannot be met: the rules alone give "
                f"{actions[action]} to a share of {taken:.4g}"
            )
        room[action] = max(share - taken + _ROUNDING, 0) * total
    probabilities, expected = every_class(scores.probabilities), np.zeros((len(scores), len(actions)))
    for actual in range(probabilities.shape[1]):
        costs = policy.costs.of_scores(scores, actual)
        expected += probabilities[:, actual, None] * costs
    free = (ruled < 0) & (scores.weights > 0)
    prices = _shadow_prices(expected[free], scores.weights[free], room) if free.any() else np.zeros(len(actions))
    caps = (Cap(action, share, float(prices[action])) for action, share in shares.items())
    return replace(policy, method="limit", caps=tuple(caps))


def _shadow_prices(row_costs: Floats, weights: Floats, room: Floats) -> Floats:
    """The price of each action that keeps the weight of the rows choosing it within its `room`."""
    capped = np.flatnonzero(room < np.inf).tolist()
    # Actions that substitute for one another must move together, so every subset is adjusted in turn.
    subsets = [list(subset) for size in range(len(capped)) for subset in combinations(capped, size + 1)]
    prices, chosen, spare = np.zeros(len(room)), row_costs.argmin(axis=1), 0.0
    while True:
        for _ in range(_ROUNDS if len(capped) > 1 else 1):
            for subset in subsets:
                aim = np.maximum(room[subset] - spare, 0).sum()
                prices[subset] += max(_price_increase(row_costs + prices, weights, subset, aim), -prices[subset].min())
            before, chosen = chosen, (row_costs + prices).argmin(axis=1)
            if (before == chosen).all():
                break
        if (np.bincount(chosen, weights, len(room)) <= room).all():
            return prices
        # The linear program would split a row, or tied rows, between actions. A policy cannot, so it leaves slack.
        spare = max(2 * spare, weights.mean() / 2)


def _price_increase(priced: Floats, weights: Floats, actions: list[int], room: float) -> float:
    """How much to add to these actions' prices so that the rows that gain most just fit in `room`, with no tie."""
    gains = np.delete(priced, actions, axis=1).min(axis=1) - priced[:, actions].min(axis=1)
    order = descending(gains)
    fitting = int(np.searchsorted(weights[order].cumsum(), room, side="right"))
    if fitting == len(order):
        return -np.inf
    refused = gains[order[fitting]]
    # Where two gains differ only by rounding, the kernel's own rounding might put them the other way round.
    admitted = gains[gains > refused + _ROUNDING * np.abs(priced).max()]
    return float(refused + admitted.min()) / 2 if len(admitted) else float(refused + abs(refused) / 1000 + _ROUNDING)
