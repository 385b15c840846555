"""Choosing the century of a column's two-digit years."""

from collections.abc import Collection
from datetime import UTC, datetime
from itertools import pairwise

from breakeven.tables.source import TypedColumn

# Years ahead of today. An expiry date or a lease ends within the first, and the longest loans within the second.
_NEAR, _FAR = 10, 50
# Later rows have later dates. Twenty years outlast a version, and put no adult's birth far in the future.
_HEADROOM = 20
_LATEST = 2099
# The greatest age in a table, counted from today, as the table may be decades old.
_OLDEST = 125


def this_year() -> int:
    return datetime.now(UTC).year


def infer_last_year(two_digits: Collection[int]) -> int | None:
    """The last of the hundred years in which these fall, or None if they may be either in the past or in the future.

    In 2027, the years 38 to 77 may be births or maturities. They are births if the column goes on into the 1980s.
    """
    now = this_year()
    ahead = {(year - now) % 100 for year in two_digits}
    if not any(_NEAR < years <= _FAR for years in ahead):
        return now + _NEAR
    if not any(_FAR < years <= _FAR + _NEAR for years in ahead):
        return None
    # Births from 1920 to 1992 would end with a few in the 2020s, long after the rest. Those belong at the start.
    years = sorted(now - (now - year) % 100 for year in two_digits)
    gaps = [(later - earlier, later) for earlier, later in pairwise(years) if later > now - _OLDEST + 100]
    width, resumed = max(gaps, default=(0, now))
    return resumed - 1 if width >= years[0] + 100 - years[-1] + _NEAR else now


def last_year_of(column: TypedColumn) -> int:
    """The last year that two digits should stand for in later rows. The column's own keep their century."""
    years = column.values.dt.year()
    # A date such as 9999-12-31 stands for "never".
    latest = max(years.filter(years < _LATEST).unique(), default=this_year())
    limit = _LATEST if column.first_short_year is None else min(column.first_short_year + 99, _LATEST)
    return min(max(latest + _HEADROOM, this_year()), limit)
