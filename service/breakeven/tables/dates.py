"""Parsing text columns as dates, in the common formats."""

from dataclasses import replace

import polars as pl

from breakeven.errors import option
from breakeven.features.date_forms import (
    DATE,
    ORDERS,
    PERIOD,
    SHORT_MONTH,
    SHORT_YEAR,
    detect_format,
    first_day,
    with_century,
)
from breakeven.features.text import MISSING_NUMBER, fold
from breakeven.tables.centuries import infer_last_year
from breakeven.tables.precedent import Precedent
from breakeven.tables.source import Chunk, TypedColumn


def read_dates(
    chunk: Chunk, text: pl.Series, levels: pl.Series, order: str | None, precedent: Precedent
) -> TypedColumn | None:
    """Parse trimmed text as dates. Return None unless 90% of the cells look like dates. `levels` are distinct cells."""
    short = levels.filter(levels.str.contains(SHORT_YEAR)).unique()
    if short.is_empty():
        return _read_full_dates(chunk, text, levels, order)
    days, times = short.str.extract_groups(SHORT_YEAR).struct.unnest()
    two_digits, is_known = set(days.str.tail(2).cast(pl.Int64)), fold(text.name) in precedent.last_years
    # Dec-11 is how a spreadsheet shows a month. Days without a year look the same, but run up to a month's end.
    only_months = short.str.contains(f"(?i)^{SHORT_MONTH}").all()
    if only_months and not is_known and min(two_digits) > 0 and 28 <= max(two_digits) <= 31:
        return None
    last_year = precedent.last_years[fold(text.name)] if is_known else infer_last_year(two_digits)
    full_days = {day: with_century(day, last_year) for day in days.unique()}
    full = days.replace(full_days) + times
    column = _read_full_dates(chunk, text.replace(short, full), levels.replace(short, full), order)
    if column is None or column.fault:
        return column
    if last_year is None and not is_known:
        fault = chunk.origin.error(
            f"column {text.name.strip()} is ambiguous: {chunk.cite(text.name, text.is_in(short.implode()))} may be in "
            "the last century or in this one. Write its years with four digits"
        )
        return replace(column, notes=[*column.notes, "the century could be either"], fault=fault.message)
    years = sorted(int(day[-4:]) for day in full_days.values())
    note = f"two-digit years are {years[0]} to {years[-1]}"
    return replace(column, notes=[*column.notes, note], first_short_year=years[0])


def _read_full_dates(chunk: Chunk, text: pl.Series, levels: pl.Series, order: str | None) -> TypedColumn | None:
    """Parse a text column of dates with whole years. Return None if too few of its cells are dates."""
    if periods := first_days(levels):
        text = text.replace(periods)
    elif not levels.str.contains(DATE).any():
        return None
    shaped = text.str.contains(DATE).fill_null(False)
    filled = shaped if shaped.all() else shaped | ~text.str.to_lowercase().is_in(list(MISSING_NUMBER)).fill_null(True)
    if shaped.sum() < 0.9 * int(filled.sum()):
        return None
    formats = _detect_formats(text, shaped)
    needs_order = any("{0}" in form for form, _ in formats)
    orders = [order] if order else list(ORDERS) if needs_order else ["dmy"]
    readings = {tried: _parse_dates(text, formats, tried) for tried in orders}
    values = max(readings.values(), key=pl.Series.count)
    if values.count() < 0.5 * int(filled.sum()) and not order:
        return None
    name = text.name.strip()
    if (unread := filled & values.is_null()).any():
        fault = f"column {name} holds dates, but also {chunk.cite(text.name, unread)}"
        advice = "Correct those cells" + (f", or check {option('date_order')}" if needs_order else "")
        note = f"{unread.sum():,} not readable as dates"
        return TypedColumn(values, "date", [note], chunk.origin.error(f"{fault}. {advice}").message)
    if not needs_order:
        return TypedColumn(values, "date")
    complete = {tried: dates for tried, dates in readings.items() if dates.count() == values.count()}
    return resolve_date_order(chunk, complete, [])


def first_days(levels: pl.Series) -> dict[str, str]:
    """Map each value that names a month or a quarter to its first day.

    >>> first_days(pl.Series(["Dec-2011", "03/2023", "2023Q2", "car"]))
    {'Dec-2011': '2011-12-01', '03/2023': '2023-03-01', '2023Q2': '2023-04-01'}
    """
    return {level: day for level in levels.filter(levels.str.contains(PERIOD)) if (day := first_day(level))}


def resolve_date_order(chunk: Chunk, readings: dict[str, pl.Series], notes: list[str]) -> TypedColumn:
    """Pick the dates from `readings`, one for each day-month order that fits. If they disagree, set a fault."""
    (order, values), *others = readings.items()
    for _, other in others:
        if (differ := other != values).any():
            fault = chunk.origin.error(
                f"column {values.name.strip()} is ambiguous: {chunk.cite(values.name, differ)} may have the day or the "
                f"month first. Say which with {option('date_order', 'dmy')} or {option('date_order', 'mdy')}"
            )
            return TypedColumn(values, "date", [*notes, "day and month could be in either order"], fault.message)
    return TypedColumn(values, "date", [*notes, {"dmy": "day first", "mdy": "month first"}[order]], date_order=order)


def _detect_formats(text: pl.Series, pending: pl.Series) -> list[tuple[str, pl.Series]]:
    """List each date format that the `pending` cells use, with a mask of the cells in that format."""
    formats = []
    while pending.any():
        # Polars and Python fold a few non-ASCII letters differently.
        if (form := detect_format(text[pending.arg_max() or 0])) is None:
            break
        cells = pending & text.str.contains(form[0]).fill_null(False)
        formats.append((form[1], cells))
        pending &= ~cells
    return formats


def _parse_dates(text: pl.Series, formats: list[tuple[str, pl.Series]], order: str) -> pl.Series:
    values = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True)
    for form, cells in formats:
        matching = pl.select(pl.when(cells).then(text)).to_series()
        parsed = matching.str.to_datetime(form.format(*ORDERS[order]), time_unit="us", strict=False)
        values = values.fill_null(as_naive_utc(parsed))
    return values.alias(text.name)


def as_naive_utc(values: pl.Series) -> pl.Series:
    if getattr(values.dtype, "time_zone", None):
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return values.cast(pl.Datetime("us"))
