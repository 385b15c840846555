"""Where costs vary by row: which cases were turned away for their own costs, and not for their risk."""

from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.stats.scores import Scores

ROWS = 2000
_HALVINGS = 50


class TypicalCutoff(NamedTuple):
    """Most rows get the `favourable` choice on one side of this probability: `below` it, or else from it on."""

    probability: float
    below: bool
    favourable: int

    def costs_decided(self, decisions: DecisionArrays) -> Bools:
        safe = (decisions.probabilities[:, 0] < self.probability) == self.below
        return np.asarray(safe & (decisions.actions != self.favourable) & (decisions.rules < 0))


def thinned(scores: Scores) -> Scores:
    """All that `typical_cutoff` reads of them."""
    return scores.take(np.arange(0, len(scores), -(-len(scores) // ROWS)))


def typical_cutoff(policy: Policy, scores: Scores) -> TypicalCutoff:
    """With two labels it is the median of the rows' thresholds. Bisection finds it for any actions."""
    policy, scores = policy.without_rules(), thinned(scores)
    values, weights = scores.values(policy.columns), scores.weights

    def share_let_through(probability: float) -> float:
        actions = policy.decide(np.full((len(values), 1), probability), values).actions
        return float(weights @ (actions == policy.favourable) / (weights.sum() or 1))

    low, high, below = 0.0, 1.0, share_let_through(0) >= share_let_through(1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if (share_let_through(middle) > 0.5) == below else (low, middle)
    return TypicalCutoff(high, below, policy.favourable)
