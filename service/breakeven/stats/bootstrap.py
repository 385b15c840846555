"""A Bayesian bootstrap of sums over rows, at a cost that hardly grows with the rows.

Rows are dealt at random into blocks (whole groups, where rows are grouped), and each replicate reweights the
blocks. Every figure that has an interval is a function of such sums.
"""

from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints, kernel
from breakeven.stats.scores import Scores

REPLICATES = 2000
BLOCKS = 500
TAIL_BLOCKS = 9
NUDGE = 0.01

# The quantiles of the exponential weight that every block gets. Replicates come in random order, so these need not.
_UNSEEN_WEIGHTS = -np.log((np.arange(REPLICATES) + 0.5) / REPLICATES)


class Sums(NamedTuple):
    """The last two axes are sides by cells in `weights`, and sides by columns in `values`, which are weighted."""

    weights: Floats
    values: Floats


class Resampled(NamedTuple):
    """`Sums` for each replicate. `nudged` has for each block the actual `values`, with `NUDGE` more of that block."""

    weights: Floats
    values: Floats
    nudged: Floats


def resample(
    scores: Scores,
    values: Floats | None = None,
    *,
    label: int | None = None,
    cells: Ints | None = None,
    width: int = 1,
    imagined: Floats | None = None,
    seed: int = 0,
) -> Resampled:
    """For each replicate, the sums of the weights and of each column of `values`.

    Two classes are the two sides. More are pooled, so that memory does not grow with their number: into the rest
    and `label`, or without one into a single side. One seed gives the same replicates however the rows are divided.

    `cells` divides each side into `width` parts, such as by the action taken. Each side then gets one imagined row,
    spread over its cells (Jeffreys' prior), so that a sample without a single miss does not rule misses out.
    `imagined` has that row's `values`, as sides by cells by columns.
    """
    random = np.random.default_rng(seed)
    two_classes = scores.probabilities.shape[1] == 1
    side = scores.classes if two_classes else np.equal(scores.classes, -1 if label is None else label).astype(np.int64)
    sides = 2 if two_classes or label is not None else 1
    units = None if scores.groups is None else np.unique(scores.groups, return_inverse=True)[1]
    count = len(scores) if units is None else int(units.max()) + 1
    blocks = min(count, BLOCKS)
    dealt = (
        np.arange(count, dtype=np.uint16) if count == blocks else random.integers(blocks, size=count, dtype=np.uint16)
    )
    columns = np.empty((0, len(scores))) if values is None else np.ascontiguousarray(values.T)
    sums = np.zeros((blocks, sides, width + len(columns)))
    within = np.zeros(len(scores), np.int64) if cells is None else cells
    _add_up(sums, dealt if units is None else dealt[units], side, within, scores.weights, columns)

    replicates: Floats = np.tensordot(random.standard_exponential((REPLICATES, blocks)), sums, axes=1)
    drawn = Sums(replicates[..., :width], replicates[..., width:])
    actual = sums[..., :width].sum(axis=(0, 2))
    if cells is not None:
        rows = np.bincount(side, minlength=sides)
        mean_weights = np.where(rows > 0, actual / rows.clip(1), scores.weights.mean())
        prior = random.standard_gamma(1 / width, (REPLICATES, sides, width)) * mean_weights[:, None]
        drawn.weights[:] += prior
        if imagined is not None:
            drawn.values[:] += np.einsum("rsc,scv->rsv", prior, imagined)
    nudged = sums.sum(axis=0) + NUDGE * sums
    for each in (replicates, nudged):
        weight = each[..., :width].sum(axis=2)
        if scores.fixed_shares:
            scale = actual / np.where(weight > 0, weight, 1)
        else:
            scale = actual.sum() / weight.sum(axis=1, keepdims=True)
        each *= scale[:, :, None]
    return Resampled(*drawn, nudged[..., width:])


def interval(replicates: Floats, estimate: float | None) -> list[float] | None:
    """The middle 95% of the replicates, widened if need be to hold the estimate."""
    usable = np.sort(replicates[np.isfinite(replicates)])
    if estimate is None or not len(usable):
        return None
    tail = len(usable) // 40
    low, high = usable[[tail, -1 - tail]].tolist()
    return [min(low, estimate), max(high, estimate)]


def long_tailed_interval(replicates: Floats, nudged: Floats, estimate: float | None) -> list[float] | None:
    """For money. A sample of skewed amounts usually lacks the largest, and no reweighting of it can bring them in.

    So each end allows for one more block, as Fay and Feuer's interval for a weighted sum of counts does. Its size is
    how far the block that most moves the figure that way stands out from the one `TAIL_BLOCKS` behind it, which is
    next to nothing where amounts are alike. `nudged` is the figure from `Resampled.nudged`.
    """
    pulls = np.sort(nudged[np.isfinite(nudged)]) / NUDGE
    if (behind := min(TAIL_BLOCKS, len(pulls) // 2)) == 0:
        return interval(replicates, estimate)
    down = interval(replicates + _UNSEEN_WEIGHTS * (pulls[0] - pulls[behind]), estimate)
    up = interval(replicates + _UNSEEN_WEIGHTS * (pulls[-1] - pulls[-1 - behind]), estimate)
    return down and up and [down[0], up[1]]


@kernel
def _add_up(sums: Floats, blocks: Ints, sides: Ints, cells: Ints, weights: Floats, columns: Floats) -> None:
    """Into blocks by sides by (each cell's weight, then each of `columns`)."""
    width = sums.shape[2] - len(columns)
    for row in range(len(weights)):
        block, side = blocks[row], np.uint64(sides[row])
        sums[block, side, np.uint64(cells[row])] += weights[row]
        for column in range(len(columns)):
            sums[block, side, np.uint64(width + column)] += weights[row] * columns[column, row]
