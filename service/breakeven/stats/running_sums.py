"""Sums of columns by key, accumulated a page at a time in memory that does not grow with the rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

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
        if self._detail and self._divisor > 1:
            rows = rows.with_columns(pl.col(self._detail) // self._divisor)
        self._parts.append(sum_by(rows, self._keys))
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
            table, self._divisor = sum_by(table.with_columns(pl.col(self._detail) // 2), self._keys), 2 * self._divisor
        self._parts = [table]


def sum_by(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum the numbers and flags of the rows that share their keys, as floats. Text keeps its first value.

    NumPy adds in the order of the rows, so that the same rows always give the same sums, to the last bit.

    >>> sum_by(pl.DataFrame({"key": ["a", "b", "a"], "flag": [True, False, True]}), ["key"]).rows()
    [('a', 2.0), ('b', 0.0)]
    """
    numbered = rows.select(keys).with_row_index("first_row")
    first_rows = numbered.select(pl.col("first_row").first().over(keys)).to_series().to_numpy()
    is_first = first_rows == np.arange(len(rows))
    groups, starts = (is_first.cumsum() - 1)[first_rows], np.flatnonzero(is_first)
    sums = pl.DataFrame(
        column.gather(starts)
        if column.name in keys or column.dtype == pl.String
        else pl.Series(column.name, np.bincount(groups, column.to_numpy(), len(starts)), pl.Float64)
        for column in rows.get_columns()
    )
    return with_own_text(sums)


def with_own_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the text of some rows of a page. Otherwise they keep all of that page's text in memory."""
    return rows.with_columns(pl.col(pl.String) + "") if pl.String in rows.dtypes else rows
