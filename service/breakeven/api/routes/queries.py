"""What the routes share: the worker, the version that a query names, and the queue that it waits in."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import BaseModel, Field

from breakeven.api.responses import Json
from breakeven.api.server.body import body_too_large, decompressed
from breakeven.api.serving.worker import Worker
from breakeven.model.model import Model


class VersionQuery(BaseModel, extra="forbid"):
    """A query that may name a version. An unknown parameter is refused, or a misspelt one would be ignored."""

    version: Annotated[int | None, Field(ge=1, le=10**9, description="The live one if left out")] = None


class ReasonsQuery(BaseModel, extra="forbid"):
    reasons: Annotated[int, Field(ge=0, le=10**9, description="Add each row's main reasons")] = 0


class PredictionQuery(ReasonsQuery):
    adverse_only: Annotated[bool, Field(description="Give reasons only to rows that are not approved")] = False


def worker_of(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


def body_of(request: Request) -> bytes:
    """The request's body, decompressed."""
    limit = worker_of(request).settings.max_body_bytes
    if (body := decompressed(request.scope["body"], request.scope["header"].get(b"content-encoding"), limit)) is None:
        raise body_too_large(limit)
    return body


def model_of(request: Request, query: VersionQuery) -> Model:
    return worker_of(request).models.find(request.path_params.get("name"), query.version).model


def queued(kind: str) -> Callable[[Callable[..., object]], Callable[..., Awaitable[Response]]]:
    """Run a handler on the threads for that kind of query, and encode its reply there. It must take the `request`."""

    def decorate(handler: Callable[..., object]) -> Callable[..., Awaitable[Response]]:
        def respond(**arguments: Any) -> Response:
            reply = handler(**arguments)
            return reply if isinstance(reply, Response) else Json(reply)

        @wraps(handler)
        async def run_in_queue(**arguments: Any) -> Response:
            worker = worker_of(arguments["request"])
            response = await worker.queues[kind].run(partial(respond, **arguments))
            worker.results.take(len(response.body))
            return response

        return run_in_queue

    return decorate
