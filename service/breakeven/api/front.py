"""What every HTTP request passes first: its id, its key, the limits, the counters and the log."""

import logging
import re
import secrets
from collections.abc import Awaitable
from itertools import count
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from breakeven.api.access import Access, is_open
from breakeven.api.capacity import Capacity, Upload
from breakeven.api.counters import Counters
from breakeven.api.desk import INLINE_BYTES
from breakeven.api.logs import fields
from breakeven.api.predict import Predict
from breakeven.api.responses import error_response, failure_response
from breakeven.api.settings import Settings
from breakeven.errors import BreakevenError

BODIES_HELD = 4

_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_logger = logging.getLogger(__name__)


class Front:
    """One function and no stack of middleware, since each layer would cost a prediction about a microsecond."""

    def __init__(
        self, settings: Settings, counters: Counters, queries: Capacity, predict: Predict, routed: ASGIApp
    ) -> None:
        self._counters, self._queries, self._predict, self._routed = counters, queries, predict.__call__, routed
        self._access = Access(settings) if settings.keyed else None
        self._logged_from = 0 if settings.access_log else 400
        self._room = Capacity(BODIES_HELD * settings.max_body_bytes, "bytes of bodies in flight")
        self._ids = map((secrets.token_hex(6).encode() + b"-%x").__mod__, count())

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routed(scope, receive, send)
        started, status, route = perf_counter(), 0, None
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        # For the endpoints, which would each search the list of headers again.
        scope["content_type"], scope["accept"] = headers.get(b"content-type"), headers.get(b"accept")
        scope["declared_length"] = length = int(headers.get(b"content-length", 0))
        request_id = headers.get(b"x-request-id", b"")
        if not (request_id and _REQUEST_ID.fullmatch(request_id)):
            request_id = next(self._ids)

        def reply(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                # Counted before it is sent, so that whoever has a reply finds it in the counters.
                status, seconds, name = message["status"], perf_counter() - started, route or _route_of(scope)
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
                self._counters.request(name, status, seconds)
                if status >= self._logged_from:
                    _log_reply(request_id, method, name, status, seconds)
            return send(message)

        app = self._routed
        if method == "POST":
            if path == "/predict":
                app, route = self._predict, "/predict"
            elif len(parts := path.split("/")) == 4 and parts[1::2] == ["models", "predict"] and parts[2]:
                app, route, scope["path_params"] = self._predict, "/predict", {"name": parts[2]}
        try:
            if self._access is not None:
                self._access.check(method, path, headers.get(b"authorization", b""))
            if method == "GET" and not is_open(method, path) and path != "/prometheus":
                with self._queries:
                    await app(scope, receive, reply)
            elif length > INLINE_BYTES or b"transfer-encoding" in headers:
                with Upload(receive, self._room) as upload:
                    await app(scope, upload, reply)
            else:
                await app(scope, receive, reply)
        except BreakevenError as error:
            await error_response(error, path, method)(scope, receive, reply)
        except ClientDisconnect:
            pass
        except Exception:
            _logger.exception("unexpected failure", extra=fields(request_id=request_id.decode()))
            if not status:
                await failure_response(path)(scope, receive, reply)


def _route_of(scope: Scope) -> str:
    """The route's pattern. The path itself is the caller's text, and may hold a customer's id."""
    return getattr(scope.get("route"), "path", "other")


def _log_reply(request_id: bytes, method: str, route: str, status: int, seconds: float) -> None:
    level = logging.ERROR if status >= 500 else logging.WARNING if status >= 400 else logging.INFO
    line = fields(request_id=request_id.decode(), method=method, route=route, status=status, seconds=round(seconds, 6))
    _logger.log(level, "request", extra=line)
