"""Parsing one submitted value as a date: seconds since 1970, in UTC if it names a time zone."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

from breakeven.features.date_forms import ORDERS, SHORT_YEAR, detect_format, first_day, with_century
from breakeven.features.text import MISSING_NUMBER, PADDING, category_key
from breakeven.features.values import CACHE_SIZE, Lookup

_EPOCH, _ZONED_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
# Python takes any character for the T, and so would read a time of day in 2026-01-31+02:00 or in Unix milliseconds.
_ISO = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}(?:[Tt ].{1,40})?")
_LONGEST = 64
_RULE = "must be a date such as 2026-01-31, a time such as 2026-01-31T09:30:00Z, or null when it is missing"


def iso_seconds(text: str) -> float:
    """Parse an ISO 8601 date or time as seconds since 1970. Raise ValueError for any other format.

    >>> iso_seconds("1970-01-02"), iso_seconds("1970-01-02T01:00+01:00")
    (86400.0, 86400.0)
    """
    if not _ISO.fullmatch(text):
        raise ValueError(_RULE)
    return _seconds_since_1970(datetime.fromisoformat(text.upper()))


def is_iso_date(text: str) -> bool:
    """Whether the text is an ISO 8601 date or time with hyphens. They are required since 20260131 may be a code."""
    with suppress(ValueError):
        iso_seconds(text := text.strip())
        return text[4] == text[7] == "-"
    return False


class Dates(Lookup):
    """A cached lookup from a date in any common format to its seconds since 1970.

    `order` settles 01/02/2026, and `last_year` the century of 15-Mar-55. `missing` has the missing-value codes' keys.
    """

    def __init__(self, order: str | None = None, missing: Collection[str] = (), last_year: int | None = None) -> None:
        self._order, self._missing, self._last_year = order, missing, last_year
        super().__init__({None: math.nan})

    def __missing__(self, value: Any) -> float:
        if type(value) is str and not self._missing:
            try:
                return iso_seconds(value)
            except ValueError:
                pass
        if isinstance(value, date):
            return _seconds_since_1970(
                value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
            )
        if not isinstance(value, str | int | float) or len(text := str(value)) > _LONGEST:
            raise ValueError(_RULE)
        if self._missing and category_key(text) in self._missing:
            return math.nan
        seconds = self._parse(text.strip(PADDING) if isinstance(value, str) else category_key(text))
        if isinstance(value, str) and len(self) < CACHE_SIZE:
            self[value] = seconds
        return seconds

    def codes(self) -> list[float]:
        """The seconds of the missing-value codes that are dates, such as 1900-01-01, which typed dates can equal."""
        return [iso_seconds(key) for key in self._missing if is_iso_date(key)]

    def _parse(self, text: str) -> float:
        """Parse a date in any of the formats that a file may use."""
        if text.lower() in MISSING_NUMBER:
            return math.nan
        if short := re.match(SHORT_YEAR, text):
            text = with_century(short[1], self._last_year) + short[2]
        with suppress(ValueError):
            return iso_seconds(first_day(text) or text)
        if (detected := detect_format(text)) is None:
            raise ValueError(_RULE)
        if "{0}" in (form := detected[1]) and self._order is None:
            raise ValueError(f"may have the day or the month first; it {_RULE}")
        # The formats are Polars', which has its own signs for a fraction of a second and for an offset.
        fraction = ".%f" if re.search(r":[0-9]{2}\.[0-9]", text) else ""
        form = form.format(*ORDERS[self._order or "dmy"]).replace("%.f", fraction).replace("%#z", "%z")
        try:
            return _seconds_since_1970(datetime.strptime(text, form))
        except ValueError:
            raise ValueError(_RULE) from None


def _seconds_since_1970(moment: datetime) -> float:
    return (moment - (_EPOCH if moment.tzinfo is None else _ZONED_EPOCH)).total_seconds()
