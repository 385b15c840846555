"""Choosing the century of a column's two-digit years."""

from collections.abc import Collection
from datetime import UTC, datetime
from itertools import pairwise

from breakeven.tables.source import TypedColumn

# In years from today: an expiry date or a lease ends within `_NEAR`, and the longest loans within `_FAR`.
_NEAR, _FAR = 10, 50
# Years allowed past a column's latest date: longer than a version is used, yet too few to misread an adult's birth.
_HEADROOM = 20
_LATEST = 2099
# The greatest age in a table, counted from today, as the table may be decades old.
_OLDEST = 125


def this_year() -> int:
    return datetime.now(UTC).year


def infer_last_year(two_digits: Collection[int]) -> int | None:
    """Infer the last year of the 100-year window for these two-digit years. None if they may be past or future.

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
    """The latest year that two digits may stand for in future rows, such that the column's dates keep their century."""
    years = column.values.dt.year()
    # A date such as 9999-12-31 stands for "never".
    latest = max(years.filter(years < _LATEST).unique(), default=this_year())
    limit = _LATEST if column.first_short_year is None else min(column.first_short_year + 99, _LATEST)
    return min(max(latest + _HEADROOM, this_year()), limit)
