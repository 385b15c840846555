"""Telling duplicates of a row from rows that are equal by chance.

Equal rows are duplicates when the rest of the table makes so many of them too unlikely. But columns can depend on one
another in ways that this does not see. So rows of mostly zeros need stronger evidence, and the labels have the last
word: duplicates share their label, and rows that are equal by chance need not.
"""

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats, Ints

# A row is too plain to have duplicates if chance alone gives it this many equal rows.
PLAIN = 0.5
_UNLIKELY_ALONE, _FALSE_DISCOVERIES = 0.001, 0.05
# Stronger evidence is a chance this small, or that this share of some class's distinct rows are repeated too.
_BEYOND_DOUBT, _WIDESPREAD = 1e-15, 0.1
# Equal rows are not duplicates if their labels differ at least this share as often as those of any two rows do.
_NATURAL_DISAGREEMENT = 0.2


def duplicate_sets(frame: pl.DataFrame, classes: Ints) -> Ints:
    """A code from 1 for each set of duplicate rows, and 0 for every other row. `frame` must not hold the label."""
    if not frame.width or not frame.is_duplicated().any():
        return np.zeros(len(classes), np.int64)
    twins, expected = expected_twins(frame)
    sizes = np.bincount(twins)
    first = np.unique(twins, return_index=True)[1]
    chances, suspects = np.ones(len(sizes)), (sizes > 1) & (expected[first] < PLAIN)
    chances[suspects] = poisson_tail(sizes[suspects] - 1, expected[first][suspects])
    unlikely = _discoveries(chances)
    mixed = np.bincount(twins, classes != classes[first][twins]) > 0
    shares = np.bincount(classes) / len(classes)
    mixed_by_chance = (1 - (shares ** sizes[unlikely, None]).sum(axis=1)).sum()
    if mixed[unlikely].sum() >= max(_NATURAL_DISAGREEMENT * mixed_by_chance, 3):
        return np.zeros(len(classes), np.int64)
    if (np.bincount(classes[first], unlikely) < _WIDESPREAD * np.bincount(classes[first]).clip(50)).all():
        unlikely &= (expected[first] < _BEYOND_DOUBT) | ~_mostly_usual(frame)[first]
    return np.where(unlikely[twins], twins + 1, 0)


def expected_twins(frame: pl.DataFrame) -> tuple[Ints, Floats]:
    """A code that equal rows share; and for each row, how many equal ones the rest of the table leads one to expect.

    Columns are taken from the coarsest to the finest. The estimate is the number of other rows that agree on the
    first few, times each later value's own share. It takes the most that any such point gives, in nature's favour.
    """
    codes = sorted((dense_codes(column) for column in frame), key=np.max)
    rows = len(frame)
    agreeing = [np.full(rows, rows, np.int32)]
    twins: Ints = np.zeros(rows, np.int64)
    for column in codes:
        twins = dense_codes(pl.Series(twins * (column.max() + 1) + column)) - 1
        agreeing.append(np.bincount(twins).astype(np.int32)[twins])
    own = agreeing.pop()
    expected, later = np.zeros(rows), np.ones(rows)
    for column, count in zip(reversed(codes), reversed(agreeing), strict=True):
        later *= (np.bincount(column)[column] - own + 1) / (rows - own + 1)
        expected = np.maximum(expected, (count - own) * later)
    # A row that fills much of the table leaves few others to go by.
    return twins, np.where(own > rows / 20 + 10, own, expected)


def poisson_tail(counts: Ints, means: Floats) -> Floats:
    """The chance of each count or more, for counts of at least 1 and means under 1. The server has no SciPy.

    >>> poisson_tail(np.array([1, 2]), np.array([0.5, 0.5])).round(4).tolist()
    [0.3935, 0.0902]
    """
    log_factorials = np.cumsum(np.log(np.arange(1, counts.max(initial=0) + 1)))
    with np.errstate(divide="ignore"):
        first = np.exp(counts * np.log(means) - means - log_factorials[counts - 1])
    later = np.cumprod(means[:, None] / (counts[:, None] + np.arange(1, 18)), axis=1)
    return np.asarray(first * (1 + later.sum(axis=1)))


def dense_codes(column: pl.Series) -> Ints:
    """From 1 in the values' order, and 0 for missing."""
    return column.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _mostly_usual(frame: pl.DataFrame) -> Bools:
    """The rows in which most values are ones that most rows have."""
    usual = (np.bincount(codes)[codes] > len(codes) / 2 for codes in map(dense_codes, frame))
    return np.asarray(sum(usual) > frame.width / 2)


def _discoveries(chances: Floats) -> Bools:
    """Benjamini and Hochberg's procedure, so that many unlikely repeats vouch for one another."""
    ordered = np.sort(chances)
    passing = ordered[ordered <= _FALSE_DISCOVERIES * np.arange(1, len(ordered) + 1) / len(ordered)]
    return np.asarray(chances <= passing.max(initial=_UNLIKELY_ALONE))
