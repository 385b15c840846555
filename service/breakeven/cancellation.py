"""Cooperative cancellation of long work on a thread, once nobody waits for its result."""

from contextvars import ContextVar
from threading import Event

abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


class Abandoned(BaseException):
    """Raised in cancelled work. Like `asyncio.CancelledError`, it is not caught by `except Exception`."""


def checkpoint() -> None:
    """Raise `Abandoned` if the work has been cancelled. Call it between steps, wherever it is safe to stop."""
    if (event := abandoned.get()) is not None and event.is_set():
        raise Abandoned
