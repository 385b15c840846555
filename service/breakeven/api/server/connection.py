"""Limits on a connection that uvicorn does not set: on time, on pipelining, and on the number of connections.

`Connection` wraps uvicorn's protocol, and calls only its `asyncio.Protocol` methods. The middleware finds a request's
connection by the two addresses in its ASGI scope, and tells it how far the request has come.
"""

import asyncio
import math
from operator import attrgetter
from typing import Any, ClassVar, cast

import zttp
from starlette.types import Scope
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

# Longer than the 60 seconds after which load balancers drop an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
# A request that takes longer than its timeout to arrive must average this many bytes a second.
SLOWEST_UPLOAD = 10_000


class Connection(asyncio.Protocol):
    """One TCP connection. If its caller goes, or stalls in the middle of a body, the request's task is cancelled.

    Each worker sets `timeout`, in seconds, and `max_open` before it accepts a connection.
    """

    timeout: ClassVar[float]
    max_open: ClassVar[int]
    # The open connections, keyed by the caller's host and port and then the server's.
    _open: ClassVar[dict[tuple[str | int, ...], "Connection"]] = {}

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._http: asyncio.Protocol = ZttpProtocol(*arguments, **keywords)
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[Any] | None = None
        self._idle = self._answering = self.stalled = False
        self._last_received = self._loop.time()
        self._deadline, self._write_deadline = self._last_received + self.timeout, math.inf

    @classmethod
    def of(cls, scope: Scope) -> "Connection | None":
        """The connection that a request came on. There is none if the application is called without a socket."""
        client, server = scope.get("client"), scope.get("server")
        return cls._open.get((*client, *server)) if client and server else None

    @property
    def closing(self) -> bool:
        return self._transport.is_closing()

    def note_headers_received(self) -> None:
        """Mark the connection as busy with the current task's request, and start the deadline for its body."""
        self._task, self._idle, self._answering = asyncio.current_task(self._loop), False, False
        # A pipelined request was read during the previous one, so no data has started its clock.
        self._deadline = min(self._deadline, self._loop.time() + self.timeout)

    def note_body_received(self) -> None:
        """Lift the caller's deadline, since any further wait is the server's."""
        self._answering, self._deadline = True, math.inf
        # Only a transport that is reading notices that its caller has gone.
        self._resume_reading()

    def note_request_finished(self) -> None:
        """Mark the connection as idle, unless a pipelined request has begun already."""
        if self._task is asyncio.current_task(self._loop):
            self._task, self._idle, self._answering = None, True, False
            self._deadline = self._loop.time() + KEEP_ALIVE_SECONDS
            self._resume_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Register the connection and start its deadlines. If too many are open, drop the longest silent one."""
        self._transport = cast(asyncio.Transport, transport)
        # A socket that was reset before it was accepted has no peer.
        peer, local = (transport.get_extra_info(end) or () for end in ("peername", "sockname"))
        self._addresses = (*peer[:2], *local[:2])
        self._open[self._addresses] = self
        self._http.connection_made(transport)
        self._watch_deadlines()
        if len(self._open) > self.max_open:
            # Refusing the newcomer would let silent sockets shut out the health checks.
            min(self._open.values(), key=attrgetter("_answering", "_last_received"))._abort()

    def data_received(self, data: bytes) -> None:
        """Pass bytes to the HTTP parser, and extend the caller's deadline by how much arrived."""
        self._last_received = now = self._loop.time()
        if self._answering:
            # A pipelined request waits in the socket until this one is answered.
            self._transport.pause_reading()
        elif self._idle:
            self._idle, self._deadline = False, now + self.timeout
        else:
            self._deadline = min(self._deadline + len(data) / SLOWEST_UPLOAD, now + self.timeout)
        try:
            self._http.data_received(data)
        except zttp.ProtocolError:
            # A pipelined request cannot be refused in the middle of another's reply.
            self._abort()

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        """Start the deadline by which a caller that has stopped reading must resume."""
        self._write_deadline = self._loop.time() + self.timeout
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._write_deadline = math.inf
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        """Unregister the connection, and cancel the request that it was waiting for."""
        self._unregister()
        self._timer.cancel()
        self._http.connection_lost(exc)
        if self._task is not None:
            self._task.cancel()

    def _resume_reading(self) -> None:
        if not self._transport.is_reading() and not self.closing:
            self._transport.resume_reading()

    def _watch_deadlines(self) -> None:
        """Cut off a stalled caller. One timer repeats, since setting and cancelling one for each request is slow."""
        left = min(self._deadline, self._write_deadline) - self._loop.time()
        delay = min(left, self.timeout) if left > 0 else self.timeout
        self._timer = self._loop.call_later(delay, self._watch_deadlines)
        if left > 0:
            return
        if self._task is None or self._answering or self.stalled:
            self._abort()
        else:
            self.stalled = True
            self._task.cancel()

    def _abort(self) -> None:
        self._unregister()
        self._transport.abort()

    def _unregister(self) -> None:
        # A newer connection may have the same addresses by now.
        if self._open.get(self._addresses) is self:
            del self._open[self._addresses]
