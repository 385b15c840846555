"""The hours, days, weeks and months that cases fall in, all in UTC."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, get_args

from breakeven.errors import InputError, option

if TYPE_CHECKING:
    import polars as pl

PeriodLength = Literal["hour", "day", "week", "month"]

HOUR, DAY = 3600, 86_400


def check_period_length(by: str | None) -> None:
    """Raise `InputError` unless `by` is a length of period, or None."""
    if by not in (None, *get_args(PeriodLength)):
        raise InputError(
            f"{option('by', by)} is not a length of period; choose from: {', '.join(get_args(PeriodLength))}"
        )


def moment_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)


def period_start(seconds: float, by: PeriodLength) -> int:
    """Return the Unix time at which the period that holds a moment starts. A week starts on Monday.

    >>> [f"{moment_of(period_start(1769851800, by)):%F %H}" for by in ("hour", "day", "week", "month")]
    ['2026-01-31 09', '2026-01-31 00', '2026-01-26 00', '2026-01-01 00']
    """
    if by == "hour":
        return int(seconds // HOUR) * HOUR
    moment = moment_of(seconds)
    return int(seconds // DAY - {"day": 0, "week": moment.weekday(), "month": moment.day - 1}[by]) * DAY


def period_end(start: int, by: PeriodLength) -> int:
    return period_start(start + {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 31 * DAY}[by], by)


def period_starts(times: pl.Series, by: PeriodLength) -> pl.Series:
    """Return the `period_start` of each time."""
    step = HOUR if by == "hour" else DAY
    steps = (times // step).cast(int)
    return steps.replace_strict({n: period_start(n * step, by) for n in steps.unique()}, default=0).cast(int)


def in_words(seconds: float) -> str:
    """Write a Unix time's date as in "31 Jan 2026"."""
    moment = moment_of(seconds)
    return f"{moment.day} {moment:%b %Y}"
