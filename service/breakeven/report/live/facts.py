"""All that the live report says, gathered from the log and the registry."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from breakeven.errors import InputError, option
from breakeven.evaluation.figures import Figure, Money
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.replies import Withheld
from breakeven.model.model import Model
from breakeven.monitoring.drift import LATEST_ROWS, LEAST_ROWS, Drift, DriftFigures, logged_drift
from breakeven.monitoring.drift_history import DriftSample, Onset
from breakeven.monitoring.live.books import Books
from breakeven.monitoring.live.calendar import PeriodLength, period_start
from breakeven.monitoring.live.estimates import estimated_figures, forecast_per_row
from breakeven.monitoring.live.figures import LiveMetrics, PeriodFigures
from breakeven.monitoring.live.ledger import count
from breakeven.monitoring.live.metrics import figures_of
from breakeven.monitoring.live.trust import Trust
from breakeven.registry.history import Canary, Release

FEWEST_PERIODS, READABLE_PERIODS, MOST_PERIODS = 4, 45, 400
# A policy may change every day, so only this many of the latest versions and releases are listed.
MOST_LISTED = 24


class VersionEstimate(NamedTuple):
    """One version's estimated cost and its forecast per case, or why the estimate is withheld."""

    cost: Money
    forecast: Figure
    withheld: Withheld | None


class Event(NamedTuple):
    """A release, with its Unix time and the release before it."""

    at: float
    release: Release
    before: Release | None


@dataclass(frozen=True)
class Facts:
    """Everything that the live report shows about one model. Periods are keyed by the Unix time of their start."""

    model: Model  # The version asked for, or else the live one.
    only_version: bool
    released: tuple[int, Canary | None]
    logged_versions: list[int]
    now: float
    period: Period
    by: PeriodLength
    figures: LiveMetrics
    periods: dict[int, PeriodFigures]
    estimates: dict[int, VersionEstimate | None]  # By version. None for one with other classes or actions.
    drift: Drift
    onset: Onset | None
    drift_by_period: dict[int, DriftFigures]
    events: list[Event]


def gather(log: CaseLog, period: Period, by: PeriodLength | None) -> Facts:
    """Read everything that the live report shows, in one pass over the log and a sample of its inputs."""
    model, registry, sample = log.model, log.registry, DriftSample(log, "hour" if by == "hour" else "day")
    books = Books(log, period, by or "day", on_page=sample.add)
    cases = count(books.by_version.select(books.by_version.labels)["actual"], "cases")
    by = _choose_period_length(books.by_period.labels, cases, by)
    figures, trust, drift = figures_of(books, by), Trust(books), logged_drift(log, period, LATEST_ROWS)
    first_drifted = next((feature for feature in model.schema.features if feature.name in drift["drifted"][:1]), None)

    def estimate(version: int) -> VersionEstimate | None:
        sums = books.by_version.select([version])
        cost = estimated_figures(sums, model, model.policy.costs)["cost"]
        return None if version in books.unlike else VersionEstimate(cost, forecast_per_row(sums), trust.withheld(sums))

    return Facts(
        model=model,
        only_version=log.only_version,
        released=registry.released(model.name),
        logged_versions=[version for version in log.log.versions(model.name) if log.origin(version)],
        now=log.now,
        period=period,
        by=by,
        figures=figures,
        periods={_unix_time(entry["start"]): entry for entry in figures["periods"]},
        estimates={version: estimate(version) for version in sorted(books.by_version.labels)[-MOST_LISTED:]},
        drift=drift,
        onset=sample.onset(first_drifted) if first_drifted else None,
        drift_by_period=sample.by_period(by),
        events=_releases_in(registry.history(model.name), period),
    )


def _choose_period_length(starts: Collection[int], cases: int, asked: PeriodLength | None) -> PeriodLength:
    """Return `asked`, or else the shortest period that fits a chart and has enough cases to measure drift."""

    def periods(by: PeriodLength) -> int:
        return len({period_start(start, by) for start in starts})

    def suffices(by: PeriodLength, longer: PeriodLength) -> bool:
        return periods(by) <= READABLE_PERIODS and (
            cases >= LEAST_ROWS * periods(by) or periods(longer) < FEWEST_PERIODS
        )

    by = asked or ("day" if suffices("day", "week") else "week" if suffices("week", "month") else "month")
    if periods(by) > MOST_PERIODS:
        raise InputError(
            f"the cases fall in {periods(by):,} {by}s, and a report draws at most {MOST_PERIODS}; "
            f"give {option('since')}, or a longer {option('by')}"
        )
    return by


def _releases_in(history: list[Release], period: Period) -> list[Event]:
    events = map(Event, (_unix_time(release.at) for release in history), history, [None, *history])
    since, until = period.since or 0, period.until
    return [event for event in events if event.at >= since and (until is None or event.at < until)]


def _unix_time(moment: str) -> int:
    parsed = datetime.fromisoformat(moment)
    return int((parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp())
