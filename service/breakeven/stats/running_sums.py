"""Sums of columns by key, accumulated a page at a time in memory that does not grow with the rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from breakeven.compiled import Ints, kernel

# A table is kept to about this many rows, by merging neighbouring values of its `detail` key while it has many.
MOST_ROWS, FEWEST_DETAILS = 40_000, 64


class RunningSums:
    """A table with a row for each combination of the `keys`, which holds the sum of every other column.

    `detail` names one more key, an integer such as a histogram's bin. It is halved as often as it takes to keep the
    table small, so a few rows are kept exactly, and many at the finest resolution that fits.
    """

    def __init__(self, *keys: str, detail: str | None = None) -> None:
        self._keys, self._detail = [*keys, *filter(None, [detail])], detail
        self._parts: list[pl.DataFrame] = []
        self._divisor = 1

    def add(self, rows: pl.DataFrame) -> None:
        self._append(sum_by(self._divided(rows, self._divisor), self._keys))

    def empty_copy(self) -> "RunningSums":
        return RunningSums(*(key for key in self._keys if key != self._detail), detail=self._detail)

    def merge(self, other: "RunningSums") -> None:
        """Add the sums of a table with the same keys, at the coarser of the two resolutions."""
        table = other.table
        if other._divisor > self._divisor:
            self._parts = [self._divided(part, other._divisor // self._divisor) for part in self._parts]
            self._divisor = other._divisor
        self._append(self._divided(table, self._divisor // other._divisor))

    def coarsen(self, most_details: int) -> None:
        """Merge neighbouring values of the `detail` key until at most this many are left."""
        table, factor = self.table, 1
        if self._detail:
            details = np.sort(table[self._detail].to_numpy())
            while np.count_nonzero(np.diff(details // factor)) >= most_details:
                factor *= 2
        if factor > 1:
            self._parts, self._divisor = [sum_by(self._divided(table, factor), self._keys)], factor * self._divisor

    def _divided(self, rows: pl.DataFrame, divisor: int) -> pl.DataFrame:
        return rows.with_columns(pl.col(self._detail) // divisor) if self._detail and divisor > 1 else rows

    def _append(self, sums: pl.DataFrame) -> None:
        self._parts.append(sums)
        if sum(map(len, self._parts[1:])) > max(len(self._parts[0]), MOST_ROWS) or len(self._parts) > 100:
            self._compact()

    @property
    def table(self) -> pl.DataFrame:
        """The sums so far. Something must have been added, if only an empty frame."""
        if len(self._parts) > 1:
            self._compact()
        return self._parts[0]

    def _compact(self) -> None:
        table = sum_by(pl.concat(self._parts), self._keys)
        while self._detail and len(table) > MOST_ROWS and table[self._detail].n_unique() > FEWEST_DETAILS:
            table, self._divisor = sum_by(self._divided(table, 2), self._keys), 2 * self._divisor
        self._parts = [table]


def sum_by(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum the numbers and flags of the rows that share their keys, as floats. Text keeps its first value.

    NumPy adds in the order of the rows, so that the same rows always give the same sums, to the last bit.

    >>> sum_by(pl.DataFrame({"key": ["a", "b", "a"], "flag": [True, False, True]}), ["key"]).rows()
    [('a', 2.0), ('b', 0.0)]
    """
    groups, starts = _number_groups(np.array([_as_whole_numbers(rows[key]) for key in keys], np.int64))
    sums = pl.DataFrame(
        _first_values(column, starts)
        if column.name in keys or column.dtype == pl.String
        else pl.Series(column.name, np.bincount(groups, column.to_numpy(), len(starts)), pl.Float64)
        for column in rows.get_columns()
    )
    return with_copied_text(sums)


def _as_whole_numbers(key: pl.Series) -> Ints:
    """Return numbers that are equal where a key's values are."""
    is_whole = (key.dtype.is_integer() or key.dtype == pl.Boolean) and not key.has_nulls()
    return (key if is_whole else key.rank("dense").fill_null(0)).to_numpy()


def _first_values(column: pl.Series, starts: Ints) -> pl.Series:
    # NumPy is quicker, since each of Polars' operations is handed to another thread.
    if column.dtype.is_integer() and not column.has_nulls():
        return pl.Series(column.name, column.to_numpy()[starts])
    return column.gather(starts)


@kernel
def _number_groups(keys: Ints) -> tuple[Ints, Ints]:
    """Return each row's group, numbered in the order of first appearance, and each group's first row.

    `keys` has a line for each key. `slots` is a hash table of group numbers, with linear probing, at most half full.
    """
    rows, bits, found = keys.shape[1], 1, 0
    while 1 << bits < 2 * rows:
        bits += 1
    slots, groups, starts = np.full(1 << bits, -1), np.empty(rows, np.int64), np.empty(rows, np.int64)
    for row in range(rows):
        hashed = np.uint64(0)
        for key in range(len(keys)):
            hashed = (hashed + np.uint64(keys[key, row])) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(hashed >> np.uint64(64 - bits))
        while slots[slot] >= 0:
            first, key = starts[slots[slot]], 0
            while key < len(keys) and keys[key, first] == keys[key, row]:
                key += 1
            if key == len(keys):
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], starts[found] = found, row
            found += 1
        groups[row] = slots[slot]
    return groups, starts[:found]


def with_copied_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the text of some rows of a page. Otherwise they keep all of that page's text in memory."""
    return rows.with_columns(pl.col(pl.String) + "") if pl.String in rows.dtypes else rows
