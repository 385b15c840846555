"""The middleware that gives each request an id and a trace, checks its key, reads its body, and counts and logs it."""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable
from itertools import count
from time import perf_counter
from typing import TYPE_CHECKING

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from breakeven.api.responses import BusyError, DisconnectedError, StalledError, error_response, internal_error_response
from breakeven.api.server.auth import ApiKeyGuard, needs_no_key
from breakeven.api.server.body import receive_body
from breakeven.api.server.connection import Connection
from breakeven.api.server.limits import Budget
from breakeven.api.server.origins import OriginGuard
from breakeven.api.settings import Settings
from breakeven.api.telemetry.counters import Counters
from breakeven.api.telemetry.logs import fields
from breakeven.api.telemetry.tracing import trace_id_of
from breakeven.errors import BreakevenError

if TYPE_CHECKING:
    from breakeven.api.telemetry.spans import Spans

BODIES_HELD = 4
# A long reply goes out in parts, so that its request holds its share of memory until the caller has read it.
_PART_BYTES = 2**18

_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_ABSOLUTE_TARGET = re.compile(r"https?://([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_logger = logging.getLogger(__name__)


class Middleware:
    """All the ASGI middleware in one layer, since each further layer would cost a prediction about a microsecond.

    It adds to the scope the `body` of a POST, the headers as the dictionary `header`, and the request's `trace`.
    """

    def __init__(self, settings: Settings, counters: Counters, predict: ASGIApp, routed: ASGIApp) -> None:
        self._settings, self._counters, self._predict, self._routed = settings, counters, predict, routed
        self._access, self._origins = ApiKeyGuard(settings) if settings.requires_key else None, OriginGuard(settings)
        self._prefix = "/" + settings.root_path.strip("/") + "/" if settings.root_path.strip("/") else None
        self._lowest_logged_status = 0 if settings.access_log else 400
        self._bodies = Budget(BODIES_HELD * settings.max_body_bytes, "bytes of bodies in flight")
        self._request_ids = map((secrets.token_hex(6).encode() + b"-%x").__mod__, count())
        self.spans: Spans | None = None

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI call: identify, authorise and read the request, route it, and count its reply."""
        if scope["type"] != "http":
            return await self._routed(scope, receive, send)
        started, status, route = perf_counter(), 0, None
        method, path = scope["method"], scope["path"]
        headers = scope["header"] = dict(scope["headers"])
        if path[:1] != "/" and (absolute := _ABSOLUTE_TARGET.fullmatch(path)):
            # RFC 9112, section 3.2.2: a target may be a whole URL, whose host then replaces the Host header.
            headers[b"host"], path = absolute[1].encode(), absolute[2] or "/"
            scope["path"] = path
        if self._prefix or path[-1:] == "/":
            path = scope["path"] = self._route_path(scope)
        request_id = headers.get(b"x-request-id", b"")
        if not (request_id and _REQUEST_ID.fullmatch(request_id)):
            request_id = next(self._request_ids)
        if self.spans:
            span = scope["span"] = self.spans.start(headers, scope["scheme"])
            scope["trace"] = request_id.decode(), span.trace_id
        else:
            parent = headers.get(b"traceparent")
            scope["trace"] = request_id.decode(), trace_id_of(parent) if parent else None

        def reply(message: Message) -> Awaitable[None]:
            """Send a part of the response. At its start, count the request and add the header with its id."""
            nonlocal status
            if status:
                return send(message) if len(message.get("body", b"")) <= _PART_BYTES else _send_in_parts(send, message)
            # Counted before it is sent, so that whoever has a reply finds it in the counters.
            status = message["status"]
            self._record(scope, route or _route_of(scope), status, perf_counter() - started)
            message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            if scope["http_version"] == "1.0" or (b"expect" in headers and "body" not in scope):
                # An HTTP/1.0 caller waits for the close. And a caller whose `Expect` is refused may never send the
                # body, so that its next request would be read as that body.
                message["headers"].append((b"connection", b"close"))
            return send(message)

        app = self._routed
        if method == "POST":
            if path == "/predict":
                app, route = self._predict, "/predict"
            elif len(parts := path.split("/")) == 4 and parts[1::2] == ["models", "predict"] and parts[2]:
                app, route, scope["path_params"] = self._predict, "/predict", {"name": parts[2]}
        if connection := Connection.of(scope):
            connection.note_headers_received()
        try:
            if self._access is not None:
                self._access.check(method, path, headers.get(b"authorization", b""))
            elif not needs_no_key(method, path):
                self._origins.check(headers.get(b"host", b""), headers.get(b"origin"))
            if method == "POST":
                declared = int(headers.get(b"content-length", b"")[-20:] or 0)
                scope["body"] = await receive_body(receive, declared, self._settings.max_body_bytes, self._bodies)
            if connection:
                connection.note_body_received()
            await app(scope, receive, reply)
        except (Exception, asyncio.CancelledError) as error:
            response = self._response_to(error, scope, connection)
            if connection and connection.closing and not status:
                self._record(scope, route or _route_of(scope), 499, perf_counter() - started)
            elif not status:
                await response(scope, receive, reply)
        finally:
            # The HTTP server may keep the scope for as long as the connection is idle.
            scope["body"] = None
            if connection:
                connection.note_request_finished()

    def _route_path(self, scope: Scope) -> str:
        """Strip --root-path and a closing slash from the path. A redirect would need the server's public URL."""
        path: str = scope["path"]
        scope["closing_slash"] = path.endswith("/")
        if self._prefix and f"{path}/".startswith(self._prefix):
            path = path[len(self._prefix) - 1 :]
        return path.removesuffix("/") or "/"

    def _response_to(self, error: BaseException, scope: Scope, connection: Connection | None) -> ASGIApp:
        """Choose the error response for an exception, and log it if it was unexpected."""
        if isinstance(error, ClientDisconnect) or (connection and connection.closing):
            error = DisconnectedError("the caller has gone")
        elif connection and connection.stalled:
            error = StalledError(f"the body came too slowly, or paused for {self._settings.request_timeout:g} seconds")
        elif isinstance(error, asyncio.CancelledError):
            error = BusyError("the server is stopping; try again shortly")
        if isinstance(error, BreakevenError):
            return error_response(error, scope["path"], scope["method"])
        _logger.error("unexpected failure", exc_info=error, extra=fields(**_ids_for_log(scope)))
        return internal_error_response(scope["path"])

    def _record(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        """Count a request by its reply's status, end its span, and log it if that status calls for it."""
        self._counters.count_request(route, status, seconds)
        if self.spans:
            scope["span"].end(scope["method"], route, status)
        if status >= self._lowest_logged_status:
            level = logging.ERROR if status >= 500 else logging.WARNING if status >= 400 else logging.INFO
            request = {**_ids_for_log(scope), "method": scope["method"], "route": route}
            _logger.log(level, "request", extra=fields(**request, status=status, seconds=round(seconds, 6)))


async def _send_in_parts(send: Send, message: Message) -> None:
    body = message["body"]
    for first in range(0, len(body), _PART_BYTES):
        more = first + _PART_BYTES < len(body) or message.get("more_body", False)
        await send({"type": "http.response.body", "body": body[first : first + _PART_BYTES], "more_body": more})


def _ids_for_log(scope: Scope) -> dict[str, str]:
    request_id, trace_id = scope["trace"]
    return {"request_id": request_id} | ({"trace_id": trace_id} if trace_id else {})


def _route_of(scope: Scope) -> str:
    """The route's pattern. The path itself is the caller's text, and may hold a customer's id."""
    return getattr(scope.get("route"), "path", "other")
