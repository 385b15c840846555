"""Turning the cells that hold a declared missing-value code into nulls."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from breakeven.errors import option
from breakeven.features.missing import MissingCode, MissingCodes
from breakeven.features.text import category_key
from breakeven.tables.categories import read_as_missing_note
from breakeven.tables.numbers import narrowed
from breakeven.tables.source import Chunk, TypedColumn, fits_a_cell


def bind_codes(codes: Sequence[MissingCode], table: Chunk, exempt: Collection[str]) -> tuple[MissingCode, ...]:
    """Tie each missing-value code to a header. A code that names no column applies to all but the `exempt` ones."""
    headers = table.frame.columns
    others = [header for header in headers if header not in exempt]
    return tuple(
        MissingCode(header, code)
        for column, code in codes
        for header in ([table.origin.find(headers, column, option("missing"))] if column else others)
    )


def codes_to_null(cells: pl.Series, codes: MissingCodes) -> pl.Series:
    """Replace the missing-value codes with nulls. This precedes type inference, so that they do not affect it."""
    if cells.dtype.is_numeric():
        is_code = cells.cast(pl.Float64).is_in(codes.numbers)
    elif fits_a_cell(cells.dtype):
        text = cells.cast(pl.String)
        distinct = text.unique().drop_nulls()
        # Of plain numbers, only the few that equal a code are worth a look in Python.
        numbers = distinct.cast(pl.Float64, strict=False)
        suspects = distinct.filter((numbers.is_in(codes.numbers) | ~numbers.is_finite()).fill_null(True))
        is_code = text.is_in([cell for cell in suspects if category_key(cell) in codes.keys])
    else:
        return cells
    return pl.select(pl.when(~is_code).then(cells)).to_series().alias(cells.name) if is_code.any() else cells


def null_parsed_codes(column: TypedColumn, codes: MissingCodes, nulled: int) -> TypedColumn:
    """Null the missing-value codes that match only once parsed. The note also counts the `nulled` found earlier."""
    values = codes_to_null(column.values, codes) if column.kind == "number" else column.values
    if not (nulled := nulled + column.values.count() - values.count()):
        return column
    (note,) = read_as_missing_note(pl.Series([missing.code for missing in codes.declared]))
    values = narrowed(values) if values.dtype.is_float() else values
    return replace(column, values=values, notes=[*column.notes, f"{note} in {nulled:,} row(s)"])
