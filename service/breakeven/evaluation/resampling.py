"""The bootstrap of decided rows, which gives confusion matrices and money for each replicate."""

from collections.abc import Callable

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.policies.costs import Costs
from breakeven.stats.bootstrap import Resampled, resample
from breakeven.stats.scores import Scores


def resample_actions(
    scores: Scores, values_if: Callable[[int | None, Ints], Floats], actions: Ints, costs: Costs, seed: int = 0
) -> Resampled:
    """Bootstrap decided rows. The result's `weights` are confusion matrices, of classes by actions.

    `values_if(actual, actions)` gives the values to sum if every row had the class `actual`, or its true one for None.
    With more than two classes a matrix has one row: the actions, or right and wrong labels, which keeps its trace.
    """
    choices = len(costs.cells[0])
    if costs.two_way or costs.actions:
        cells, by_cell = actions, [np.full(len(scores), action) for action in range(choices)]
    else:
        cells, by_cell = (actions != scores.classes).astype(np.int64), [scores.classes, (scores.classes + 1) % choices]
    sides = (0, 1) if scores.probabilities.shape[1] == 1 else (None,)
    shares = scores.weights / scores.weights.sum()
    imagined = np.array([[shares @ values_if(side, taken) for taken in by_cell] for side in sides])
    return resample(scores, values_if(None, actions), cells=cells, width=len(by_cell), imagined=imagined, seed=seed)
