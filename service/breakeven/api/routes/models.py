"""What a model says about itself."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from breakeven.api import documents
from breakeven.api.responses import Json
from breakeven.api.routes.queries import Version, model_of, queued, worker_of
from breakeven.errors import InputError, RowError
from breakeven.model.model import Model

Share = Annotated[float | None, Field(ge=0, le=1)]
Cost = Annotated[str | None, Field(description="A number, or a linear formula of the stored cost columns")]


class AtThreshold(Version):
    threshold: Share = None


class WhatIf(AtThreshold):
    cost_fp: Cost = None
    cost_fn: Cost = None
    cost_tp: Cost = None
    cost_tn: Cost = None
    max_flag_rate: Share = None
    max_false_positive_rate: Share = None
    min_recall: Share = None
    min_precision: Share = None


by_model = APIRouter(tags=["figures"])
general = APIRouter(tags=["service"])


@by_model.get("/metrics", response_model=documents.Metrics)
@queued("figures")
def metrics(request: Request, query: Annotated[AtThreshold, Query()]) -> Response:
    """The confusion matrix, rates and cost on the test rows; with `threshold`, at that cutoff."""
    return Json(_asked(model_of(request, query).metrics, query))


@by_model.get("/metrics/roc", response_model=documents.Roc)
@queued("figures")
def roc(request: Request, query: Annotated[Version, Query()]) -> Response:
    """The ROC curve on the test rows."""
    return Json(model_of(request, query).roc())


@by_model.get("/threshold", response_model=documents.Threshold)
@queued("figures")
def threshold(request: Request, query: Annotated[WhatIf, Query()]) -> Response:
    """The policy on the out-of-fold scores; with a query, a what-if that changes nothing."""
    return Json(_asked(model_of(request, query).threshold, query))


@by_model.get("/threshold/curve", response_model=documents.Curve)
@queued("figures")
def curve(request: Request, query: Annotated[WhatIf, Query()]) -> Response:
    """Cost, flag rate and rates by cutoff, on the out-of-fold scores."""
    return Json(_asked(model_of(request, query).curve, query))


@general.get("/models")
async def models(request: Request) -> dict[str, Any]:
    """The version of each model that this worker serves, and in `failing` why any release could not be loaded."""
    loaded = worker_of(request).models
    summaries = [_summary(served.model) for served in loaded.live.values()]
    return {"default": loaded.default, "models": summaries, "failing": loaded.failing}


@general.get("/models/{name}")
@queued("look-ups")
def model(name: str, request: Request, query: Annotated[Version, Query()]) -> Response:
    """One model, with the fields that a row must hold."""
    found = model_of(request, query)
    levels = {feature.name: feature.levels for feature in found.schema.features}
    fields = [
        {"name": field, "kind": kind} | ({"levels": levels[field]} if kind == "category" else {})
        for field, kind in found.encoder.fields.items()
    ]
    return Json(_summary(found) | {"fields": fields, "example": found.example()})


@general.get("/health/live")
async def live() -> dict[str, str]:
    """The process answers."""
    return {"status": "live"}


@general.get("/health/ready")
async def ready() -> dict[str, str]:
    """The models are loaded and warm. The port does not open before they are."""
    return {"status": "ready"}


def _asked(answer: Callable[..., Any], query: Version) -> Any:
    try:
        return answer(**query.model_dump(exclude={"version"}))
    except RowError as error:
        raise InputError(error.of_stored_rows()) from None


def _summary(model: Model) -> dict[str, Any]:
    return {
        "name": model.name,
        "version": model.version,
        "classes": model.classes,
        "actions": model.policy.costs.actions,
        "threshold": model.policy.threshold,
        "chosen": model.provenance.chosen,
    }
