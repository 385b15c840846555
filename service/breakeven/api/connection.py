"""uvicorn's HTTP connection, less two costs that together outweigh scoring a row.

These classes are not public, so pyproject.toml holds uvicorn to one minor version.
"""

from asyncio import TimerHandle
from collections.abc import Awaitable
from typing import Any

from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

# Past this size, copying the body behind the head costs more than a second system call.
_JOINED_BYTES = 65_536


class Connection(HttpToolsProtocol):
    """One timer watches for idleness, where uvicorn would set and cancel one for each request."""

    _idle_since: float | None = None
    _watch: TimerHandle | None = None

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        predicts = cycle.scope["method"] == "POST" and cycle.scope["path"].endswith("/predict")
        super()._start_asgi_task(cycle, _OneWrite(cycle, app).run if predicts else app)  # type: ignore[arg-type]

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
            return
        self.flow.resume_reading()
        self._idle_since = self.loop.time()
        if self._watch is None:
            self._close_if_idle()

    def _unset_keepalive_if_required(self) -> None:
        self._idle_since = None

    def connection_lost(self, exc: Exception | None) -> None:
        if self._watch is not None:
            self._watch.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        self._watch = None
        if self._idle_since is None:
            return
        if (left := self._idle_since + self.timeout_keep_alive - self.loop.time()) > 0:
            self._watch = self.loop.call_later(left, self._close_if_idle)
        else:
            self.timeout_keep_alive_handler()


class _OneWrite:
    """Sends a prediction's head and body together. Its headers are the service's own, so they need no checking."""

    __slots__ = ("_app", "_cycle", "_start")

    def __init__(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._cycle, self._app = cycle, app
        self._start: Any = None

    def run(self, scope: Scope, receive: Receive, _: Send) -> Awaitable[None]:
        return self._app(scope, receive, self._send)  # type: ignore[no-any-return]

    async def _send(self, message: Message) -> None:
        cycle, start = self._cycle, self._start
        if message.get("status") == 200:
            self._start = message
            return
        self._start = None
        usual = start and cycle.keep_alive and not (cycle.disconnected or cycle.flow.write_paused)
        if not usual or message.get("more_body") or len(message["body"]) > _JOINED_BYTES:
            for part in filter(None, (start, message)):
                await cycle.send(part)  # type: ignore[arg-type]
            return
        head = b"\r\n".join(map(b": ".join, (*cycle.default_headers, *start["headers"])))
        cycle.response_started = cycle.response_complete = True
        cycle.transport.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (head, message["body"]))
        cycle.on_response()
