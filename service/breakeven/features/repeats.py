"""Telling duplicates of a row from rows that are equal by chance.

Equal rows are duplicates when the rest of the table makes so many of them too unlikely. But columns can depend on one
another in ways that this does not see. So rows of mostly zeros need stronger evidence, and the labels have the last
word: duplicates share their label, and rows that are equal by chance need not.
"""

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats, Ints

# Equal rows do not count as duplicates if this many copies are expected by chance.
_EXPECTED_BY_CHANCE = 0.5
_ALWAYS_SIGNIFICANT, _FALSE_DISCOVERY_RATE = 0.001, 0.05
# Stronger evidence is a p-value this small, or that this share of some class's distinct rows are repeated too.
_BEYOND_DOUBT, _WIDESPREAD = 1e-15, 0.1
# Equal rows are not duplicates if their labels differ at least this share as often as those of any two rows do.
_NATURAL_DISAGREEMENT = 0.2


def duplicate_sets(frame: pl.DataFrame, classes: Ints) -> Ints:
    """Number each set of duplicate rows from 1, and give every other row 0. `frame` must not hold the label."""
    if not frame.width or not frame.is_duplicated().any():
        return np.zeros(len(classes), np.int64)
    groups, expected = expected_equal_rows(frame)
    sizes = np.bincount(groups)
    first = np.unique(groups, return_index=True)[1]
    p_values, suspects = np.ones(len(sizes)), (sizes > 1) & (expected[first] < _EXPECTED_BY_CHANCE)
    p_values[suspects] = poisson_tail(sizes[suspects] - 1, expected[first][suspects])
    unlikely = _discoveries(p_values)
    mixed = np.bincount(groups, classes != classes[first][groups]) > 0
    shares = np.bincount(classes) / len(classes)
    mixed_by_chance = (1 - (shares ** sizes[unlikely, None]).sum(axis=1)).sum()
    if mixed[unlikely].sum() >= max(_NATURAL_DISAGREEMENT * mixed_by_chance, 3):
        return np.zeros(len(classes), np.int64)
    if (np.bincount(classes[first], unlikely) < _WIDESPREAD * np.bincount(classes[first]).clip(50)).all():
        unlikely &= (expected[first] < _BEYOND_DOUBT) | ~_mostly_usual(frame)[first]
    return np.where(unlikely[groups], groups + 1, 0)


def expected_equal_rows(frame: pl.DataFrame) -> tuple[Ints, Floats]:
    """Group equal rows. Return each row's group, and how many equal rows it is expected to have by chance.

    Columns are taken from the coarsest to the finest. The estimate is the number of other rows that agree on the
    first few, times each later value's own share. The largest such estimate is used, which favours chance.
    """
    codes = sorted((dense_codes(column) for column in frame), key=np.max)
    rows = len(frame)
    agreeing = [np.full(rows, rows, np.int32)]
    groups: Ints = np.zeros(rows, np.int64)
    for column in codes:
        groups = dense_codes(pl.Series(groups * (column.max() + 1) + column)) - 1
        agreeing.append(np.bincount(groups).astype(np.int32)[groups])
    group_sizes = agreeing.pop()
    expected, later = np.zeros(rows), np.ones(rows)
    for column, count in zip(reversed(codes), reversed(agreeing), strict=True):
        later *= (np.bincount(column)[column] - group_sizes + 1) / (rows - group_sizes + 1)
        expected = np.maximum(expected, (count - group_sizes) * later)
    # Where one row's copies fill much of the table, too few others remain for an estimate, so they count as chance.
    return groups, np.where(group_sizes > rows / 20 + 10, group_sizes, expected)


def poisson_tail(counts: Ints, means: Floats) -> Floats:
    """The Poisson probability P(X >= count), for counts of at least 1 and means under 1. The server has no SciPy.

    >>> poisson_tail(np.array([1, 2]), np.array([0.5, 0.5])).round(4).tolist()
    [0.3935, 0.0902]
    """
    log_factorials = np.cumsum(np.log(np.arange(1, counts.max(initial=0) + 1)))
    with np.errstate(divide="ignore"):
        first = np.exp(counts * np.log(means) - means - log_factorials[counts - 1])
    later = np.cumprod(means[:, None] / (counts[:, None] + np.arange(1, 18)), axis=1)
    return np.asarray(first * (1 + later.sum(axis=1)))


def dense_codes(column: pl.Series) -> Ints:
    """Rank the values densely from 1, with 0 for a missing value."""
    return column.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _mostly_usual(frame: pl.DataFrame) -> Bools:
    """A mask of the rows in which most values are their column's majority value."""
    usual = (np.bincount(codes)[codes] > len(codes) / 2 for codes in map(dense_codes, frame))
    return np.asarray(sum(usual) > frame.width / 2)


def _discoveries(p_values: Floats) -> Bools:
    """A mask of the significant p-values by Benjamini-Hochberg, so that many unlikely repeats support each other."""
    ordered = np.sort(p_values)
    passing = ordered[ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(ordered)]
    return np.asarray(p_values <= passing.max(initial=_ALWAYS_SIGNIFICANT))
