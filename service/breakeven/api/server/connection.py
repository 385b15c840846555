"""Limits on a connection, which uvicorn does not set: on time, on pipelining, and on how many there are.

This wraps uvicorn's protocol, and speaks to it only as asyncio does. The middleware finds it in the scope's
`state`, and tells it how far each request has come.
"""

import asyncio
import math
from operator import attrgetter
from typing import Any, ClassVar, cast

import zttp
from uvicorn.config import HTTP_PROTOCOLS
from uvicorn.importer import import_from_string

# Longer than the 60 seconds after which load balancers drop an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
# A request that takes longer than its timeout to arrive must average this many bytes a second.
SLOWEST_UPLOAD = 10_000

_Http = import_from_string(HTTP_PROTOCOLS["zttp"])


class _JoiningTransport:
    """uvicorn writes a reply's head and body apart. The second system call and packet cost more than scoring a row."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._head, self.head_is_next = b"", False

    def write(self, data: bytes) -> None:
        if self.head_is_next:
            self._head, self.head_is_next = data, False
        elif data := self._head + data:
            self._head = b""
            self._transport.write(data)

    def close(self) -> None:
        if self._head and not self.is_closing():
            self._transport.write(self._head)
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _TimerlessLoop:
    """uvicorn sets and cancels a keep-alive timer for each request, though `Connection` holds that deadline itself."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self.create_task = loop, loop.create_task

    def call_later(self, *_: object) -> None:
        """To uvicorn, None is no timer."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)


class Connection(asyncio.Protocol):
    """When its caller goes, or stalls in the middle of a body, the task that serves the request is cancelled."""

    _open: ClassVar[set["Connection"]] = set()

    def __init__(self, timeout: float, most: int, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._timeout, self._most, self._loop = timeout, most, asyncio.get_running_loop()
        arguments |= {"app_state": app_state | {"connection": self}, "_loop": _TimerlessLoop(self._loop)}
        self._http: asyncio.Protocol = _Http(**arguments)
        self._task: asyncio.Task[Any] | None = None
        self._idle = self._answering = self.stalled = False
        self._heard = self._loop.time()
        self._deadline, self._write_deadline = self._heard + timeout, math.inf

    @property
    def closing(self) -> bool:
        return self._transport.is_closing()

    def begin(self) -> None:
        """A request's headers have arrived."""
        self._task, self._idle = asyncio.current_task(self._loop), False

    def answer(self) -> None:
        """So has its body, and from here on any wait is the server's."""
        self._answering, self._deadline, self._replies.head_is_next = True, math.inf, True
        # uvicorn stops reading after a long body, and so would not see its caller go.
        self._listen()

    def finish(self) -> None:
        self._task, self._idle, self._answering = None, True, False
        self._deadline = self._loop.time() + KEEP_ALIVE_SECONDS
        self._listen()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._replies = _JoiningTransport(self._transport)
        self._http.connection_made(cast(asyncio.Transport, self._replies))
        self._open.add(self)
        self._watch()
        if len(self._open) > self._most:
            # Refusing the newcomer would let silent sockets shut out the health checks.
            min(self._open, key=attrgetter("_answering", "_heard"))._drop()

    def data_received(self, data: bytes) -> None:
        self._heard = now = self._loop.time()
        if self._answering:
            # A pipelined request waits in the socket until this one is answered.
            self._transport.pause_reading()
        elif self._idle:
            self._idle, self._deadline = False, now + self._timeout
        else:
            self._deadline = min(self._deadline + len(data) / SLOWEST_UPLOAD, now + self._timeout)
        try:
            self._http.data_received(data)
        except zttp.ProtocolError:
            # uvicorn tried to refuse a pipelined request in the middle of another's reply.
            self._drop()

    def pause_writing(self) -> None:
        self._write_deadline = self._loop.time() + self._timeout
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._write_deadline = math.inf
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.discard(self)
        self._timer.cancel()
        self._http.connection_lost(exc)
        # Each refers to the other, and its buffers should not wait for the garbage collector.
        del self._http
        if self._task is not None:
            self._task.cancel()

    def _listen(self) -> None:
        if not self._transport.is_reading() and not self.closing:
            self._transport.resume_reading()

    def _watch(self) -> None:
        """One timer that looks again, since setting and cancelling one for each request is slow."""
        left = min(self._deadline, self._write_deadline) - self._loop.time()
        self._timer = self._loop.call_later(min(left, self._timeout) if left > 0 else self._timeout, self._watch)
        if left > 0:
            return
        if self._task is None or self._answering or self.stalled:
            self._drop()
        else:
            self.stalled = True
            self._task.cancel()

    def _drop(self) -> None:
        self._open.discard(self)
        self._transport.abort()
