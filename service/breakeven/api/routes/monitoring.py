"""The routes of the decision log: look-ups, outcomes, live figures and drift."""

from typing import TYPE_CHECKING, Annotated, TypedDict

from fastapi import APIRouter, Query, Request
from msgspec import Struct
from pydantic import BaseModel, Field

from breakeven.api.codecs.json_text import parse_json
from breakeven.api.responses import JsonRoute
from breakeven.api.routes.queries import ReasonsQuery, VersionQuery, body_of, model_of, queued, worker_of
from breakeven.errors import InputError, NotFoundError
from breakeven.log.explain import explain_decision
from breakeven.log.outcomes import Outcome, Recorded, record_outcomes
from breakeven.log.periods import read_moment, read_period
from breakeven.log.replies import Decision
from breakeven.monitoring.drift import LATEST_ROWS, Drift, logged_drift
from breakeven.monitoring.live.calendar import PeriodLength
from breakeven.monitoring.live.figures import LiveMetrics

if TYPE_CHECKING:
    from breakeven.log.cases import CaseLog
    from breakeven.log.storage.decision_log import DecisionLog

Moment = Annotated[str | None, Field(description="A date, a time (UTC unless it says), or an age such as 7d")]
Text = Annotated[str | None, Field(pattern=r"^[^\x00]*$")]

_SHAPE = 'the body must be {"outcomes": [{"decision_id": ID, "label": LABEL}, ...]}, and may add model and skip_unknown'


class PeriodQuery(VersionQuery):
    since: Moment = None
    until: Moment = None


class LiveMetricsQuery(PeriodQuery):
    by: Annotated[PeriodLength | None, Field(description="Add `periods` of this length, across versions")] = None
    segment: Annotated[Text, Field(description="Add `segments`: what happened by the values of this field")] = None


class DriftQuery(PeriodQuery):
    rows: Annotated[int, Field(ge=1, le=100_000, description="How many of the latest cases to look at")] = LATEST_ROWS


class DecisionQuery(BaseModel, extra="forbid"):
    id: Annotated[Text, Field(description="Your own id for a row")] = None
    model: Text = None
    action: Annotated[Text, Field(description="Only the decisions that were answered with this action or label")] = None
    open: Annotated[bool, Field(description="Only the last decision of each case with no outcome and no `taken`")] = (
        False
    )
    since: Moment = None
    before: Annotated[Text, Field(description="The last `decision_id` of the page before")] = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class Decisions(TypedDict):
    decisions: list[Decision]


class Outcomes(Struct, forbid_unknown_fields=True):
    """`model` labels only that model's decisions. `skip_unknown` skips ids that are not in the log."""

    outcomes: list[Outcome]
    model: str | None = None
    skip_unknown: bool = False


def log_of(request: Request) -> "DecisionLog":
    if (log := worker_of(request).log) is None:
        raise NotFoundError("the decision log is off; start the server with --log PATH_OR_URL")
    return log


def cases_of(request: Request, query: VersionQuery) -> "CaseLog":
    """Return the log's cases for the model version that the request names."""
    log = log_of(request)
    # Polars is loaded by the first query that needs it.
    from breakeven.log.cases import CaseLog

    return CaseLog(
        log, worker_of(request).models.registry, model_of(request, query), only_version=query.version is not None
    )


by_model = APIRouter(tags=["monitoring"], route_class=JsonRoute)
general = APIRouter(tags=["monitoring"], route_class=JsonRoute)


@by_model.get("/metrics/live")
@queued("scans of the log")
def live(request: Request, query: Annotated[LiveMetricsQuery, Query()]) -> LiveMetrics:
    """What happened to the logged cases, what needs attention, and the figures of `/metrics` estimated on them."""
    cases = cases_of(request, query)
    from breakeven.monitoring.live.kept import KeptSums
    from breakeven.monitoring.live.metrics import live_metrics

    worker, period = worker_of(request), read_period(query.since, query.until)
    if query.segment is not None:
        return live_metrics(cases, period, query.by, query.segment)
    kept = worker.kept_sums = worker.kept_sums or KeptSums()
    # By the query's own words, so that `since=7d` finds its sums again as the days go by.
    kept.begin(cases, (query.since, query.until, query.by))
    return live_metrics(cases, period, query.by, kept=kept)


@by_model.get("/drift")
@queued("drift checks")
def drift(request: Request, query: Annotated[DriftQuery, Query()]) -> Drift:
    """How far the latest cases' scores and features are from those of training."""
    period = read_period(query.since, query.until)
    return logged_drift(cases_of(request, query), period, query.rows)


@general.get("/decisions")
@queued("look-ups")
def decisions(request: Request, query: Annotated[DecisionQuery, Query()]) -> Decisions:
    """The latest decisions, those for an id of your own, or the open reviews."""
    log = log_of(request)
    from breakeven.log.storage.search import DecisionFilter

    since = None if query.since is None else read_moment(query.since, "since")
    search = DecisionFilter(query.id, query.model, query.action, query.open, query.before, since)
    found = log.search(search, query.limit)
    # A mistyped action must not look like an empty queue. One that only earlier versions had can still be found.
    if query.action is not None and not found and query.before is None:
        versions = (version for served in worker_of(request).models.live.values() for version in served.versions)
        actions = dict.fromkeys(str(choice) for version in versions for choice in version.model.choices)
        if query.action not in actions:
            raise InputError(f"action must be one that a live model gives: {', '.join(actions)}")
    return {"decisions": found}


@general.get("/decisions/{decision_id}")
@queued("look-ups")
def decision(request: Request, decision_id: str, query: Annotated[ReasonsQuery, Query()]) -> Decision:
    """A decision as it was answered, with its inputs and its outcome. Reasons come from the version that made it."""
    log, models = log_of(request), worker_of(request).models
    if not query.reasons:
        return log.decision(decision_id)
    return explain_decision(log, decision_id, query.reasons, lambda name, version: models.find(name, version).model)


@general.post("/outcomes")
@queued("outcomes")
def outcomes(request: Request) -> Recorded:
    """Record what really happened, or an override. Safe to repeat; another label for the same decision corrects it."""
    log, worker = log_of(request), worker_of(request)
    match parse_json(body_of(request), worker.settings.max_rows):
        case {"outcomes": list(reported), **rest}:
            model, skip_unknown = rest.pop("model", None), rest.pop("skip_unknown", False)
            if rest:
                raise InputError(f"the body has the unknown field {str(next(iter(rest)))[:100]!a}; {_SHAPE}")
            if isinstance(model, str | None) and isinstance(skip_unknown, bool):
                return record_outcomes(log, worker.models.registry, reported, model=model, skip_unknown=skip_unknown)
    raise InputError(_SHAPE)
