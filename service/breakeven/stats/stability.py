"""How far apart two samples' counts over the same bins are, and whether chance could explain it."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

BinCounts = NDArray[Any]


def psi(expected: BinCounts, actual: BinCounts) -> float:
    """The population stability index, `sum((a - e) * log(a / e))` over the bins' shares.

    So that the sum is finite, an empty bin counts as half a row, capped at the other sample's share of that bin.

    >>> round(psi(np.array([50, 50]), np.array([30, 70])), 4)
    0.1695
    """
    used = (expected > 0) | (actual > 0)
    before, after = expected[used] / expected.sum(), actual[used] / actual.sum()
    before = np.where(before > 0, before, np.minimum(0.5 / expected.sum(), after))
    after = np.where(after > 0, after, np.minimum(0.5 / actual.sum(), before))
    return float((after - before) @ np.log(after / before))


def distributions_differ(first: BinCounts, second: BinCounts, level: float) -> bool:
    """Whether a G-test, `G = 2 * sum(observed * log(observed / expected))`, rejects one distribution at `level`."""
    counts = np.stack((first, second))[:, first + second > 0]
    freedom = counts.shape[1] - 1
    if not freedom or not counts.sum(axis=1).all():
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    seen = counts > 0
    statistic = 2 * counts[seen] @ np.log(counts[seen] / expected[seen])
    # Wilson and Hilferty's form of the chi-squared quantile, which spares the server from loading SciPy.
    variance = 2 / (9 * freedom)
    return bool(statistic > freedom * (1 - variance + NormalDist().inv_cdf(1 - level) * variance**0.5) ** 3)
