"""Tells which cases were declined because of their own costs rather than their risk, where costs vary by row."""

from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.stats.scores import Scores

SAMPLE_ROWS = 2000
_HALVINGS = 50


class TypicalCutoff(NamedTuple):
    """The probability that separates approval from decline for most rows."""

    probability: float
    below: bool  # Whether most rows are approved below it, rather than at or above it.
    favourable: int

    def costs_decided(self, decisions: DecisionArrays) -> Bools:
        """Which rows were not approved, although no rule applied and most rows are approved at their probability."""
        safe = (decisions.probabilities[:, 0] < self.probability) == self.below
        return np.asarray(safe & (decisions.actions != self.favourable) & (decisions.rules < 0))


def subsample(scores: Scores) -> Scores:
    """At most `SAMPLE_ROWS` evenly spaced rows, which is all that `typical_cutoff` reads."""
    return scores.take(np.arange(0, len(scores), -(-len(scores) // SAMPLE_ROWS)))


def typical_cutoff(policy: Policy, scores: Scores) -> TypicalCutoff:
    """Bisect for the probability at which half the rows are approved. With two labels it is the median threshold."""
    policy, scores = policy.without_rules(), subsample(scores)
    values, weights = scores.values(policy.columns), scores.weights

    def share_approved(probability: float) -> float:
        actions = policy.decide(np.full((len(values), 1), probability), values).actions
        return float(weights @ (actions == policy.favourable) / (weights.sum() or 1))

    low, high, below = 0.0, 1.0, share_approved(0) >= share_approved(1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if (share_approved(middle) > 0.5) == below else (low, middle)
    return TypicalCutoff(high, below, policy.favourable)
