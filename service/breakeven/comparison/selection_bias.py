"""Detect a table that lacks the declined cases. On such a table, approving more would seem to cost nothing."""

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.model.model import Model
from breakeven.stats.stability import distributions_differ

EXPLORE_HINT = "Have a server approve a few of them at random, with `breakeven policy --explore 0.05 --promote`"
# Rows are suspect if the share that is not approved is under this fraction of that share in the test rows.
_TOO_FEW = 0.25


def lacks_declined(model: Model, actions: Ints, weights: Floats) -> bool:
    """Whether the model approves so many more of these rows than of its test rows that it must have picked them."""
    if len(model.classes) > 2:
        return False
    test = model.population
    then, now = (chosen != model.policy.favourable for chosen in (model.policy.decide_on(test).actions, actions))
    usual, share = np.average(then, weights=test.weights), np.average(now, weights=weights)
    tested, observed = (np.array([part, 1 - part]) * len(rows) for part, rows in ((usual, then), (share, now)))
    return bool(share < _TOO_FEW * usual) and distributions_differ(tested, observed, 0.01)
