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
from breakeven.monitoring.live.figures import Departures, Every, LiveMetrics, PeriodFigures, ProbabilityBand
from breakeven.monitoring.live.metrics import live_metrics
from breakeven.registry.history import Canary, Release
from breakeven.report.live.calendar import DAY, Busy, busy_days, date_of, length_for
from breakeven.report.live.drift import PeriodDrift, drift_by_period
from breakeven.report.live.withholding import FEWEST_OUTCOMES, TOLERABLE_GAP, Withheld, awaited_share, withheld

# A change is sought in this last part of a version's cases, since a long good past would hide it in the whole.
RECENT_SHARE = 1 / 3

_INHERITED = (Withheld.BIASED, Withheld.ONE_CLASS, Withheld.ALL_ASSUMED)


@dataclass(frozen=True)
class Account:
    """One version's cases that are as old as the label delay, so that expected and realised are of the same ones."""

    model: Model
    figures: LiveMetrics
    since: date | None = None

    @property
    def withheld(self) -> Withheld | None:
        """Silence is taken for good news only once some bad news has come, or a broken feed would look like success."""
        silent = self.figures["cases"]["assumed"] == self.figures["rows"] >= FEWEST_OUTCOMES
        return Withheld.ALL_ASSUMED if silent else withheld(self.figures)

    @property
    def cases(self) -> int:
        """Those with an outcome, and those that the explored ones stand for."""
        return self.figures["rows"] + self.figures["cases"]["not_explored"]

    @property
    def expected(self) -> float | None:
        return comparable_cost(self.figures)

    @property
    def lacks_let_through(self) -> bool:
        """Whether outcomes are missing even among the cases that were let through."""
        if len(self.model.classes) > 2:
            return awaited_share(self.figures) > TOLERABLE_GAP
        share = self.figures["coverage"][str(self.model.choices[self.model.policy.favourable])]["share"]
        return share is not None and share < 1 - TOLERABLE_GAP

    @property
    def bands(self) -> list[ProbabilityBand]:
        """Those with enough outcomes. Turning cases away biases none, but a choice of which to report biases all."""
        if self.withheld is Withheld.ALL_ASSUMED or (self.withheld and self.lacks_let_through):
            return []
        return [band for band in self.figures["bands"] if band["rows"] >= FEWEST_OUTCOMES]


class PeriodFacts(NamedTuple):
    """A period, from its first day."""

    start: date
    figures: PeriodFigures
    withheld: Withheld | None


class Event(NamedTuple):
    """`before` is the release that it followed."""

    at: float
    release: Release
    before: Release | None


@dataclass(frozen=True)
class Facts:
    """`current` has all the cases of `model`, the version asked for. `subject` is its account, unless it is the live
    version and too new to have one: then the last that has one speaks for it. `recent` is the end of `subject`."""

    model: Model
    released: tuple[int, Canary | None]
    now: float
    period: Period
    by: Every
    current: LiveMetrics
    steps: list[PeriodFacts]
    accounts: list[Account]
    subject: Account
    recent: Account | None
    drift: dict[date, PeriodDrift]
    events: list[Event]

    def serves(self, version: int | None) -> bool:
        live, canary = self.released
        return version in (live, canary and canary.version)

    @property
    def audit(self) -> tuple[int | None, dict[str, Audit]]:
        """With its version. Who is turned away needs no outcome, so even a new version has one."""
        figures = self.current if self.current["decisions"] else self.subject.figures
        return figures["version"], figures.get("audit", {})

    @cached_property
    def exploration(self) -> Departures:
        return _added([step.figures["exploration"] for step in self.steps])

    @cached_property
    def overrides(self) -> Departures:
        return _added([step.figures["overrides"] for step in self.steps])


def gather(log: CaseLog, period: Period, by: Every | None) -> Facts:
    model, registry = log.model, log.registry
    now, released = time.time(), registry.released(model.name)
    by = length_for(days := busy_days(log, period), by)
    current = live_metrics(log, period, by)
    latest = {version: figures["start"] for figures in current["periods"] for version in figures["versions"]}

    def account(decider: Model, since: float | None = None) -> Account:
        span = _old_enough(decider, replace(period, since=since or period.since), now)
        figures = live_metrics(CaseLog(log.log, registry, decider), span)
        return Account(decider, figures, date_of(since) if since else None)

    accounts = {version: account(_reported_as(model, log.decider(version))) for version in sorted(latest)}
    subject = accounts.get(model.version or 0) or Account(model, current)
    known = [version for version, own in accounts.items() if own.figures["rows"] >= FEWEST_OUTCOMES]
    if known and model.version == released[0] and model.version not in known:
        subject = accounts[max(known, key=lambda version: (latest[version], accounts[version].cases))]
    start = _recent_start(days, subject.model, now) if subject.figures["rows"] else None
    # One period may have too few cases to show a bias that its version's do.
    doubted = {version: own.withheld for version, own in accounts.items() if own.withheld in _INHERITED}
    return Facts(
        model=model,
        released=released,
        now=now,
        period=period,
        by=by,
        current=current,
        steps=[_step(figures, doubted) for figures in current["periods"]],
        accounts=list(accounts.values()),
        subject=subject,
        recent=None if start is None else account(subject.model, start),
        drift=drift_by_period(log, list(latest), period, by),
        events=_events(registry.history(model.name), period),
    )


def comparable_cost(figures: LiveMetrics | PeriodFigures) -> float | None:
    """The expected cost of a case, unless it covers cases that no realised figure does, such as a rule's declines."""
    return None if figures["cases"]["never_let_through"] else figures["expected"]["cost"]["per_row"]


def _reported_as(model: Model, decider: Model) -> Model:
    """With the label delay and the assumption that `CaseLog` applies to its cases in the periods of `model`."""
    ours, own = model.policy.feedback, decider.policy.feedback
    assume = own.assume if ours.assume is None else ours.assume
    feedback = replace(own, label_delay=ours.label_delay or own.label_delay, assume=assume)
    return decider if feedback == own else replace(decider, policy=replace(decider.policy, feedback=feedback))


def _old_enough(model: Model, period: Period, now: float) -> Period:
    if not (delay := model.policy.feedback.delay.total_seconds()):
        return period
    return replace(period, until=min(now - delay, now if period.until is None else period.until))


def _recent_start(days: list[Busy], model: Model, now: float) -> float | None:
    """None if that would be all of the version's cases."""
    end = now - model.policy.feedback.delay.total_seconds()
    own = [busy for busy in days if busy.version == model.version and busy.day * DAY <= end]
    left = RECENT_SHARE * sum(busy.decisions for busy in own)
    for busy in reversed(own[1:]):
        if (left := left - busy.decisions) <= 0:
            return busy.day * DAY
    return None


def _step(figures: PeriodFigures, doubted: Mapping[int, Withheld | None]) -> PeriodFacts:
    inherited = next((doubted[version] for version in figures["versions"] if version in doubted), None)
    whole = inherited is not Withheld.ALL_ASSUMED and not figures["cases"]["awaited"]
    reason = withheld(figures) or (None if whole else inherited)
    return PeriodFacts(date.fromisoformat(figures["start"]), figures, reason)


def _events(history: list[Release], period: Period) -> list[Event]:
    times = (datetime.fromisoformat(release.at).timestamp() for release in history)
    events = map(Event, times, history, [None, *history])
    return [own for own in events if own.at >= (period.since or 0) and (period.until is None or own.at < period.until)]


def _added(parts: list[Departures]) -> Departures:
    return {
        "cases": sum(part["cases"] for part in parts),
        "labelled": sum(part["labelled"] for part in parts),
        "cost": sum(part["cost"] for part in parts),
        "expected_cost": sum(part["expected_cost"] for part in parts),
    }
