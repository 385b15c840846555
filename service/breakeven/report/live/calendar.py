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
from breakeven.monitoring.live.figures import PeriodLength

DAY = 86_400
FEWEST_PERIODS, READABLE_PERIODS, MOST_PERIODS = 4, 45, 400


class DayCount(NamedTuple):
    """The number of decisions that a version made on one day, counted in days since 1970."""

    day: int
    version: int
    decisions: int


def decisions_by_day(log: CaseLog, period: Period) -> list[DayCount]:
    """Count decisions by day and version, in order. It is approximate: retries count, and a day may be off by one."""
    columns = DECISIONS.c
    origins = filter(None, map(log.origin, {log.model.version or 0, *log.versions()}))
    earliest = case({origin.version: origin.earliest for origin in origins}, value=columns.version)
    time = func.coalesce(case_time(earliest), columns.decided_at)
    wanted = [columns.model == log.model.name, columns.live.is_not(False)]
    wanted += [time >= period.since] if period.since is not None else []
    wanted += [time < period.until] if period.until is not None else []
    days = select(cast(time / DAY, BigInteger).label("day"), columns.version).where(*wanted).subquery()
    with log.log.reading() as connection:
        return sorted(map(DayCount._make, connection.execute(select(*days.c, func.count()).group_by(*days.c))))


def choose_period_length(days: Collection[DayCount], asked: PeriodLength | None) -> PeriodLength:
    """Return `asked`, or else the shortest period that fits a chart and has enough cases to measure drift."""
    dates = {date_of(entry.day * DAY) for entry in days}

    def count(by: PeriodLength) -> int:
        return len({period_start(day, by) for day in dates})

    def suffices(by: PeriodLength, longer: PeriodLength) -> bool:
        full = sum(entry.decisions for entry in days) >= LEAST_ROWS * count(by)
        return count(by) <= READABLE_PERIODS and (full or count(longer) < FEWEST_PERIODS)

    by = asked or ("day" if suffices("day", "week") else "week" if suffices("week", "month") else "month")
    if count(by) > MOST_PERIODS:
        raise InputError(
            f"the cases fall in {count(by):,} {by}s, and a report draws at most {MOST_PERIODS}; "
            f"give {option('since')}, or a longer {option('by')}"
        )
    return by


def date_of(seconds: float) -> date:
    """Convert a Unix time to a UTC date, clamped to the calendar, since a caller may send any time for a case."""
    return date.fromordinal(min(max(date(1970, 1, 1).toordinal() + int(seconds // DAY), 1), date.max.toordinal()))


def unix_time(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


def period_start(day: date, by: PeriodLength) -> date:
    """Return the first day of the day, week or month that contains `day`.

    >>> [str(period_start(date(2026, 1, 31), by)) for by in ("day", "week", "month")]
    ['2026-01-31', '2026-01-26', '2026-01-01']
    """
    return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[by])


def in_words(day: date) -> str:
    return f"{day.day} {day:%b %Y}"
