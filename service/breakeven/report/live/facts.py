"""All that the live report says, gathered from the log and the registry."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from typing import NamedTuple

from breakeven.evaluation.figures import Audit
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.model.model import Model
from breakeven.monitoring.live.figures import Departures, LiveMetrics, PeriodFigures, PeriodLength, ProbabilityBand
from breakeven.monitoring.live.metrics import live_metrics
from breakeven.registry.history import Canary, Release
from breakeven.report.live.calendar import DAY, DayCount, choose_period_length, date_of, decisions_by_day
from breakeven.report.live.drift import PeriodDrift, drift_by_period
from breakeven.report.live.withholding import FEWEST_OUTCOMES, TOLERABLE_GAP, Withheld, awaited_share, why_withheld

# The latest share of a version's cases that is checked separately, since a long good past would hide a change.
RECENT_SHARE = 1 / 3

_INHERITED = (Withheld.BIASED, Withheld.ONE_CLASS, Withheld.ALL_ASSUMED)


@dataclass(frozen=True)
class Account:
    """A version's live figures on its mature cases, so that expected and realised figures cover the same cases."""

    model: Model
    figures: LiveMetrics
    since: date | None = None

    @property
    def withheld(self) -> Withheld | None:
        """Why realised figures are withheld. If all outcomes are assumed, a broken feed would look like success."""
        silent = self.figures["cases"]["assumed"] == self.figures["rows"] >= FEWEST_OUTCOMES
        return Withheld.ALL_ASSUMED if silent else why_withheld(self.figures)

    @property
    def cases(self) -> int:
        """The number of cases that have an outcome or are represented by explored cases."""
        return self.figures["rows"] + self.figures["cases"]["not_explored"]

    @property
    def expected(self) -> float | None:
        """The expected cost per case. None if it covers cases that no realised cost can, such as a rule's declines."""
        return None if self.figures["cases"]["never_let_through"] else self.figures["expected"]["cost"]["per_row"]

    @property
    def lacks_approved_outcomes(self) -> bool:
        """Whether outcomes are missing even among the approved cases."""
        if len(self.model.classes) > 2:
            return awaited_share(self.figures) > TOLERABLE_GAP
        share = self.figures["coverage"][str(self.model.choices[self.model.policy.favourable])]["share"]
        return share is not None and share < 1 - TOLERABLE_GAP

    @property
    def bands(self) -> list[ProbabilityBand]:
        """The calibration bands with enough outcomes. Declines bias none, but selective reporting biases all."""
        if self.withheld is Withheld.ALL_ASSUMED or (self.withheld and self.lacks_approved_outcomes):
            return []
        return [band for band in self.figures["bands"] if band["rows"] >= FEWEST_OUTCOMES]


class PeriodFacts(NamedTuple):
    """One period's first day and figures, and why its realised figures are withheld, if they are."""

    start: date
    figures: PeriodFigures
    withheld: Withheld | None


class Event(NamedTuple):
    """A release, with its Unix time and the release before it."""

    at: float
    release: Release
    before: Release | None


@dataclass(frozen=True)
class Facts:
    """Everything that the live report shows about one model."""

    model: Model  # The version asked for.
    released: tuple[int, Canary | None]
    now: float
    period: Period
    by: PeriodLength
    current: LiveMetrics  # All the cases of `model`.
    periods: list[PeriodFacts]
    accounts: list[Account]
    subject: Account  # That of `model`; if it is live and has too few outcomes, that of the last version with enough.
    recent: Account | None  # The latest part of `subject`.
    drift: dict[date, PeriodDrift]
    events: list[Event]

    def is_serving(self, version: int | None) -> bool:
        live, canary = self.released
        return version in (live, canary and canary.version)

    @property
    def audit(self) -> tuple[int | None, dict[str, Audit]]:
        """The audited version and its audits. Approval rates need no outcomes, so even a new version has them."""
        figures = self.current if self.current["decisions"] else self.subject.figures
        return figures["version"], figures.get("audit", {})

    @cached_property
    def exploration(self) -> Departures:
        return _sum_departures([period.figures["exploration"] for period in self.periods])

    @cached_property
    def overrides(self) -> Departures:
        return _sum_departures([period.figures["overrides"] for period in self.periods])


def gather(log: CaseLog, period: Period, by: PeriodLength | None) -> Facts:
    """Read everything that the live report shows from the log and the registry."""
    model, registry = log.model, log.registry
    now, released = time.time(), registry.released(model.name)
    by = choose_period_length(days := decisions_by_day(log, period), by)
    current = live_metrics(log, period, by)
    latest = {version: figures["start"] for figures in current["periods"] for version in figures["versions"]}

    def account(decider: Model, since: float | None = None) -> Account:
        span = _mature_part_of_period(decider, replace(period, since=since or period.since), now)
        figures = live_metrics(CaseLog(log.log, registry, decider), span)
        return Account(decider, figures, date_of(since) if since else None)

    accounts = {version: account(_with_feedback_of(model, log.decider(version))) for version in sorted(latest)}
    subject = accounts.get(model.version or 0) or Account(model, current)
    known = [version for version, result in accounts.items() if result.figures["rows"] >= FEWEST_OUTCOMES]
    if known and model.version == released[0] and model.version not in known:
        subject = accounts[max(known, key=lambda version: (latest[version], accounts[version].cases))]
    start = _recent_start(days, subject.model, now) if subject.figures["rows"] else None
    # One period may have too few cases to show a bias that its version's do.
    doubted = {version: result.withheld for version, result in accounts.items() if result.withheld in _INHERITED}
    return Facts(
        model=model,
        released=released,
        now=now,
        period=period,
        by=by,
        current=current,
        periods=[_period_facts(figures, doubted) for figures in current["periods"]],
        accounts=list(accounts.values()),
        subject=subject,
        recent=None if start is None else account(subject.model, start),
        drift=drift_by_period(log, list(latest), period, by),
        events=_releases_in(registry.history(model.name), period),
    )


def _with_feedback_of(model: Model, decider: Model) -> Model:
    """Return `decider` with the label delay and assumed label that `CaseLog` applies when it reports on `model`."""
    reporting, deciding = model.policy.feedback, decider.policy.feedback
    assume = deciding.assume if reporting.assume is None else reporting.assume
    feedback = replace(deciding, label_delay=reporting.label_delay or deciding.label_delay, assume=assume)
    return decider if feedback == deciding else replace(decider, policy=replace(decider.policy, feedback=feedback))


def _mature_part_of_period(model: Model, period: Period, now: float) -> Period:
    """Cut the period short, so that it holds only cases older than the label delay."""
    if not (delay := model.policy.feedback.delay.total_seconds()):
        return period
    return replace(period, until=min(now - delay, now if period.until is None else period.until))


def _recent_start(days: list[DayCount], model: Model, now: float) -> float | None:
    """Return the Unix time at which the latest third of a version's mature cases starts; None if none is earlier."""
    end = now - model.policy.feedback.delay.total_seconds()
    mature = [entry for entry in days if entry.version == model.version and entry.day * DAY <= end]
    left = RECENT_SHARE * sum(entry.decisions for entry in mature)
    for entry in reversed(mature[1:]):
        if (left := left - entry.decisions) <= 0:
            return entry.day * DAY
    return None


def _period_facts(figures: PeriodFigures, doubted: Mapping[int, Withheld | None]) -> PeriodFacts:
    """Decide whether to withhold a period's figures, for its own reason or for that of a version in `doubted`."""
    inherited = next((doubted[version] for version in figures["versions"] if version in doubted), None)
    whole = inherited is not Withheld.ALL_ASSUMED and not figures["cases"]["awaited"]
    reason = why_withheld(figures) or (None if whole else inherited)
    return PeriodFacts(date.fromisoformat(figures["start"]), figures, reason)


def _releases_in(history: list[Release], period: Period) -> list[Event]:
    times = (datetime.fromisoformat(release.at).timestamp() for release in history)
    events = map(Event, times, history, [None, *history])
    since, until = period.since or 0, period.until
    return [event for event in events if event.at >= since and (until is None or event.at < until)]


def _sum_departures(parts: list[Departures]) -> Departures:
    """Add up the counts and costs of several periods' explored or overridden cases."""
    return {
        "cases": sum(part["cases"] for part in parts),
        "labelled": sum(part["labelled"] for part in parts),
        "cost": sum(part["cost"] for part in parts),
        "expected_cost": sum(part["expected_cost"] for part in parts),
    }
