"""Parsing of durations such as 90d, 12h and 30min."""

import re
from datetime import timedelta

_UNITS = {"min": "minutes", "h": "hours", "d": "days"}


def parse_duration(text: str) -> timedelta | None:
    """Parse a duration. Return None for other text, such as `6m`, which could be minutes or months.

    >>> parse_duration("36h"), parse_duration("6m")
    (datetime.timedelta(days=1, seconds=43200), None)
    """
    match = re.fullmatch(r"([0-9]{1,6})(min|h|d)", str(text))
    return timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else None
