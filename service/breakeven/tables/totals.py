"""Detecting an unlabelled totals row: a last row that holds the sums of the rows above."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import polars as pl

from breakeven.tables.source import Chunk, listing

# A sum of fewer terms than this can equal the last value by chance.
_FEW_TERMS = 5


class Totals:
    """Detects a totals row from running sums of the numeric columns, so that no second pass is needed."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._terms: defaultdict[str, int] = defaultdict(int)
        self._last: dict[str, float | None] = {}

    def add(self, numbers: Sequence[pl.Series]) -> None:
        """Add a chunk's numeric columns to the running sums, and remember its last row."""
        for column in numbers:
            self._sums[column.name] += cast(float, column.mean() or 0) * column.count()
            if self._terms[column.name] <= _FEW_TERMS:
                self._terms[column.name] += int((column > 0).sum())
            self._last[column.name] = column[-1]

    def refuse_totals_row(self, last: Chunk) -> None:
        filled = {name: value for name, value in self._last.items() if value is not None}
        sums = [
            name
            for name, value in filled.items()
            if value > 1 and self._terms[name] > _FEW_TERMS and math.isclose(self._sums[name], 2 * value, rel_tol=1e-6)
        ]
        if len(sums) > 2 or 2 * len(sums) > len(filled):
            raise last.origin.error(
                f"this is a totals row, not a case: it holds the sum of {listing(sums, 4)}. Delete it",
                last.positions[-1],
            )
