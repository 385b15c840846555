"""A column's distinct levels, where values that differ only in spelling count as one."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from breakeven.compiled import Ints
from breakeven.features.text import level_key


class Levels(NamedTuple):
    """A column's sorted levels, in their commonest spellings, with row counts; and each raw value's level code."""

    names: list[str]
    rows: list[int]
    values: pl.Series
    codes: list[int]


def count_levels(column: pl.Series) -> Levels:
    """Count a column's levels, merging the spellings of each under its commonest one."""
    counted = column.drop_nulls().rename("value").value_counts(name="rows")
    values = counted["value"].to_list()
    keys = [level_key(value) for value in values]
    spellings: dict[str, Counter[str]] = {}
    for value, key, rows in zip(values, keys, counted["rows"], strict=True):
        spellings.setdefault(key, Counter())[value if isinstance(value, str) else key] += rows
    order = sorted(spellings, key=float if column.dtype.is_numeric() else str)
    code = {key: index for index, key in enumerate(order)}
    names = [max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in order]
    return Levels(names, [spellings[key].total() for key in order], counted["value"], [code[key] for key in keys])


def level_codes(column: pl.Series) -> tuple[list[str], Ints]:
    """Return a column's levels, and each row's index among them, with -1 for missing."""
    levels = count_levels(column)
    if not levels.names:
        return [], np.full(len(column), -1)
    if len(levels.values) == 2 and not column.has_nulls():
        # The usual target, at a tenth of the cost.
        return levels.names, np.array(levels.codes).take((column == levels.values[1]).cast(pl.UInt8).to_numpy())
    codes = column.replace_strict(levels.values, levels.codes, return_dtype=pl.Int64)
    return levels.names, codes.fill_null(-1).to_numpy(writable=True)


def level_keys(column: pl.Series) -> pl.Series:
    """Convert a column to text keys that are equal for the same level, whatever type or spelling a file gave it."""
    if column.dtype.is_integer() or not column.count():
        return column.cast(pl.String)
    values = column.drop_nulls().unique()
    return column.replace_strict(values, list(map(level_key, values)), default=None, return_dtype=pl.String)
