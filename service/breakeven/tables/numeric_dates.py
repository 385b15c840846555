"""Recognising dates that are stored as numbers: counts of days, or digits such as 20240131, 1312024 and 03.2023."""

import re
from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import polars as pl

from breakeven.errors import option
from breakeven.features.date_forms import ORDERS
from breakeven.features.text import fold
from breakeven.options.reading import DATE_ORIGINS, ReadOptions
from breakeven.tables.dates import resolve_date_order
from breakeven.tables.precedent import Precedent, origin_note
from breakeven.tables.source import Chunk, TypedColumn

# A header that names a date. "Paid to date" is excluded, as it is an amount.
_DATE_HEADER = re.compile(r"(?i)(?:(?<!up)(?<!man)(?<!to)(?<!to[ _])date|(?<![a-z])(?<!to[ _])dt)$|^(?:date|dt)[ _]")
# A header such as "balance at issue date" names an amount, and many amounts are the size of SAS's day numbers.
_MEASURE_HEADER = re.compile(r"(?i)[ _](?:at|on|to|by|since|until|from|before|after)[ _]")
# The day numbers of 1970-01-01.
_SPREADSHEET_1970, _SAS_1970 = 25_569, 3_653
# As days since 1970.
_YEAR_1900, _YEAR_2100 = -25_567, 47_482
_NOTE = "dates written as numbers"


def numeric_dates(
    chunk: Chunk, column: TypedColumn, options: ReadOptions, precedent: Precedent, is_time: bool
) -> TypedColumn | None:
    """Convert numbers to dates, or return None. Most forms need a date-like header or the time column (`is_time`)."""
    name, values, order = column.values.name, column.values, options.date_order
    has_date_name = _DATE_HEADER.search(name) is not None
    if column.kind == "category" and (has_date_name or is_time) and values.str.contains("^0?[0-9]{3,14}$").all():
        values = values.cast(pl.Int64)
    if not values.dtype.is_numeric() or not values.count():
        return None
    if (months := _dotted_months(values, 1 if has_date_name or is_time else 3)) is not None:
        return TypedColumn(months, "date", ["months written as numbers"])
    if not (has_date_name or is_time):
        return None
    origin = options.date_origin or precedent.origins.get(fold(name))
    if has_date_name and (days := _counted_days(chunk, values, origin, is_time)) is not None:
        return days
    for year_first in ("%Y%m%d", "%Y%m"):
        if (dates := _parse_digits(values, year_first)) is not None:
            return TypedColumn(dates, "date", [_NOTE]) if has_date_name else None
    if (dates := _parse_digits(values, "%m%Y")) is not None:
        return TypedColumn(dates, "date", ["months written as numbers"])
    for clock in ("", "%H%M", "%H%M%S"):
        tried = {candidate: _parse_digits(values, "{}{}%Y".format(*ORDERS[candidate]) + clock) for candidate in ORDERS}
        if readings := {candidate: dates for candidate, dates in tried.items() if dates is not None}:
            return resolve_date_order(chunk, {order: readings[order]} if order in readings else readings, [_NOTE])
    if is_time and _may_be_disordered(values):
        fault = (
            f"column {name} seems to hold dates that are out of order as numbers: "
            f"{chunk.cite(name, values.is_first_distinct())}. Write them like 2024-01-31, "
            f"or pass {option('numeric', name)} if a larger number is always later"
        )
        return TypedColumn(values, "number", fault=chunk.origin.error(fault).message)
    return None


def _counted_days(chunk: Chunk, values: pl.Series, origin: str | None, is_time: bool) -> TypedColumn | None:
    """Convert day counts to dates. Without an `origin`, only a spreadsheet's (1970 to 2064) are known by their size.

    Counts that SAS or Stata would use for 1980 (1900 for births) to 2029 mean dates ten years later in R, so such a
    column gets a fault. The time column does not: only its order and intervals matter, so it counts from 1960.
    """
    name, fault = values.name, None
    may_be_days = values.dtype.is_integer() and not _MEASURE_HEADER.search(name)
    earliest = -21_914 if "birth" in name.lower() else 7_305
    epoch = (date(1970, 1, 1) - date.fromisoformat(origin)).days if origin else 0
    if origin and may_be_days and values.is_between(epoch + _YEAR_1900, epoch + _YEAR_2100).all():
        note = origin_note(origin)
    elif values.is_between(_SPREADSHEET_1970, 60_000).all():
        epoch, note = _SPREADSHEET_1970, _NOTE
    elif may_be_days and values.is_between(earliest, _SPREADSHEET_1970).all() and (values > _SAS_1970).any():
        epoch, note = _SAS_1970, "dates written as days from an unknown origin"
        origins = ", ".join(f"{option('date_origin', day)} for {programs}" for day, programs in DATE_ORIGINS.items())
        fault = chunk.origin.error(
            f"column {name} is ambiguous: {chunk.cite(name, values.is_first_distinct() & values.is_not_null())} are "
            f"day numbers, which programs count from different days. Say which with {origins}"
        ).message
        if is_time:
            note, fault = origin_note("1960-01-01"), None
    else:
        return None
    milliseconds = (values.cast(pl.Float64) - epoch) * 86_400_000
    return TypedColumn(milliseconds.cast(pl.Int64).cast(pl.Datetime("ms")), "date", [note], fault)


def _dotted_months(values: pl.Series, fewest_months: int) -> pl.Series | None:
    """Parse floats such as 3.2023 as months (03.2023). Return None for 1.2, 2.2 and 3.2, or a rate always near 1.2."""
    if not values.dtype.is_float() or not all(part.is_between(1.19, 12.21).all() for part in (values[:9], values)):
        return None
    digits = _shifted(values, 4)
    if (digits % 100 == 0).all() or (digits // 10_000).drop_nulls().n_unique() < fewest_months:
        return None
    return _parse_digits(digits, "%m%Y")


def _parse_digits(values: pl.Series, form: str, share: float = 1) -> pl.Series | None:
    """Parse integers as dates in the format `form`, restoring a leading zero. None unless `share` of them parse."""
    width, enough = len(form) + 2 * ("%Y" in form), share * values.count()
    if not values.dtype.is_integer() or (fits := values.is_between(10 ** (width - 2), 10**width - 1)).sum() < enough:
        return None
    text = values.cast(pl.String).str.zfill(width).set(~fits.fill_null(False), None)
    if "%d" not in form:
        text, form = text + "01", form + "%d"
    dates = text.str.to_datetime(form, time_unit="us", strict=False)
    dates = pl.select(pl.when(dates.dt.year().is_between(1900, 2100)).then(dates)).to_series()
    return dates if dates.count() >= enough else None


def _may_be_disordered(values: pl.Series) -> bool:
    """Whether the numbers look like dates that sort wrongly as numbers: 013124, 03.23, 2023.9, or 1312024 and a 0."""
    values = values.drop_nulls().unique().sort()
    if not values.dtype.is_float():
        return _out_of_order(values, ("%Y%m", "%y%m%d", "%y%m", "%m%d%Y", "%d%m%Y", "%m%Y", "%m%d%y", "%d%m%y", "%m%y"))
    if values.is_between(1900, 2100).all():
        months = set(np.round(values.to_numpy() % 1 * 100, 6).tolist())
        late, early = months & {11, 12}, months & set(range(20, 100, 10))
        return bool(late and early) and months <= {10, *late, *early}
    return any(_out_of_order(_shifted(values, decimals), [form]) for decimals, form in ((2, "%m%y"), (4, "%m%Y")))


def _out_of_order(values: pl.Series, forms: Sequence[str]) -> bool:
    """Whether sorted numbers are out of date order, when read in the most plausible of these date formats."""
    readings = [dates.drop_nulls() for form in forms if (dates := _parse_digits(values, form, share=0.9)) is not None]
    # A count can be read as dates too, but as ones that are scattered over a century or keep to a month or two.
    likely = [d for d in readings if _time_covered(d) < timedelta(days=30 * 365) and d.dt.month().n_unique() > 2]
    return bool(likely) and not min(likely, key=_time_covered).is_sorted()


def _shifted(values: pl.Series, decimals: int) -> pl.Series:
    """Move the decimal point `decimals` digits to the right. A value with more decimals than that becomes 0."""
    scaled: pl.Series = values.clip(0, 10**6) * 10**decimals
    return (scaled.round() * ((scaled - scaled.round()).abs() < 0.01)).cast(pl.Int64)


def _time_covered(dates: pl.Series) -> timedelta:
    ordered = dates.sort()
    span: timedelta = ordered[-1] - ordered[0]
    return span
