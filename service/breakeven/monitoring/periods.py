"""Moments as people give them, and as replies show them."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from breakeven.errors import InputError, option
from breakeven.options.ages import read_age

# Python takes any character for the T, and so would read a time of day in 2026-01-31+02:00 or in Unix milliseconds.
_DATE_OR_TIME = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}([Tt ].+)?")


@dataclass(frozen=True)
class Period:
    """`since <= time < until`, in Unix seconds."""

    since: float | None = None
    until: float | None = None


def read_period(since: str | None, until: str | None) -> Period:
    ends = {"since": since, "until": until}
    return Period(**{end: read_moment(text, option(end)) for end, text in ends.items() if text is not None})


def read_moment(text: str, given_to: str) -> float:
    """An ISO date or time, in UTC unless it says otherwise, or an age such as 90d.

    >>> read_moment("1970-01-02", "since"), read_moment("1970-01-02T01:00+01:00", "since")
    (86400.0, 86400.0)
    """
    if (span := read_age(text)) is not None:
        return max(time.time() - span.total_seconds(), 0)
    if age := re.fullmatch(r"([0-9]{1,6})[mM]", text):
        raise InputError(
            f"{given_to} {text} could be minutes or months; write {age[1]}min, or days such as {int(age[1]) * 30}d"
        )
    if _DATE_OR_TIME.fullmatch(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            return max(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp(), 0)
    raise InputError(
        f"{given_to} must be a date such as 2026-01-31, a time such as 2026-01-31T09:00Z, or an age such as 90d, "
        "12h or 30min"
    )


def written(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
