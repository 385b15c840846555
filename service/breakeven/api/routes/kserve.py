"""The Open Inference Protocol (KServe V2) over REST."""

from functools import partial
from importlib.metadata import version as installed
from typing import Annotated, TypedDict

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from breakeven.api.codecs.kserve import InferenceCodec, InferenceReader, Tensor, input_metadata, output_metadata
from breakeven.api.responses import JsonRoute
from breakeven.api.routes.queries import PredictionQuery, worker_of
from breakeven.api.serving.dispatch import Call
from breakeven.api.serving.idempotency import read_key
from breakeven.errors import NotFoundError
from breakeven.model.reasons import reason_request


class ServerMetadata(TypedDict):
    name: str
    version: str
    extensions: list[str]


class ModelReady(TypedDict):
    name: str
    ready: bool


class ModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: str
    inputs: list[Tensor]
    outputs: list[Tensor]


class ServerLive(TypedDict):
    live: bool


class ServerReady(TypedDict):
    ready: bool


router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], route_class=JsonRoute)


@router.get("")
async def server_metadata() -> ServerMetadata:
    return {"name": "breakeven", "version": installed("breakeven"), "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> ServerLive:
    return {"live": True}


@router.get("/health/ready")
async def server_ready() -> ServerReady:
    return {"ready": True}


async def model_ready(request: Request, name: str) -> ModelReady:
    """Whether the model, or this version of it, is live."""
    # This needs no key, so it neither lists the models nor reads the registry.
    served = worker_of(request).models.live.get(name)
    if served is None or not served.of_version(request.scope.get("version")):
        raise NotFoundError("no such model and version is live")
    return {"name": name, "ready": True}


async def model_metadata(request: Request, name: str) -> ModelMetadata:
    """The model's tensors: one input for each column, and one output for each field of a prediction."""
    worker = worker_of(request)
    served = await worker.find_or_load(name, request.scope.get("version"), deciding=False)
    model = served.model
    return {
        "name": model.name,
        "versions": [str(live.model.version) for live in served.versions],
        "platform": "breakeven",
        "inputs": input_metadata(model),
        "outputs": [output_metadata(field) for field in model.fields[False, worker.log is not None]],
    }


async def infer(request: Request, name: str, query: Annotated[PredictionQuery, Query()]) -> Response:
    """Decide rows as `/predict` does, with tensors in and out."""
    worker, header, body = worker_of(request), request.scope["header"], request.scope["body"]
    json_length, encoding = header.get(b"inference-header-content-length"), header.get(b"content-encoding")
    served = await worker.find_or_load(name, version := request.scope.get("version"))
    if version is None:
        reader_for = partial(InferenceReader, json_length=json_length, max_rows=worker.settings.max_rows)
        served = await worker.canary_router.route(served, body, encoding, reader_for)
    reasons = reason_request(query.reasons, query.adverse_only)
    key = read_key(header, version, reasons, b"v2", logged=worker.log is not None)
    outputs = served.model.fields[query.reasons > 0, worker.log is not None]
    codec = InferenceCodec(served.model, outputs, json_length, worker.settings.max_rows)
    call = Call(served, body, encoding, codec, codec, reasons, key, request.scope["trace"])
    return Response(await worker.dispatcher.answer(call), media_type="application/json")


async def _remember_path_version(request: Request, version: Annotated[int, Path(ge=1, le=10**9)]) -> None:
    request.scope["version"] = version


for path, dependencies in (
    ("/models/{name}", []),
    ("/models/{name}/versions/{version}", [Depends(_remember_path_version)]),
):
    router.get(f"{path}/ready", dependencies=dependencies)(model_ready)
    router.get(path, dependencies=dependencies)(model_metadata)
    router.post(f"{path}/infer", dependencies=dependencies)(infer)
