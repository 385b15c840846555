"""Months and quarters, which stand for their first days."""

import re

import polars as pl

_NAMES = "january|february|march|april|may|june|july|august|september|october|november|december"
_NUMBERS = {name[:length]: at for at, name in enumerate(_NAMES.split("|"), 1) for length in (3, None)} | {"sept": 9}
_YEAR, _MONTH = "(?P<year>(?:19|20)[0-9]{2})", "(?P<month>0?[1-9]|1[0-2])"
_NAME, _QUARTER, _BY = f"(?P<name>{'|'.join(_NUMBERS)})", "(?P<quarter>[1-4])", "[-/ ]?"
_FORMS = (
    f"{_YEAR}[-/m]{_MONTH}",
    f"{_MONTH}[-/]{_YEAR}",
    f"{_NAME}{_BY}{_YEAR}",
    f"{_YEAR}{_BY}{_NAME}",
    f"{_YEAR}{_BY}q{_QUARTER}",
    f"q{_QUARTER}{_BY}{_YEAR}",
    f"{_QUARTER}q{_BY}{_YEAR}",
    f"{_NAME}-?(?P<year>[0-9]{{2}})",
)
_ANY = "(?i)^(?:" + re.sub(r"\?P<\w+>", "?:", "|".join(_FORMS)) + ")$"


def first_days(levels: pl.Series) -> dict[str, str]:
    """Those of a column's distinct cells that are months or quarters, each with its first day.

    >>> first_days(pl.Series(["Dec-2011", "03/2023", "2023Q2", "car"]))
    {'Dec-2011': '2011-12-01', '03/2023': '2023-03-01', '2023Q2': '2023-04-01'}
    """
    cells = levels.filter(levels.str.contains(_ANY))
    matches = [match for cell in cells for form in _FORMS if (match := re.fullmatch(form, cell, re.I | re.ASCII))]
    # Dec-11 is how a spreadsheet shows a month. Days without a year look the same, but run up to a month's end.
    short = [int(match["year"]) for match in matches if len(match["year"]) == 2]
    if short and min(short) > 0 and 28 <= max(short) <= 31:
        return {}
    return {match.string: _first_day(match.groupdict()) for match in matches}


def _first_day(parts: dict[str, str]) -> str:
    year = int(parts["year"])
    if year < 100:
        year += 1900 if year >= 50 else 2000
    if "quarter" in parts:
        return f"{year}-{3 * int(parts['quarter']) - 2:02}-01"
    return f"{year}-{_NUMBERS[parts['name'].lower()] if 'name' in parts else int(parts['month']):02}-01"
