"""Columns of dates in their usual spellings."""

import re

import polars as pl

from breakeven.errors import option
from breakeven.features.text import MISSING_NUMBER
from breakeven.tables.periods import first_days
from breakeven.tables.source import Chunk, Column

_SHORT = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_LONG = "(?:january|february|march|april|june|july|august|september|october|november|december)"
_TWO, _YEAR = "[0-9]{1,2}", "[0-9]{4}"
_MONTHS = ((_SHORT, "%b"), (_LONG, "%B"))
_YEARS = ((_YEAR, "%Y"), ("[0-9]{2}", "%y"))
# Pairs of a pattern and its format. {0} and {1} stand for the day and the month, in an order still to be settled.
_DAYS = [
    *((f"{_YEAR}[{by}]{_TWO}[{by}]{_TWO}", f"%Y{by}%m{by}%d") for by in "-/."),
    *((f"{_TWO}{by}{_TWO}{by}{year}", f"{{0}}{by}{{1}}{by}{y}") for by in "-/" for year, y in _YEARS),
    (rf"{_TWO}\.{_TWO}\.{_YEAR}", "{0}.{1}.%Y"),
    (r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}", "{0}.{1}.%y"),
    *(
        (f"{_TWO}{by}{month}{by}{year}", f"%d{by}{m}{by}{y}")
        for by in (" ", "-", "/", "")
        for month, m in _MONTHS
        for year, y in _YEARS
    ),
    *((f"{month} {_TWO}{by} {_YEAR}", f"{m} %d{by} %Y") for by in (",", "") for month, m in _MONTHS),
]
_CLOCKS = [(f"{_TWO}:[0-9]{{2}}", ":%M"), (rf"{_TWO}:[0-9]{{2}}:[0-9]{{2}}(?:\.[0-9]+)?", ":%M:%S%.f")]
_ENDS = [("", "%H", ""), (" [ap]m", "%I", " %p"), (" utc", "%H", " UTC"), ("z", "%H", "Z")]
_ENDS += [(f"{by}[+-][0-9]{{2}}(?::?[0-9]{{2}})?", "%H", f"{by}%#z") for by in ("", " ")]
_TIMES = [("", "")] + [
    (f"{by}{clock}{end}", f"{by}{hour}{rest}{suffix}")
    for by in (" ", "T", ", ", ":")
    for clock, rest in _CLOCKS
    for end, hour, suffix in _ENDS
]
_ANY_DAY, _ANY_TIME = ("|".join(pattern for pattern, _ in forms) for forms in (_DAYS, _TIMES))
_DATE = f"(?i)^({_ANY_DAY})({_ANY_TIME})$"
ORDERS = {"dmy": ("%d", "%m"), "mdy": ("%m", "%d")}


def looks_like_date(text: str) -> bool:
    return re.match(_DATE, text.strip()) is not None


def read_dates(chunk: Chunk, text: pl.Series, levels: pl.Series, order: str | None) -> Column | None:
    """The trimmed text as dates, or None unless nine cells in ten are dates. `levels` are its distinct cells."""
    if periods := first_days(levels):
        text = text.replace(periods)
    elif not levels.str.contains(_DATE).any():
        return None
    shaped = text.str.contains(_DATE).fill_null(False)
    filled = shaped if shaped.all() else shaped | ~text.str.to_lowercase().is_in(list(MISSING_NUMBER)).fill_null(True)
    if shaped.sum() < 0.9 * int(filled.sum()):
        return None
    formats = _formats(text, shaped)
    open_order = any("{0}" in form for form, _ in formats)
    orders = [order] if order else list(ORDERS) if open_order else ["dmy"]
    readings = {each: _parse(text, formats, each) for each in orders}
    values = max(readings.values(), key=pl.Series.count)
    if values.count() < 0.5 * int(filled.sum()) and not order:
        return None
    name = text.name.strip()
    if (unread := filled & values.is_null()).any():
        fault = f"column {name} holds dates, but also {chunk.cite(text.name, unread)}"
        advice = "Correct those cells" + (f", or check {option('date_order')}" if open_order else "")
        note = f"{unread.sum():,} not readable as dates"
        return Column(values, "date", [note], chunk.origin.error(f"{fault}. {advice}").message)
    if not open_order:
        return Column(values, "date")
    return one_reading(chunk, {each: dates for each, dates in readings.items() if dates.count() == values.count()}, [])


def one_reading(chunk: Chunk, readings: dict[str, pl.Series], notes: list[str]) -> Column:
    """The dates, given their readings in each order of day and month that fits. Readings that differ are a fault."""
    (order, values), *others = readings.items()
    for _, other in others:
        if (differ := other != values).any():
            fault = chunk.origin.error(
                f"column {values.name.strip()} is ambiguous: {chunk.cite(values.name, differ)} may have the day or the "
                f"month first. Say which with {option('date_order', 'dmy')} or {option('date_order', 'mdy')}"
            )
            return Column(values, "date", [*notes, "day and month could be in either order"], fault.message)
    return Column(values, "date", [*notes, {"dmy": "day first", "mdy": "month first"}[order]])


def _formats(text: pl.Series, pending: pl.Series) -> list[tuple[str, pl.Series]]:
    """Each format in use, with the cells that are written in it."""
    formats = []
    while pending.any():
        parts = re.match(_DATE, text[pending.arg_max() or 0])
        if parts is None:  # Polars and Python fold a few non-ASCII letters differently
            break
        (day, day_format), (time, time_format) = (
            next(form for form in forms if re.fullmatch(form[0], part, re.IGNORECASE))
            for forms, part in zip((_DAYS, _TIMES), parts.groups(), strict=True)
        )
        cells = pending & text.str.contains(f"(?i)^{day}{time}$").fill_null(False)
        formats.append((day_format + time_format, cells))
        pending &= ~cells
    return formats


def _parse(text: pl.Series, formats: list[tuple[str, pl.Series]], order: str) -> pl.Series:
    values = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True)
    for form, cells in formats:
        written = pl.select(pl.when(cells).then(text)).to_series()
        read = written.str.to_datetime(form.format(*ORDERS[order]), time_unit="us", strict=False)
        values = values.fill_null(in_utc(read))
    return values.alias(text.name)


def in_utc(values: pl.Series) -> pl.Series:
    if getattr(values.dtype, "time_zone", None):
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return values.cast(pl.Datetime("us"))
