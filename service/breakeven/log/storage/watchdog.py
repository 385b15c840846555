"""Enforce deadlines on sockets. libpq waits for ever, and a frozen server's kernel still acknowledges keepalives."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Thread

_PERIOD_SECONDS = 0.05

_deadlines: dict[socket.socket, float] = {}


@contextmanager
def socket_deadline(deadline: float, descriptor: int) -> Iterator[None]:
    """Shut the socket down if the block outlasts `deadline`, by `time.monotonic`."""
    _start_watching()
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as duplicate:
        _deadlines[duplicate] = deadline
        try:
            yield
        finally:
            del _deadlines[duplicate]


@cache
def _start_watching() -> None:
    """Start the one shared watchdog thread. A timer thread for each transaction would take as long as a commit."""
    Thread(target=_shut_down_overdue_sockets, name="watchdog", daemon=True).start()


def _shut_down_overdue_sockets() -> None:
    while True:
        time.sleep(_PERIOD_SECONDS)
        for watched, deadline in _deadlines.copy().items():
            if time.monotonic() >= deadline:
                with suppress(OSError):
                    watched.shutdown(socket.SHUT_RDWR)
