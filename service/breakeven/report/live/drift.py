"""Drift in each period, from one pass over the log."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import polars as pl

from breakeven.log.cases import CaseLog
from breakeven.log.decoded import logged_batch, logged_groups, logged_probabilities
from breakeven.log.periods import Period
from breakeven.model.model import Model
from breakeven.monitoring.drift import DriftFigures, ScoredBatch, measure_drift
from breakeven.monitoring.live.figures import PeriodLength
from breakeven.report.live.calendar import DAY, date_of, period_start

CASES_A_PERIOD = 2000


class PeriodDrift(NamedTuple):
    """The drift of a version's latest cases in one period, against that version's training data."""

    version: int
    figures: DriftFigures


def drift_by_period(log: CaseLog, versions: list[int], period: Period, by: PeriodLength) -> dict[date, PeriodDrift]:
    """Measure each period's drift, by start date, for the version with the most cases (the newest, on a tie)."""
    drifts: dict[date, PeriodDrift] = {}
    for version in sorted(versions):
        for start, cases in _samples(log, version, period, by):
            if start not in drifts or len(cases) >= drifts[start].figures["rows"]:
                drifts[start] = PeriodDrift(version, _measure_logged_drift(log.decider(version), cases))
    return dict(sorted(drifts.items()))


def _samples(log: CaseLog, version: int, period: Period, by: PeriodLength) -> Iterator[tuple[date, pl.DataFrame]]:
    """Yield each period's start and latest cases as soon as the sample is full, so that few are held at once."""
    filling: defaultdict[date, list[pl.DataFrame]] = defaultdict(list)
    full: set[date] = set()
    for page in log.pages(version, period, inputs=True, latest_first=True):
        days = (page["time"] // DAY).cast(pl.Int64)
        starts = days.replace_strict({day: period_start(date_of(day * DAY), by).toordinal() for day in days.unique()})
        for (ordinal,), cases in page.select("inputs", "prediction", "group_value", start=starts).group_by("start"):
            if (start := date.fromordinal(ordinal)) in full:
                continue
            filling[start].append(cases)
            if sum(map(len, filling[start])) >= CASES_A_PERIOD:
                full.add(start)
                yield start, pl.concat(filling.pop(start)).head(CASES_A_PERIOD)
    yield from ((start, pl.concat(parts)) for start, parts in filling.items())


def _measure_logged_drift(model: Model, cases: pl.DataFrame) -> DriftFigures:
    batch = logged_batch(model, cases["inputs"].to_list())
    return measure_drift(model, [ScoredBatch(batch, logged_probabilities(model, cases), logged_groups(cases))])
