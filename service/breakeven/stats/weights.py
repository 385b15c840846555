"""Calculations on rows that are weighted or grouped."""

import numpy as np

from breakeven.compiled import Floats, Ints

DECILES = 10


def effective_size(weights: Floats) -> float:
    """Kish's effective sample size: `sum(w)^2 / sum(w^2)`, the number of equal rows that give as precise a mean.

    >>> effective_size(np.array([1.0, 1.0, 4.0]))
    2.0
    """
    return float(weights.sum() ** 2 / (weights @ weights))


def decile_edges(values: Floats, weights: Floats) -> Floats:
    """The nine values that cut the rows into tenths by weight. A common value can be several of them."""
    return np.quantile(values, np.arange(1, DECILES) / DECILES, weights=weights, method="inverted_cdf")


def group_indices(groups: Ints | None, rows: int) -> Ints:
    """Number each row's group from 0, with no gaps. With no groups, each of the `rows` is a group by itself.

    >>> group_indices(np.array([7, 3, 7]), 3).tolist(), group_indices(None, 3).tolist()
    ([1, 0, 1], [0, 1, 2])
    """
    return np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
