"""JSON responses, and the HTTP status and body for each kind of error."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, get_type_hints

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from breakeven.errors import BreakevenError, Detail, InputError, NotFoundError, TooLargeError, UnavailableError


class UnauthorizedError(BreakevenError):
    code = "unauthorized"


class ForbiddenError(BreakevenError):
    """The caller's key, host or origin may not use this route."""

    code = "forbidden"


class StalledError(BreakevenError):
    """The caller stopped sending its body for longer than the request timeout."""

    code = "timeout"


class DisconnectedError(BreakevenError):
    """The caller disconnected. Nobody reads the reply, but it is counted as 499, which is what proxies log."""


class BusyError(UnavailableError):
    """The server is at one of its limits, and the caller should retry."""

    code = "busy"


_STATUSES = {
    UnauthorizedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    StalledError: 408,
    TooLargeError: 413,
    InputError: 422,
    DisconnectedError: 499,
}

encode_json = msgspec.json.Encoder().encode


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return encode_json(content)


class JsonRoute(APIRoute):
    """A route whose handler's return type is its OpenAPI schema. mypy checks the reply, so FastAPI need not."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        options["response_model"] = None
        super().__init__(path, endpoint, **options)
        self.reply_type = get_type_hints(endpoint)["return"]


class InferenceError(TypedDict):
    """An error reply in the Open Inference Protocol's shape."""

    error: str


def error_response(error: BreakevenError, path: str = "", method: str = "") -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    headers = {503: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}
    response = _error_json(error, path, status, headers.get(status))
    if status == 401 and method == "GET":
        # This makes a browser ask for the key, as a password.
        response.headers.append("WWW-Authenticate", 'Basic realm="breakeven: any name, and the API key as password"')
    return response


def internal_error_response(path: str) -> Response:
    error = BreakevenError("the server failed; its log has the details under this reply's X-Request-ID")
    return _error_json(error, path, 500, None)


def _error_json(error: BreakevenError, path: str, status: int, headers: Mapping[str, str] | None) -> Response:
    """Wrap an error in breakeven's envelope, or in the Open Inference Protocol's for a path under `/v2`."""
    body = InferenceError(error=error.message) if f"{path}/".startswith("/v2/") else error.envelope()
    return Json(body, status, headers)


def as_input_error(error: RequestValidationError) -> InputError:
    details = [Detail(None, str(fault["loc"][-1])[:100], fault["msg"]) for fault in error.errors()]
    return InputError(f"{details[0].field}: {details[0].message}", details)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(BreakevenError)
    async def on_known_error(request: Request, error: BreakevenError) -> Response:
        return error_response(error, request.scope["path"])

    @app.exception_handler(Exception)
    async def on_unexpected_error(request: Request, _: Exception) -> Response:
        return internal_error_response(request.scope["path"])

    @app.exception_handler(RequestValidationError)
    async def on_invalid_request(request: Request, error: RequestValidationError) -> Response:
        return error_response(as_input_error(error), request.scope["path"])

    @app.exception_handler(HTTPException)
    async def on_routing_error(request: Request, error: HTTPException) -> Response:
        fault = BreakevenError(f"{error.detail}; /docs lists the routes")
        fault.code = error.detail.lower().replace(" ", "_")
        return _error_json(fault, request.scope["path"], error.status_code, error.headers)
