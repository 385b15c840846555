"""The days, weeks and months that a log's cases fall in."""

from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import BigInteger, case, cast, func, select

from breakeven.errors import InputError, option
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage.decision_log import DECISIONS
from breakeven.log.storage.scans import case_time
from breakeven.monitoring.drift import LEAST_ROWS
from breakeven.monitoring.live.figures import Every

DAY = 86_400
FEWEST_PERIODS, READABLE_PERIODS, MOST_PERIODS = 4, 45, 400


class Busy(NamedTuple):
    """A day on which a version decided, in days since 1970."""

    day: int
    version: int
    decisions: int


def busy_days(log: CaseLog, period: Period) -> list[Busy]:
    """In order, from one query. Retries count and a day may be one out, so it only says where to look."""
    own = DECISIONS.c
    origins = filter(None, map(log.origin, {log.model.version or 0, *log.versions()}))
    earliest = case({origin.version: origin.earliest for origin in origins}, value=own.version)
    time = func.coalesce(case_time(earliest), own.decided_at)
    wanted = [own.model == log.model.name, own.live.is_not(False)]
    wanted += [time >= period.since] if period.since is not None else []
    wanted += [time < period.until] if period.until is not None else []
    days = select(cast(time / DAY, BigInteger).label("day"), own.version).where(*wanted).subquery()
    with log.log.reading() as connection:
        return sorted(Busy._make(row) for row in connection.execute(select(*days.c, func.count()).group_by(*days.c)))


def length_for(days: Collection[Busy], asked: Every | None) -> Every:
    """Unless one is asked for, the shortest whose periods fit a chart, and have cases enough to tell drift."""
    dates = {date_of(busy.day * DAY) for busy in days}

    def count(by: Every) -> int:
        return len({first_day(day, by) for day in dates})

    def will_do(by: Every, longer: Every) -> bool:
        full = sum(busy.decisions for busy in days) >= LEAST_ROWS * count(by)
        return count(by) <= READABLE_PERIODS and (full or count(longer) < FEWEST_PERIODS)

    by = asked or ("day" if will_do("day", "week") else "week" if will_do("week", "month") else "month")
    if count(by) > MOST_PERIODS:
        raise InputError(
            f"the cases fall in {count(by):,} {by}s, and a report draws at most {MOST_PERIODS}; "
            f"give {option('since')}, or a longer {option('by')}"
        )
    return by


def date_of(seconds: float) -> date:
    """In UTC. A case's time is the caller's word, and may be at either end of the calendar."""
    return date.fromordinal(min(max(date(1970, 1, 1).toordinal() + int(seconds // DAY), 1), date.max.toordinal()))


def seconds_of(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


def first_day(day: date, by: Every) -> date:
    """
    >>> [str(first_day(date(2026, 1, 31), by)) for by in ("day", "week", "month")]
    ['2026-01-31', '2026-01-26', '2026-01-01']
    """
    return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[by])


def in_words(day: date) -> str:
    return f"{day.day} {day:%b %Y}"
