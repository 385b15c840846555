"""The Open Inference Protocol (KServe V2) over REST."""

from asyncio import to_thread
from importlib.metadata import version as installed
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from breakeven.api.responses import Json, encode_json, read_body
from breakeven.api.routes import shelf_of
from breakeven.api.shelf import Served
from breakeven.api.tensors import InferenceRequest, input_metadata, output_metadata, output_tensor, read_request
from breakeven.errors import InputError, NotFoundError
from breakeven.features.encoder import Batch
from breakeven.model.model import Decisions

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
def model_metadata(request: Request, name: str) -> dict[str, Any]:
    """One input for each column, and one output for each field of a prediction."""
    return _metadata(request, name, None)


@router.get("/models/{name}/versions/{version}")
def version_metadata(request: Request, name: str, version: Version) -> dict[str, Any]:
    return _metadata(request, name, version)


@router.post("/models/{name}/infer", response_class=Json, openapi_extra=_BODY)
async def infer(request: Request, name: str, query: Annotated[Extras, Query()]) -> Response:
    """What `/predict` answers, as tensors."""
    return await _infer(request, shelf_of(request).find(name), query.reasons)


@router.post("/models/{name}/versions/{version}/infer", response_class=Json, openapi_extra=_BODY)
async def version_infer(request: Request, name: str, version: Version, query: Annotated[Extras, Query()]) -> Response:
    return await _infer(request, await to_thread(shelf_of(request).find, name, version), query.reasons)


def _readiness(request: Request, name: str, version: int | None) -> dict[str, Any]:
    """These routes need no key, so they neither list the models nor read the registry."""
    served = shelf_of(request).live.get(name)
    if served is None or version not in (None, served.model.version):
        raise NotFoundError("no such model and version is live")
    return {"name": name, "ready": True}


def _metadata(request: Request, name: str, version: int | None) -> dict[str, Any]:
    shelf = shelf_of(request)
    model = shelf.find(name, version).model
    return {
        "name": model.name,
        "versions": [str(model.version)],
        "platform": "breakeven",
        "inputs": input_metadata(model),
        "outputs": [*output_metadata(model, logged=bool(shelf.settings.log)).values()],
    }


async def _infer(request: Request, served: Served, reasons: int) -> Response:
    model, settings = served.model, shelf_of(request).settings
    if request.headers.get("content-encoding", "identity") != "identity":
        raise InputError("a compressed body is not supported; send it without Content-Encoding")
    body = await read_body(request.scope, request.receive, settings.max_body_bytes)
    outputs = output_metadata(model, logged=bool(settings.log), reasons=reasons > 0)
    asked: InferenceRequest

    def read() -> Batch:
        nonlocal asked
        asked, batch = read_request(served, body, request.headers.get("inference-header-content-length"))
        if "reasons" in (asked.parameters or {}):
            raise InputError("ask for reasons in the query, as ?reasons=3")
        if any(output.name not in outputs for output in asked.outputs or ()):
            raise InputError(f"an output that was asked for is not among: {', '.join(outputs)}")
        return batch

    def present(batch: Batch, _: Decisions, columns: dict[str, list[Any]]) -> bytes:
        names = dict.fromkeys(output.name for output in asked.outputs or ()) or outputs
        reply: dict[str, Any] = {"model_name": model.name, "model_version": str(model.version)}
        if asked.id is not None:
            reply["id"] = asked.id
        # The protocol allows a parameter to be only text, a number or a boolean.
        parameters = {"warnings": encode_json(model.encoder.warnings(batch)).decode()}
        if len(model.classes) > 2:
            parameters["classes"] = encode_json(model.classes).decode()
        tensors = [output_tensor(outputs[name], columns[name]) for name in names]
        return encode_json(reply | {"parameters": parameters, "outputs": tensors})

    reply = await request.app.state.desk.answer(served, read, present, size=len(body), reasons=reasons)
    return Response(reply, media_type="application/json")
