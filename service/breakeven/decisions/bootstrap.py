"""A Bayesian bootstrap of sums over rows, at a cost that hardly grows with the rows.

Rows are dealt at random into blocks (whole groups, where rows are grouped), and each replicate reweights the
blocks. Every figure that has an interval is a function of such sums.
"""

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.scores import Scores

REPLICATES = 2000
BLOCKS = 500


def resample(scores: Scores, values: Floats, cells: Ints | None = None, width: int = 1, seed: int = 0) -> Floats:
    """Replicates by classes by cells by columns: the weighted sums of each column of `values`.

    `cells` divides each class into `width` parts, such as by the action taken. Each class then gets one further
    row, spread over its cells, so that a cell that happens to be empty has an interval too (Jeffreys' prior).
    """
    random = np.random.default_rng(seed)
    classes = max(scores.probabilities.shape[1], 2)
    units = np.arange(len(scores)) if scores.groups is None else np.unique(scores.groups, return_inverse=True)[1]
    count = int(units.max()) + 1
    blocks = min(count, BLOCKS)
    place = ((random.permutation(count) % blocks)[units] * classes + scores.classes) * width
    if cells is not None:
        place += cells
    columns = [np.ones(len(scores)), *values.T]
    sums = np.stack(
        [np.bincount(place, column * scores.weights, blocks * classes * width) for column in columns], axis=-1
    ).reshape(blocks, classes, width, -1)

    replicates: Floats = np.tensordot(random.standard_exponential((REPLICATES, blocks)), sums, axes=1)
    totals = sums.sum(axis=(0, 2))
    if cells is not None:
        typical = totals / np.maximum(np.bincount(scores.classes, minlength=classes), 1)[:, None]
        replicates += random.standard_gamma(1 / width, (REPLICATES, classes, width, 1)) * typical[:, None]
    weight = replicates[..., 0].sum(axis=2)
    if scores.fixed_shares:
        scale = totals[:, 0] / np.where(weight > 0, weight, 1)
    else:
        scale = totals[:, 0].sum() / weight.sum(axis=1, keepdims=True)
    return np.asarray(replicates[..., 1:] * scale[:, :, None, None])


def interval(replicates: Floats, estimate: float | None) -> list[float] | None:
    """The middle 95% of the replicates, widened if need be to hold the estimate."""
    usable = replicates[np.isfinite(replicates)]
    if estimate is None or not len(usable):
        return None
    low, high = np.quantile(usable, [0.025, 0.975]).tolist()
    return [min(low, estimate), max(high, estimate)]
