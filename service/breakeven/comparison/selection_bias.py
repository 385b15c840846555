"""Detect a table that lacks the declined cases. On such a table, approving more would seem to cost nothing."""

import numpy as np

from breakeven.compiled import Floats
from breakeven.evaluation.difference import bad_class
from breakeven.model.model import Model
from breakeven.policies.policy import DecisionArrays
from breakeven.stats.stability import distributions_differ

EXPLORE_HINT = "Have a server approve a few of them at random, with `breakeven policy --explore 0.05 --promote`"
# Rows are suspect if a group's share of them is under this fraction of its share of the applicants.
_TOO_FEW = 0.25
# The shares of the riskiest applicants that an earlier policy may have declined. A smaller tail also thins this much
# when the applicants merely grow safer.
_TAILS = (0.05, 0.1, 0.2, 0.4)


def lacks_declined(model: Model, decisions: DecisionArrays, weights: Floats) -> bool:
    """Whether these rows have far too few of the cases that the model does not approve, or of its riskiest scores.

    The scores show loans that were booked under a laxer policy than the model's, or from its refer band.
    """
    if len(model.classes) > 2:
        return False
    applicants, policy = model.population, model.policy
    groups = [(policy.decide_on(applicants).actions != policy.favourable, decisions.actions != policy.favourable)]
    sign = 1 if bad_class(applicants, policy.costs, policy.favourable) else -1
    usual_risks, risks = sign * applicants.probabilities[:, 0], sign * decisions.probabilities[:, 0]
    edges = np.quantile(usual_risks, 1 - np.array(_TAILS), weights=applicants.weights, method="inverted_cdf")
    groups += [(usual_risks >= edge, risks >= edge) for edge in edges]
    for then, now in groups:
        usual, share = np.average(then, weights=applicants.weights), np.average(now, weights=weights)
        expected, observed = (np.array([part, 1 - part]) * len(rows) for part, rows in ((usual, then), (share, now)))
        if share < _TOO_FEW * usual and distributions_differ(expected, observed, 0.01):
            return True
    return False
