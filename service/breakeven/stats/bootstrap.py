"""A Bayesian bootstrap of sums over rows, at a cost that hardly grows with the rows.

Rows are assigned at random to blocks (whole groups, where rows are grouped), and each replicate reweights the
blocks. Every figure that has an interval is a function of such sums.
"""

from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints, kernel
from breakeven.stats.scores import Scores

REPLICATES = 2000
BLOCKS = 500
TAIL_BLOCKS = 9  # How far down the ranking `long_tailed_interval` looks for an ordinary block.
NUDGE = 0.01  # The finite-difference step that measures a block's influence.

# Exponential weights for the extra block of `long_tailed_interval`. Sorted quantiles do, as the replicates are random.
_UNSEEN_WEIGHTS = -np.log((np.arange(REPLICATES) + 0.5) / REPLICATES)


class Sums(NamedTuple):
    """Weighted sums over rows, kept apart by side: the negatives and the positives."""

    weights: Floats  # The last two axes are sides by cells.
    values: Floats  # The last two axes are sides by columns.


class Resampled(NamedTuple):
    """The `Sums` of each replicate. `nudged[b]` is the observed `values` with block `b` upweighted by `NUDGE`."""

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
    """Bootstrap the sums of the rows' weights and of each weighted column of `values`.

    Two classes are the two sides. More are pooled, so that memory does not grow with their number: into the rest
    and `label`, or without one into a single side. One seed gives the same replicates however the rows are divided.

    `cells` divides each side into `width` parts, such as by the action taken. Each side then gets one prior row,
    spread over its cells (Jeffreys' prior), so that a sample without a single miss does not rule misses out.
    `imagined` holds the prior row's `values`, as sides by cells by columns.
    """
    random = np.random.default_rng(seed)
    two_classes = scores.probabilities.shape[1] == 1
    side = scores.classes if two_classes else np.equal(scores.classes, -1 if label is None else label).astype(np.int64)
    sides = 2 if two_classes or label is not None else 1
    units = None if scores.groups is None else np.unique(scores.groups, return_inverse=True)[1]
    count = len(scores) if units is None else int(units.max()) + 1
    blocks = min(count, BLOCKS)
    block_of = np.arange(count, dtype=np.uint16) if count == blocks else random.integers(0, blocks, count, np.uint16)
    columns = np.empty((0, len(scores))) if values is None else np.ascontiguousarray(values.T)
    sums = np.zeros((blocks, sides, width + len(columns)))
    within = np.zeros(len(scores), np.int64) if cells is None else cells
    _add_up(sums, block_of if units is None else block_of[units], side, within, scores.weights, columns)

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
    for sample in (replicates, nudged):
        weight = sample[..., :width].sum(axis=2)
        if scores.fixed_shares:
            scale = actual / np.where(weight > 0, weight, 1)
        else:
            scale = actual.sum() / weight.sum(axis=1, keepdims=True)
        sample *= scale[:, :, None]
    return Resampled(*drawn, nudged[..., width:])


def resample_blocks(blocks: Ints, sizes: Floats, sums: Floats, seed: int = 0) -> tuple[Floats, Floats]:
    """Bootstrap columns that are already summed by block, and return their replicates and their `nudged` sums.

    Each row of `sums` adds up `sizes` rows of the block `blocks`. Every replicate has as many rows as the sample.
    """
    kept = sizes > 0
    pooled = Scores(np.empty((kept.sum(), 0)), np.zeros(kept.sum(), np.int64), sizes[kept], groups=blocks[kept])
    drawn = resample(pooled, sums[kept] / sizes[kept, None], seed=seed)
    return drawn.values[:, 0], drawn.nudged[:, 0]


def interval(replicates: Floats, estimate: float | None) -> list[float] | None:
    """The middle 95% of the replicates, widened if need be to hold the estimate."""
    usable = np.sort(replicates[np.isfinite(replicates)])
    if estimate is None or not len(usable):
        return None
    tail = len(usable) // 40
    low, high = usable[[tail, -1 - tail]].tolist()
    return [min(low, estimate), max(high, estimate)]


def long_tailed_interval(replicates: Floats, nudged: Floats, estimate: float | None) -> list[float] | None:
    """A 95% interval for money, widened because a sample of skewed amounts usually lacks the largest ones.

    No reweighting can bring those in, so each end allows for one more block, as Fay and Feuer's interval for a weighted
    sum of counts does. Its size is the gap between the most influential block in that direction and the one
    `TAIL_BLOCKS` behind it, which is tiny if amounts are alike. `nudged` is the figure from `Resampled.nudged`.
    """
    influences = np.sort(nudged[np.isfinite(nudged)]) / NUDGE
    if (behind := min(TAIL_BLOCKS, len(influences) // 2)) == 0:
        return interval(replicates, estimate)
    down = interval(replicates + _UNSEEN_WEIGHTS * (influences[0] - influences[behind]), estimate)
    up = interval(replicates + _UNSEEN_WEIGHTS * (influences[-1] - influences[-1 - behind]), estimate)
    return down and up and [down[0], up[1]]


@kernel
def _add_up(sums: Floats, blocks: Ints, sides: Ints, cells: Ints, weights: Floats, columns: Floats) -> None:
    """Add each row into `sums`, whose axes are blocks, sides, and each cell's weight followed by each column."""
    width = sums.shape[2] - len(columns)
    for row in range(len(weights)):
        block, side = blocks[row], np.uint64(sides[row])
        sums[block, side, np.uint64(cells[row])] += weights[row]
        for column in range(len(columns)):
            sums[block, side, np.uint64(width + column)] += weights[row] * columns[column, row]
