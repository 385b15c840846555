"""How long work on a thread learns that nobody waits for it any more."""

from contextvars import ContextVar
from threading import Event

abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


class Abandoned(BaseException):
    """Like `asyncio.CancelledError`, it passes every handler of ordinary failures."""


def checkpoint() -> None:
    """Call between steps, wherever it is safe to stop."""
    if (event := abandoned.get()) is not None and event.is_set():
        raise Abandoned
