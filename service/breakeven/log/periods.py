"""Parse the dates, times and ages that users give, and format times for replies."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from breakeven.errors import InputError, option
from breakeven.features.dates import iso_seconds
from breakeven.features.durations import parse_duration


@dataclass(frozen=True)
class Period:
    """A time range, `since <= time < until`, in Unix seconds. None leaves that end open."""

    since: float | None = None
    until: float | None = None


def read_period(since: str | None, until: str | None) -> Period:
    ends = {"since": since, "until": until}
    period = Period(**{end: read_moment(text, option(end)) for end, text in ends.items() if text is not None})
    if period.since is not None and period.until is not None and period.since > period.until:
        raise InputError(f"{option('since', since)} is later than {option('until', until)}; swap them")
    return period


def read_moment(text: str, option_name: str) -> float:
    """Parse an ISO date or time (UTC by default), or an age such as 90d, into Unix seconds.

    >>> read_moment("1970-01-02", "since"), read_moment("1970-01-02T01:00+01:00", "since")
    (86400.0, 86400.0)
    """
    if (span := parse_duration(text)) is not None:
        return max(time.time() - span.total_seconds(), 0)
    if age := re.fullmatch(r"([0-9]{1,6})[mM]", text):
        raise InputError(
            f"{option_name} {text} could be minutes or months; write {age[1]}min, or days such as {int(age[1]) * 30}d"
        )
    with suppress(ValueError, OverflowError):
        # Converting to a datetime rejects a time that is too large for a reply to show.
        return datetime.fromtimestamp(max(iso_seconds(text), 0), UTC).timestamp()
    raise InputError(
        f"{option_name} must be a date such as 2026-01-31, a time such as 2026-01-31T09:00Z, or an age such as 90d, "
        "12h or 30min"
    )


def format_moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
