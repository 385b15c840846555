"""A column's distinct values, as categories are compared."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from breakeven.compiled import Ints
from breakeven.features.text import level_key


class Levels(NamedTuple):
    """A column's levels in order, each in its commonest spelling, with its rows; and each distinct value's code."""

    names: list[str]
    rows: list[int]
    values: pl.Series
    codes: list[int]


def count_levels(column: pl.Series) -> Levels:
    counted = column.drop_nulls().rename("value").value_counts(name="rows")
    values = counted["value"].to_list()
    keys = [level_key(value) for value in values]
    spellings: dict[str, Counter[str]] = {}
    for value, key, rows in zip(values, keys, counted["rows"], strict=True):
        spellings.setdefault(key, Counter())[value if isinstance(value, str) else key] += rows
    order = sorted(spellings, key=float if column.dtype.is_numeric() else str)
    code = {key: at for at, key in enumerate(order)}
    names = [max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in order]
    return Levels(names, [spellings[key].total() for key in order], counted["value"], [code[key] for key in keys])


def level_codes(column: pl.Series) -> tuple[list[str], Ints]:
    """A column's levels, and each row's code, with -1 for missing."""
    levels = count_levels(column)
    if not levels.names:
        return [], np.full(len(column), -1)
    if len(levels.values) == 2 and not column.has_nulls():
        # The usual target, at a tenth of the cost.
        return levels.names, np.array(levels.codes).take((column == levels.values[1]).cast(pl.UInt8).to_numpy())
    codes = column.replace_strict(levels.values, levels.codes, return_dtype=pl.Int64)
    return levels.names, codes.fill_null(-1).to_numpy(writable=True)


def keys_of(column: pl.Series) -> pl.Series:
    """Text that is equal where the values are the same category, whatever type each file gave them."""
    if column.dtype.is_integer() or not column.count():
        return column.cast(pl.String)
    values = column.drop_nulls().unique()
    return column.replace_strict(values, list(map(level_key, values)), default=None, return_dtype=pl.String)
