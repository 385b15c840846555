"""The date formats that are recognised, in files and in requests alike."""

import re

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
DATE = f"(?i)^({_ANY_DAY})({_ANY_TIME})$"
ORDERS = {"dmy": ("%d", "%m"), "mdy": ("%m", "%d")}

_MONTH_NAMES = "january|february|march|april|may|june|july|august|september|october|november|december".split("|")  # noqa: SIM905
_NUMBERS = {name[:length]: month for month, name in enumerate(_MONTH_NAMES, 1) for length in (3, None)} | {"sept": 9}
_PERIOD_YEAR, _MONTH = "(?P<year>(?:19|20)[0-9]{2})", "(?P<month>0?[1-9]|1[0-2])"
_NAME, _QUARTER, _BY = f"(?P<name>{'|'.join(_NUMBERS)})", "(?P<quarter>[1-4])", "[-/ ]?"
_PERIODS = (
    f"{_PERIOD_YEAR}[-/m]{_MONTH}",
    f"{_MONTH}[-/]{_PERIOD_YEAR}",
    f"{_NAME}{_BY}{_PERIOD_YEAR}",
    f"{_PERIOD_YEAR}{_BY}{_NAME}",
    f"{_PERIOD_YEAR}{_BY}q{_QUARTER}",
    f"q{_QUARTER}{_BY}{_PERIOD_YEAR}",
    f"{_QUARTER}q{_BY}{_PERIOD_YEAR}",
)
PERIOD = "(?i)^(?:" + re.sub(r"\?P<\w+>", "?:", "|".join(_PERIODS)) + ")$"

_SHORT_DAYS = "|".join(pattern for pattern, form in _DAYS if form.endswith("%y"))
SHORT_MONTH = f"(?:{'|'.join(_NUMBERS)})-?[0-9]{{2}}$"
# A day or a month that ends in a two-digit year, and the time that follows it.
SHORT_YEAR = f"(?i)^({_SHORT_DAYS}|{SHORT_MONTH})({_ANY_TIME})$"


def with_century(day: str, last_year: int | None) -> str:
    """Expand the two-digit year that ends a date, to the latest such year up to `last_year`.

    Versions of registry formats 1 and 2 have no last year, and keep the cutoffs that they were trained with.

    >>> with_century("15-Mar-55", 2030), with_century("Jan-30", 2030), with_century("1/1/31", 2030)
    ('15-Mar-1955', 'Jan-2030', '1/1/1931')
    """
    last_year = last_year or (2049 if day[0].isalpha() else 2068)
    return f"{day[:-2]}{last_year - (last_year - int(day[-2:])) % 100}"


def detect_format(text: str) -> tuple[str, str] | None:
    """Detect a date's format. Return a regex for dates in that format and its Polars format string, or None."""
    if (parts := re.match(DATE, text)) is None:
        return None
    (day, day_format), (time, time_format) = (
        next(form for form in forms if re.fullmatch(form[0], part, re.IGNORECASE))
        for forms, part in zip((_DAYS, _TIMES), parts.groups(), strict=True)
    )
    return f"(?i)^{day}{time}$", day_format + time_format


def first_day(text: str) -> str | None:
    """The ISO date on which a month or a quarter starts, as 2023-04-01 for 2023Q2. None for any other text."""
    period = next(filter(None, (re.fullmatch(form, text, re.I | re.ASCII) for form in _PERIODS)), None)
    if period is None:
        return None
    parts = period.groupdict()
    year = int(parts["year"])
    if "quarter" in parts:
        return f"{year}-{3 * int(parts['quarter']) - 2:02}-01"
    return f"{year}-{_NUMBERS[parts['name'].lower()] if 'name' in parts else int(parts['month']):02}-01"
