"""The routes that describe the models and their figures, and the health checks."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, TypedDict, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import Field, create_model

from breakeven.api.responses import JsonRoute
from breakeven.api.routes.queries import VersionQuery, model_of, queued, worker_of
from breakeven.errors import InputError, RowError
from breakeven.features.formulas.syntax import hide_identifiers
from breakeven.features.labels import Label
from breakeven.features.schema import Kind
from breakeven.model.context import Role
from breakeven.model.model import Curve, Metrics, Model, Roc, Threshold
from breakeven.options.declaration import Names, declared
from breakeven.options.terms import Cost, Terms
from breakeven.policies.feedback import FeedbackOptions, feedback_options
from breakeven.registry.history import Canary

Share = Annotated[float | None, Field(ge=0, le=1)]
Formula = Annotated[str | None, Field(description="A number, or a formula of the stored columns")]
Caps = Annotated[list[str], Field(description="ACTION=SHARE, with a costs file")]
T = TypeVar("T")


class ThresholdQuery(VersionQuery):
    threshold: Share = None


# A term of any other type, such as a file's path, may not be given in a query.
_AS_QUERY: dict[object, Any] = {float | None: (Share, None), Cost | None: (Formula, None), Names: (Caps, [])}
_WHAT_IF_FIELDS = {term.name: _AS_QUERY[term.type] for term in declared(Terms) if term.type in _AS_QUERY}
WhatIfQuery: Any = create_model("WhatIfQuery", __base__=ThresholdQuery, **_WHAT_IF_FIELDS)


class ModelSummary(TypedDict):
    """A served version: what it decides, its cutoff and any canary. `chosen` is the candidate that won training."""

    name: str
    version: int | None
    classes: tuple[Label, ...]
    actions: tuple[str, ...] | None
    threshold: float | None
    chosen: str
    canary: Canary | None


class Models(TypedDict):
    """The served models, the default one, and why any release fails to load."""

    default: str | None
    models: list[ModelSummary]
    failing: dict[str, str]


class InputField(TypedDict):
    name: str
    kind: Kind
    levels: NotRequired[tuple[str, ...]]


class OptionalField(TypedDict):
    """A field that a request may carry and that is no feature, such as the case's time."""

    name: str
    role: Role


class ModelDetails(ModelSummary):
    fields: list[InputField]
    optional_fields: list[OptionalField]
    example: dict[str, float | str | None]
    feedback: FeedbackOptions


class Health(TypedDict):
    status: Literal["live", "ready"]


by_model = APIRouter(tags=["figures"], route_class=JsonRoute)
general = APIRouter(tags=["service"], route_class=JsonRoute)


@by_model.get("/metrics")
@queued("figures")
def metrics(request: Request, query: Annotated[ThresholdQuery, Query()]) -> Metrics:
    """The confusion matrix, rates and cost on the test rows; with `threshold`, at that cutoff."""
    return _call_with_query(model_of(request, query).metrics, query)


@by_model.get("/metrics/roc")
@queued("figures")
def roc(request: Request, query: Annotated[VersionQuery, Query()]) -> Roc:
    """The ROC curve on the test rows."""
    return model_of(request, query).roc()


@by_model.get("/threshold")
@queued("figures")
def threshold(request: Request, query: Annotated[WhatIfQuery, Query()]) -> Threshold:
    """The policy on the out-of-fold scores; with a query, a what-if that changes nothing."""
    return _call_with_query(model_of(request, query).threshold, query)


@by_model.get("/threshold/curve")
@queued("figures")
def curve(request: Request, query: Annotated[WhatIfQuery, Query()]) -> Curve:
    """Cost, flag rate and rates by cutoff, on the out-of-fold scores."""
    return _call_with_query(model_of(request, query).curve, query)


@general.get("/models")
async def models(request: Request) -> Models:
    """The version of each model that this worker serves, and in `failing` why any release could not be loaded."""
    loaded = worker_of(request).models
    summaries = [_summary(served.model, served.released[1]) for served in loaded.live.values()]
    return {"default": loaded.default, "models": summaries, "failing": loaded.failing}


@general.get("/models/{name}")
@queued("look-ups")
def model(name: str, request: Request, query: Annotated[VersionQuery, Query()]) -> ModelDetails:
    """One model, with the fields that a row must hold."""
    shown = model_of(request, query)
    canary = worker_of(request).models.find(name).released[1]
    levels = {feature.name: listed for feature in shown.schema.features if (listed := feature.listed_levels)}
    fields: list[InputField] = [
        {"name": field, "kind": kind, "levels": levels[field]} if field in levels else {"name": field, "kind": kind}
        for field, kind in shown.request.kinds.items()
    ]
    roles, feedback = shown.context.roles, feedback_options(shown.policy.feedback, shown.classes)
    feedback["explore"] = hide_identifiers(feedback["explore"])
    return {
        **_summary(shown, canary),
        "fields": fields,
        "optional_fields": [{"name": key, "role": roles[key]} for key in roles if key not in shown.request.kinds],
        "example": shown.example(),
        "feedback": feedback,
    }


@general.get("/health/live")
async def live() -> Health:
    """The process answers."""
    return {"status": "live"}


@general.get("/health/ready")
async def ready() -> Health:
    """The models are loaded and warm. The port does not open before they are."""
    return {"status": "ready"}


def _call_with_query(method: Callable[..., T], query: VersionQuery) -> T:
    """Call a model's method with the query's parameters, other than `version`, as keywords."""
    try:
        return method(**query.model_dump(exclude={"version"}))
    except RowError as error:
        raise InputError(error.stored_rows_message()) from None


def _summary(model: Model, canary: Canary | None) -> ModelSummary:
    return {
        "name": model.name,
        "version": model.version,
        "classes": model.classes,
        "actions": model.policy.costs.actions,
        "threshold": model.policy.threshold,
        "chosen": model.provenance.chosen,
        "canary": canary,
    }
