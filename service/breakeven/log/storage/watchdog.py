"""libpq waits for an answer for ever, and a frozen server's kernel goes on acknowledging keepalives."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Thread

_PERIOD_SECONDS = 0.05

_deadlines: dict[socket.socket, float] = {}


@contextmanager
def hanging_up_at(deadline: float, descriptor: int) -> Iterator[None]:
    """Shut the socket down if the block outlasts `deadline`, by `time.monotonic`."""
    _start_watching()
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as line:
        _deadlines[line] = deadline
        try:
            yield
        finally:
            del _deadlines[line]


@cache
def _start_watching() -> None:
    """One thread for all, since starting a timer's takes as long as a commit."""
    Thread(target=_watch, name="watchdog", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(_PERIOD_SECONDS)
        for line, deadline in _deadlines.copy().items():
            if time.monotonic() >= deadline:
                with suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)
