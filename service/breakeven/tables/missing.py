"""Emptying the cells that hold a code for no value."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from breakeven.errors import option
from breakeven.features.missing import MissingCode, MissingCodes
from breakeven.features.text import category_key
from breakeven.tables.categories import gap_note
from breakeven.tables.numbers import narrowed
from breakeven.tables.source import Chunk, TypedColumn, fits_a_cell


def with_columns(codes: Sequence[MissingCode], table: Chunk, spared: Collection[str]) -> tuple[MissingCode, ...]:
    """Each code under its column's header. One that names no column goes to all but the `spared`."""
    headers = table.frame.columns
    others = [header for header in headers if header not in spared]
    return tuple(
        MissingCode(header, code)
        for column, code in codes
        for header in ([table.origin.find(headers, column, option("missing"))] if column else others)
    )


def emptied(cells: pl.Series, codes: MissingCodes) -> pl.Series:
    """Before a column's type is settled, so that the codes have no say in it."""
    if cells.dtype.is_numeric():
        found = cells.cast(pl.Float64).is_in(codes.numbers)
    elif fits_a_cell(cells.dtype):
        text = cells.cast(pl.String)
        distinct = text.unique().drop_nulls()
        # Of plain numbers, only the few that equal a code are worth a look in Python.
        suspects = distinct.filter(_is_suspect(distinct.cast(pl.Float64, strict=False), codes))
        found = text.is_in([each for each in suspects if category_key(each) in codes.keys])
    else:
        return cells
    return pl.select(pl.when(~found).then(cells)).to_series().alias(cells.name) if found.any() else cells


def _is_suspect(numbers: pl.Series, codes: MissingCodes) -> pl.Series:
    return (numbers.is_in(codes.numbers) | ~numbers.is_finite()).fill_null(True)


def finished(column: TypedColumn, codes: MissingCodes, gaps: int) -> TypedColumn:
    """Numbers show only once read that they are codes, as -999,0 does. `gaps` counts the cells emptied before."""
    values = emptied(column.values, codes) if column.kind == "number" else column.values
    if not (gaps := gaps + column.values.count() - values.count()):
        return column
    (note,) = gap_note(pl.Series([each.code for each in codes.declared]))
    values = narrowed(values) if values.dtype.is_float() else values
    return replace(column, values=values, notes=[*column.notes, f"{note} in {gaps:,} row(s)"])
