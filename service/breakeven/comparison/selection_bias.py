"""Telling a table that lacks the cases that were turned away. On one, a version that lets more through looks free."""

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.model.model import Model
from breakeven.stats.stability import differ

WAY_OUT = "Have a server let a few of them through at random, with `breakeven policy --explore 0.05 --promote`"
# Of the share that a version turns away among its test rows.
_TOO_FEW = 0.25


def lacks_turned_away(model: Model, actions: Ints, weights: Floats) -> bool:
    """Whether the model turns away so few of these rows that it must have picked them."""
    if len(model.classes) > 2:
        return False
    test = model.evidence.test
    then, now = (own != model.policy.favourable for own in (model.policy.decide_on(test).actions, actions))
    usual, share = np.average(then, weights=test.weights), np.average(now, weights=weights)
    tested, given = (np.array([part, 1 - part]) * len(rows) for part, rows in ((usual, then), (share, now)))
    return bool(share < _TOO_FEW * usual) and differ(tested, given, 0.01)
