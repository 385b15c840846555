"""Inferring the type of each column of a whole table: number, category, boolean or date."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import attrgetter

import polars as pl

from breakeven.errors import InputError, option
from breakeven.features.missing import MissingCodes
from breakeven.features.text import MISSING_NUMBER
from breakeven.options.reading import ReadOptions
from breakeven.tables.categories import as_booleans, clean_text, read_as_missing_note, trimmed
from breakeven.tables.dates import as_naive_utc, read_dates
from breakeven.tables.missing import codes_to_null, null_parsed_codes
from breakeven.tables.numbers import NumberReader, Numerals, narrowed, too_long, try_numbers, typed_numbers
from breakeven.tables.numeric_dates import numeric_dates
from breakeven.tables.precedent import Precedent
from breakeven.tables.source import Chunk, TypedColumn, fits_a_cell, quote

# More distinct numbers than this are measurements, not codes or bands such as 0, 1, 2 and "3 or more".
_MOST_CODES = 20
_LONGEST_CODE = 40
_BAND = r"(?i)^\s*(?:[<>≤≥]=?\s*\d+|\d+\s*(?:\+|or more|(?:-|to)\s*\d+)|(?:more than|over|under) \d+)\s*$"
# A necessary condition for `read_formatted`, which spares Python the cells that are plainly words or codes.
_MAYBE_NUMBER = r"^\W*(?:\pL{2,3}\W*|\pL\$\W*)?\d[\d\W]*(?:[eE]\W?\d+\W*)?(?:\pL{2,3}\W*|\pL\$\W*)?$"
_WITH_UNIT = r"^[-+]?[0-9][0-9.,]*(\s+[^0-9]{1,12}|[^0-9\s]{2,4})$"
# The hidden end of a code, as in the postcode 946xx.
_MASK = r"^[xX*#_]+$"


@dataclass(frozen=True)
class ColumnHints:
    """What the user and the model say about how to read the columns, which are named as in the source."""

    categorical: Collection[str]
    numeric: Collection[str]
    expected: Collection[str]
    unused: Collection[str]
    options: ReadOptions
    precedent: Precedent
    time: Collection[str]
    missing: Mapping[str, MissingCodes]


def infer_types(table: Chunk, hints: ColumnHints, reader: NumberReader) -> dict[str, TypedColumn]:
    """Infer each column's type and convert its cells, with the declared missing-value codes as nulls."""
    cells = table.frame.with_columns(codes_to_null(table.frame[name], codes) for name, codes in hints.missing.items())
    columns = _infer_types(replace(table, frame=cells), hints, reader)
    for name, codes in hints.missing.items():
        columns[name] = null_parsed_codes(columns[name], codes, table.frame[name].count() - cells[name].count())
    return columns


def _infer_types(table: Chunk, hints: ColumnHints, reader: NumberReader) -> dict[str, TypedColumn]:
    texts = table.frame.select(pl.col(pl.String)).drop(hints.categorical, strict=False)
    tried = try_numbers(texts)
    # Checks of a single column run in parallel. The rest runs in order, as one column can show another's decimal mark.
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        numeric = dict(zip(tried, threads.map(_mostly_numbers, tried.values()), strict=True))
        numbers = {name: parsed for name, parsed in tried.items() if name in hints.numeric or numeric[name]}
        threads.map(attrgetter("narrowed_plain"), numbers.values())  # Only to fill this cached property in parallel.
        padded = dict(zip(numbers, threads.map(_has_leading_zeros, numbers.values()), strict=True))
    evidence = {name: parsed for name, parsed in numbers.items() if parsed.is_plain or not parsed.non_numbers.any()}
    columns = {}
    for cells in table.frame:
        name = cells.name
        try:
            if name in hints.categorical:
                column = _as_category(_as_text(table, cells))
            elif padded.get(name) and name not in hints.numeric:
                column = _as_category(cells, "codes with leading zeros")
            elif name in numbers:
                column = _as_numbers(table, {**evidence, name: numbers[name]}, name, hints, reader)
            elif name in tried:
                column = _as_non_numeric(table, tried[name], hints)
            else:
                column = _from_native_dtype(table, cells, hints, reader)
        except InputError as error:
            if name not in hints.unused:
                raise
            text = pl.Series(name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
            column = replace(_as_category(text), fault=error.message)
        if name not in hints.numeric and name not in hints.categorical:
            column = numeric_dates(table, column, hints.options, hints.precedent, name in hints.time) or column
        try:
            table.refuse_long_cells(name)
        except InputError as error:
            if name in hints.expected:
                raise
            # Free text may yet be left out, so the fault waits until the column is used.
            column = replace(column, fault=error.message)
        columns[name] = column
    return columns


def refuse_non_numbers(chunk: Chunk, numerals: Numerals, advice: str) -> None:
    """Raise an InputError if a numeric column has cells that are neither numbers nor missing."""
    if not numerals.is_plain and numerals.non_numbers.any():
        name = numerals.text.name
        raise chunk.origin.error(
            f"column {name.strip()} must hold finite numbers, but has {chunk.cite(name, numerals.non_numbers)}. "
            f"Correct or empty those cells{advice}{_missing_option_advice(numerals.text.filter(numerals.non_numbers))}"
        )


def as_dates(chunk: Chunk, cells: pl.Series, options: ReadOptions, precedent: Precedent) -> pl.Series:
    """Parse a column that a model reads as dates. If it is not recognised, leave it for the model's validator."""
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


def _missing_option_advice(words: pl.Series) -> str:
    """Suggest declaring the commonest of these stray words as a missing-value code."""
    word = trimmed(words).mode().sort()[0]
    if len(word) > _LONGEST_CODE or not word.isprintable():
        return ""
    code = f"{words.name.strip()}={word}" if "=" in word else word
    return f". If {quote(word)} stands for no value, train or import with {option('missing', code)}"


def _mostly_numbers(numerals: Numerals) -> bool:
    """Whether a text column is numeric apart from a few stray words, rather than a column of codes or bands."""
    if numerals.is_plain:
        return True
    # Counted in Polars first, so that a million identifiers are never read one by one.
    distinct = numerals.distinct_not_plain
    if not numerals.plain.count() and not distinct.str.contains(_MAYBE_NUMBER).any():
        return False
    odd = numerals.text.filter(numerals.not_plain)
    if len(distinct) > 1000 and numerals.plain.count() + odd.str.contains(_MAYBE_NUMBER).sum() < len(odd) / 2:
        return False
    words = numerals.text.filter(numerals.non_numbers)
    numbers = numerals.text.filter(~numerals.non_numbers & ~numerals.missing)
    if numbers.is_empty():
        return False
    if numbers.n_unique() <= _MOST_CODES and len(words) and words.str.contains(_BAND).all():
        return False
    few_cells = len(words) <= max(0.1 * (len(words) + len(numbers)), min(2, len(numbers) - 1))
    return few_cells or (numbers.n_unique() > _MOST_CODES and words.n_unique() <= numbers.n_unique() / 5)


def _as_numbers(
    table: Chunk, columns: dict[str, Numerals], name: str, hints: ColumnHints, reader: NumberReader
) -> TypedColumn:
    """Parse a text column as numbers. Digits too long for an integer make it a category of codes."""
    numerals, forced = columns[name], name in hints.numeric
    table.refuse_long_cells(name)
    refuse_non_numbers(table, numerals, "" if forced else _categorical_advice(name))
    values = reader.read(table, columns, name)
    values = numerals.narrowed_plain if values is numerals.plain else narrowed(values)
    if too_long(values):
        digits = trimmed(numerals.text.set(numerals.missing, None))
        if (exact := digits.cast(pl.Int64, strict=False)).count() == values.count():
            values = exact
        elif not forced and digits.str.contains("^[0-9]+$").all():
            return _as_category(numerals.text, "codes too long to be numbers")
    notes = [] if values.count() else ["no values"]
    notes += reader.format_notes(numerals) + read_as_missing_note(numerals.spellings.filter("gap")["text"])
    return TypedColumn(values, "number", notes)


def _has_leading_zeros(numerals: Numerals) -> bool:
    """Whether the column holds whole numbers padded with zeros, such as 007, which are codes."""
    if numerals.has_fractions:
        return False
    text = numerals.text if numerals.is_plain else trimmed(numerals.text)
    padded = text.filter(text.str.starts_with("0") & (text != "0"))
    return padded.str.contains("^0[0-9]+$").any() and not text.str.contains("[.,][0-9]").any()


def _as_non_numeric(table: Chunk, tried: Numerals, hints: ColumnHints) -> TypedColumn:
    """Read a text column that is not numeric as booleans, dates or categories. If all is missing, it is a number."""
    cells = tried.text
    levels = cells.unique().drop_nulls() if tried.plain.count() else tried.distinct_not_plain
    text, notes = clean_text(cells, levels)
    if not text.count():
        return TypedColumn(text.cast(pl.Float64), "number", ["no values"])
    if (booleans := as_booleans(text, levels)) is not None:
        return TypedColumn(booleans, "boolean", notes)
    if dates := read_dates(table, text, trimmed(levels), hints.options.date_order, hints.precedent):
        return replace(dates, notes=notes + dates.notes)
    _refuse_units(table, text, levels)
    return TypedColumn(text, "category", notes)


def _refuse_units(table: Chunk, text: pl.Series, levels: pl.Series) -> None:
    """Reject numbers with units. As a category "71.5 kg" loses its size; as a number, scoring may get "158 lb"."""
    if len(levels) <= _MOST_CODES or not (with_unit := trimmed(levels).str.contains(_WITH_UNIT)).any():
        return
    units = trimmed(levels.filter(with_unit)).str.extract(_WITH_UNIT)
    if units.n_unique() > 2 or units.str.contains(_MASK).all():
        return
    if len(set(trimmed(levels.filter(~with_unit)).str.to_lowercase()) - MISSING_NUMBER) <= 0.1 * len(levels):
        cells = table.cite(text.name, text.str.contains(_WITH_UNIT))
        raise table.origin.error(
            f"column {text.name} has a unit beside its numbers: {cells}. "
            f"Move the unit to the header{_categorical_advice(text.name)}"
        )


def _categorical_advice(name: str) -> str:
    return f", or pass {option('categorical', name)} if these are codes"


def _from_native_dtype(table: Chunk, cells: pl.Series, hints: ColumnHints, reader: NumberReader) -> TypedColumn:
    """Convert a column that its source has already typed to a number, boolean, date or category."""
    name, dtype = cells.name, cells.dtype
    if dtype.is_integer() and (exact := cells.cast(pl.Int64, strict=False)).count() == cells.count():
        return TypedColumn(exact, "number")
    if dtype.is_numeric() or dtype == pl.Null:
        return TypedColumn(narrowed(typed_numbers(table, name)), "number")
    if name in hints.numeric:
        return _as_numbers(table, try_numbers(_as_text(table, cells).to_frame()), name, hints, reader)
    if dtype == pl.Boolean:
        return TypedColumn(cells, "boolean")
    if dtype in (pl.Date, pl.Datetime):
        return TypedColumn(as_naive_utc(cells), "date")
    return _as_category(_as_text(table, cells))


def _as_text(table: Chunk, cells: pl.Series) -> pl.Series:
    if not fits_a_cell(cells.dtype):
        raise table.origin.error(
            f"column {cells.name} holds {cells.dtype.base_type()} values, not numbers, words or dates. "
            f'Convert it, or pass {option("ignore")} "{cells.name}"'
        )
    return (narrowed(cells.cast(pl.Float64).fill_nan(None)) if cells.dtype.is_float() else cells).cast(pl.String)


def _as_category(cells: pl.Series, *notes: str) -> TypedColumn:
    text, cleaning_notes = clean_text(cells, cells.unique().drop_nulls())
    return TypedColumn(text, "category", [*notes, *cleaning_notes])
