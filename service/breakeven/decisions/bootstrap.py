"""A Bayesian bootstrap of sums over rows, at a cost that hardly grows with the rows.

Rows are dealt at random into blocks (whole groups, where rows are grouped), and each replicate reweights the
blocks. Every figure that has an interval is a function of such sums.
"""

import numpy as np

from breakeven.compiled import Floats, Ints, kernel
from breakeven.decisions.scores import Scores

REPLICATES = 2000
BLOCKS = 500


def resample(scores: Scores, values: Floats, cells: Ints | None = None, width: int = 1, seed: int = 0) -> Floats:
    """Replicates by classes by cells by columns: the weighted sums of each column of `values`.

    `cells` divides each class into `width` parts, such as by the action taken. Two further rows are then spread
    over all the cells, so that a cell that happens to be empty has an interval too (Jeffreys' prior).
    """
    random = np.random.default_rng(seed)
    classes = max(scores.probabilities.shape[1], 2)
    units = None if scores.groups is None else np.unique(scores.groups, return_inverse=True)[1]
    count = len(scores) if units is None else int(units.max()) + 1
    blocks = min(count, BLOCKS)
    dealt = (
        np.arange(count, dtype=np.uint16) if count == blocks else random.integers(blocks, size=count, dtype=np.uint16)
    )
    sums = np.zeros((blocks, classes, width, 1 + values.shape[1]))
    within = np.zeros(len(scores), np.int64) if cells is None else cells
    _add_up(
        sums,
        dealt if units is None else dealt[units],
        scores.classes,
        within,
        scores.weights,
        np.ascontiguousarray(values.T),
    )

    replicates: Floats = np.tensordot(random.standard_exponential((REPLICATES, blocks)), sums, axes=1)
    totals = sums.sum(axis=(0, 2))
    if cells is not None:
        typical = totals / np.maximum(np.bincount(scores.classes, minlength=classes), 1)[:, None]
        replicates += random.standard_gamma(2 / (classes * width), (REPLICATES, classes, width, 1)) * typical[:, None]
    weight = replicates[..., 0].sum(axis=2)
    if scores.fixed_shares:
        scale = totals[:, 0] / np.where(weight > 0, weight, 1)
    else:
        scale = totals[:, 0].sum() / weight.sum(axis=1, keepdims=True)
    return np.asarray(replicates[..., 1:] * scale[:, :, None, None])


def interval(replicates: Floats, estimate: float | None) -> list[float] | None:
    """The middle 95% of the replicates, widened if need be to hold the estimate."""
    usable = np.sort(replicates[np.isfinite(replicates)])
    if estimate is None or not len(usable):
        return None
    tail = len(usable) // 40
    low, high = usable[[tail, -1 - tail]].tolist()
    return [min(low, estimate), max(high, estimate)]


@kernel
def _add_up(sums: Floats, blocks: Ints, classes: Ints, cells: Ints, weights: Floats, columns: Floats) -> None:
    """Into blocks by classes by cells by (the weight, then each of `columns`)."""
    for row in range(len(weights)):
        block, actual, cell = blocks[row], np.uint64(classes[row]), np.uint64(cells[row])
        sums[block, actual, cell, 0] += weights[row]
        for column in range(len(columns)):
            sums[block, actual, cell, column + 1] += weights[row] * columns[column, row]
