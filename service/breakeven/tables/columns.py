"""Settling what each column of a whole table is: numbers, categories, booleans or dates."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import attrgetter

import polars as pl

from breakeven.errors import InputError, option
from breakeven.features.missing import MissingCodes
from breakeven.features.text import MISSING_NUMBER
from breakeven.options.reading import ReadOptions
from breakeven.tables.categories import as_booleans, clean, gap_note, trimmed
from breakeven.tables.dates import in_utc, read_dates
from breakeven.tables.missing import emptied, finished
from breakeven.tables.numbers import NumberReader, Numerals, narrowed, too_long, try_numbers, typed_numbers
from breakeven.tables.numeric_dates import numeric_dates
from breakeven.tables.precedent import Precedent
from breakeven.tables.source import Chunk, TypedColumn, fits_a_cell, quote

# More distinct numbers than this are measurements, not codes or bands such as 0, 1, 2 and "3 or more".
_MANY = 20
_LONGEST_CODE = 40
_BAND = r"(?i)^\s*(?:[<>≤≥]=?\s*\d+|\d+\s*(?:\+|or more|(?:-|to)\s*\d+)|(?:more than|over|under) \d+)\s*$"
# A necessary condition for `read_written`, which spares Python the cells that are plainly words or codes.
_MAYBE_NUMBER = r"^\W*(?:\pL{2,3}\W*|\pL\$\W*)?\d[\d\W]*(?:[eE]\W?\d+\W*)?(?:\pL{2,3}\W*|\pL\$\W*)?$"
_WITH_UNIT = r"^[-+]?[0-9][0-9.,]*(\s+[^0-9]{1,12}|[^0-9\s]{2,4})$"
# The hidden end of a code, as in the postcode 946xx.
_MASK = r"^[xX*#_]+$"


@dataclass(frozen=True)
class Wishes:
    """What the user said of the columns, by their names in the source."""

    categorical: Collection[str]
    numeric: Collection[str]
    expected: Collection[str]
    unused: Collection[str]
    options: ReadOptions
    precedent: Precedent
    time: Collection[str]
    missing: Mapping[str, MissingCodes]


def settle(table: Chunk, wishes: Wishes, reader: NumberReader) -> dict[str, TypedColumn]:
    cells = table.frame.with_columns(emptied(table.frame[name], codes) for name, codes in wishes.missing.items())
    columns = _settle(replace(table, frame=cells), wishes, reader)
    for name, codes in wishes.missing.items():
        columns[name] = finished(columns[name], codes, table.frame[name].count() - cells[name].count())
    return columns


def _settle(table: Chunk, wishes: Wishes, reader: NumberReader) -> dict[str, TypedColumn]:
    texts = table.frame.select(pl.col(pl.String)).drop(wishes.categorical, strict=False)
    tried = try_numbers(texts)
    # What each column shows by itself is found side by side. The rest goes in order, as columns inform one another.
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        numeric = dict(zip(tried, threads.map(_mostly_numbers, tried.values()), strict=True))
        numbers = {name: each for name, each in tried.items() if name in wishes.numeric or numeric[name]}
        threads.map(attrgetter("narrow"), numbers.values())
        padded = dict(zip(numbers, threads.map(_has_leading_zeros, numbers.values()), strict=True))
    witnesses = {name: each for name, each in numbers.items() if each.is_plain or not each.words.any()}
    columns = {}
    for cells in table.frame:
        name = cells.name
        try:
            if name in wishes.categorical:
                column = _category(_as_text(table, cells))
            elif padded.get(name) and name not in wishes.numeric:
                column = _category(cells, "codes with leading zeros")
            elif name in numbers:
                column = _numbers(table, {**witnesses, name: numbers[name]}, name, wishes, reader)
            elif name in tried:
                column = _words(table, tried[name], wishes)
            else:
                column = _typed(table, cells, wishes, reader)
        except InputError as error:
            if name not in wishes.unused:
                raise
            text = pl.Series(name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
            column = replace(_category(text), fault=error.message)
        if name not in wishes.numeric and name not in wishes.categorical:
            column = numeric_dates(table, column, wishes.options, wishes.precedent, name in wishes.time) or column
        try:
            table.refuse_long_cells(name)
        except InputError as error:
            if name in wishes.expected:
                raise
            # Free text may yet be left out, so the fault waits until the column is used.
            column = replace(column, fault=error.message)
        columns[name] = column
    return columns


def refuse_words(chunk: Chunk, numerals: Numerals, advice: str) -> None:
    if not numerals.is_plain and numerals.words.any():
        name = numerals.text.name
        raise chunk.origin.error(
            f"column {name.strip()} must hold finite numbers, but has {chunk.cite(name, numerals.words)}. "
            f"Correct or empty those cells{advice}{_if_no_value(numerals.text.filter(numerals.words))}"
        )


def as_dates(chunk: Chunk, cells: pl.Series, options: ReadOptions, precedent: Precedent) -> pl.Series:
    """A column that a model takes for dates. Where it cannot be read whole, it is left for the model's validator."""
    column = None
    if cells.dtype == pl.String:
        text = trimmed(cells)
        column = read_dates(chunk, text, text.unique().drop_nulls(), options.date_order, precedent)
        if column is None and (numbers := text.cast(pl.Float64, strict=False)).count() == text.count():
            cells = narrowed(numbers)
    column = column or numeric_dates(chunk, TypedColumn(cells, "number"), options, precedent, is_time=True)
    if column and column.fault:
        raise InputError(column.fault)
    return column.values if column else cells


def _if_no_value(words: pl.Series) -> str:
    word = trimmed(words).mode().sort()[0]
    if len(word) > _LONGEST_CODE or not word.isprintable():
        return ""
    code = f"{words.name.strip()}={word}" if "=" in word else word
    return f". If {quote(word)} stands for no value, train or import with {option('missing', code)}"


def _mostly_numbers(numerals: Numerals) -> bool:
    if numerals.is_plain:
        return True
    # Counted in Polars first, so that a million identifiers are never read one by one.
    distinct = numerals.distinct_odd
    if not numerals.plain.count() and not distinct.str.contains(_MAYBE_NUMBER).any():
        return False
    odd = numerals.text.filter(numerals.odd)
    if len(distinct) > 1000 and numerals.plain.count() + odd.str.contains(_MAYBE_NUMBER).sum() < len(odd) / 2:
        return False
    words = numerals.text.filter(numerals.words)
    numbers = numerals.text.filter(~numerals.words & ~numerals.gaps)
    if numbers.is_empty():
        return False
    if numbers.n_unique() <= _MANY and len(words) and words.str.contains(_BAND).all():
        return False
    few_cells = len(words) <= max(0.1 * (len(words) + len(numbers)), min(2, len(numbers) - 1))
    return few_cells or (numbers.n_unique() > _MANY and words.n_unique() <= numbers.n_unique() / 5)


def _numbers(
    table: Chunk, columns: dict[str, Numerals], name: str, wishes: Wishes, reader: NumberReader
) -> TypedColumn:
    numerals, forced = columns[name], name in wishes.numeric
    table.refuse_long_cells(name)
    refuse_words(table, numerals, "" if forced else _if_codes(name))
    values = reader.read(table, columns, name)
    values = numerals.narrow if values is numerals.plain else narrowed(values)
    if too_long(values):
        digits = trimmed(numerals.text.set(numerals.gaps, None))
        if (exact := digits.cast(pl.Int64, strict=False)).count() == values.count():
            values = exact
        elif not forced and digits.str.contains("^[0-9]+$").all():
            return _category(numerals.text, "codes too long to be numbers")
    notes = [] if values.count() else ["no values"]
    return TypedColumn(
        values, "number", notes + reader.note(numerals) + gap_note(numerals.spellings.filter("gap")["text"])
    )


def _has_leading_zeros(numerals: Numerals) -> bool:
    if numerals.fractions:
        return False
    text = numerals.text if numerals.is_plain else trimmed(numerals.text)
    padded = text.filter(text.str.starts_with("0") & (text != "0"))
    return padded.str.contains("^0[0-9]+$").any() and not text.str.contains("[.,][0-9]").any()


def _words(table: Chunk, tried: Numerals, wishes: Wishes) -> TypedColumn:
    cells = tried.text
    levels = cells.unique().drop_nulls() if tried.plain.count() else tried.distinct_odd
    text, notes = clean(cells, levels)
    if not text.count():
        return TypedColumn(text.cast(pl.Float64), "number", ["no values"])
    if (booleans := as_booleans(text, levels)) is not None:
        return TypedColumn(booleans, "boolean", notes)
    if dates := read_dates(table, text, trimmed(levels), wishes.options.date_order, wishes.precedent):
        return replace(dates, notes=notes + dates.notes)
    _refuse_units(table, text, levels)
    return TypedColumn(text, "category", notes)


def _refuse_units(table: Chunk, text: pl.Series, levels: pl.Series) -> None:
    """As a category, "71.5 kg" would lose its size; as a number, it could be met by "158 lb" when scoring."""
    if len(levels) <= _MANY or not (with_unit := trimmed(levels).str.contains(_WITH_UNIT)).any():
        return
    units = trimmed(levels.filter(with_unit)).str.extract(_WITH_UNIT)
    if units.n_unique() > 2 or units.str.contains(_MASK).all():
        return
    if len(set(trimmed(levels.filter(~with_unit)).str.to_lowercase()) - MISSING_NUMBER) <= 0.1 * len(levels):
        cells = table.cite(text.name, text.str.contains(_WITH_UNIT))
        raise table.origin.error(
            f"column {text.name} has a unit beside its numbers: {cells}. "
            f"Move the unit to the header{_if_codes(text.name)}"
        )


def _if_codes(name: str) -> str:
    return f", or pass {option('categorical', name)} if these are codes"


def _typed(table: Chunk, cells: pl.Series, wishes: Wishes, reader: NumberReader) -> TypedColumn:
    name, dtype = cells.name, cells.dtype
    if dtype.is_integer() and (exact := cells.cast(pl.Int64, strict=False)).count() == cells.count():
        return TypedColumn(exact, "number")
    if dtype.is_numeric() or dtype == pl.Null:
        return TypedColumn(narrowed(typed_numbers(table, name)), "number")
    if name in wishes.numeric:
        return _numbers(table, try_numbers(_as_text(table, cells).to_frame()), name, wishes, reader)
    if dtype == pl.Boolean:
        return TypedColumn(cells, "boolean")
    if dtype in (pl.Date, pl.Datetime):
        return TypedColumn(in_utc(cells), "date")
    return _category(_as_text(table, cells))


def _as_text(table: Chunk, cells: pl.Series) -> pl.Series:
    if not fits_a_cell(cells.dtype):
        raise table.origin.error(
            f"column {cells.name} holds {cells.dtype.base_type()} values, not numbers, words or dates. "
            f'Convert it, or pass {option("ignore")} "{cells.name}"'
        )
    return (narrowed(cells.cast(pl.Float64).fill_nan(None)) if cells.dtype.is_float() else cells).cast(pl.String)


def _category(cells: pl.Series, *notes: str) -> TypedColumn:
    text, more = clean(cells, cells.unique().drop_nulls())
    return TypedColumn(text, "category", [*notes, *more])
