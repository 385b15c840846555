"""The Open Inference Protocol (KServe V2) over REST."""

from importlib.metadata import version as installed
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from breakeven.api.codecs.kserve import InferenceCodec, input_metadata, output_metadata
from breakeven.api.responses import Json
from breakeven.api.routes.queries import worker_of
from breakeven.api.serving.decide import Call
from breakeven.errors import NotFoundError

Version = Annotated[int, Path(ge=1, le=10**9)]


class InferenceError(BaseModel):
    error: str


class Extras(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reasons: Annotated[int, Field(ge=0, le=10**9, description="Add each row's main reasons")] = 0


router = APIRouter(
    prefix="/v2",
    tags=["Open Inference Protocol"],
    responses={"4XX": {"model": InferenceError}, "503": {"model": InferenceError}},
)

_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object", "required": ["inputs"]}}},
    }
}


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "breakeven", "version": installed("breakeven"), "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
async def server_ready() -> dict[str, bool]:
    return {"ready": True}


@router.get("/models/{name}/ready")
async def model_ready(request: Request, name: str) -> dict[str, Any]:
    return _readiness(request, name, None)


@router.get("/models/{name}/versions/{version}/ready")
async def version_ready(request: Request, name: str, version: Version) -> dict[str, Any]:
    """Whether this is the live version."""
    return _readiness(request, name, version)


@router.get("/models/{name}")
async def model_metadata(request: Request, name: str) -> dict[str, Any]:
    """One input for each column, and one output for each field of a prediction."""
    return await _metadata(request, name, None)


@router.get("/models/{name}/versions/{version}")
async def version_metadata(request: Request, name: str, version: Version) -> dict[str, Any]:
    return await _metadata(request, name, version)


@router.post("/models/{name}/infer", response_class=Json, openapi_extra=_BODY)
async def infer(request: Request, name: str, query: Annotated[Extras, Query()]) -> Response:
    """What `/predict` answers, as tensors."""
    return await _infer(request, name, None, query.reasons)


@router.post("/models/{name}/versions/{version}/infer", response_class=Json, openapi_extra=_BODY)
async def version_infer(request: Request, name: str, version: Version, query: Annotated[Extras, Query()]) -> Response:
    return await _infer(request, name, version, query.reasons)


def _readiness(request: Request, name: str, version: int | None) -> dict[str, Any]:
    """These routes need no key, so they neither list the models nor read the registry."""
    served = worker_of(request).models.live.get(name)
    if served is None or version not in (None, served.model.version):
        raise NotFoundError("no such model and version is live")
    return {"name": name, "ready": True}


async def _metadata(request: Request, name: str, version: int | None) -> dict[str, Any]:
    worker = worker_of(request)
    model = (await worker.find(name, version)).model
    return {
        "name": model.name,
        "versions": [str(model.version)],
        "platform": "breakeven",
        "inputs": input_metadata(model),
        "outputs": [output_metadata(field) for field in model.fields[False, worker.log is not None]],
    }


async def _infer(request: Request, name: str, version: int | None, reasons: int) -> Response:
    worker, header = worker_of(request), request.scope["header"]
    served = await worker.find(name, version)
    outputs = served.model.fields[reasons > 0, worker.log is not None]
    json_length = header.get(b"inference-header-content-length")
    codec = InferenceCodec(served.model, outputs, json_length, worker.settings.max_rows)
    call = Call(served, request.scope["body"], header.get(b"content-encoding"), codec, codec, reasons)
    return Response(await worker.decider.answer(call), media_type="application/json")
