"""How far long work has come. The work reports here, and a report does nothing unless someone is watching."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Status:
    """The current step, and how much of it is `done`: out of `total` if that is known, or else as a count of `unit`."""

    step: str
    done: int = 0
    total: int = 0
    unit: str = ""


watched: ContextVar[Status | None] = ContextVar("watched", default=None)


def report(step: str, done: int = 0, total: int = 0) -> None:
    """Name the current step, and say how much of it is done."""
    if status := watched.get():
        status.step, status.done, status.total, status.unit = step, done, total, ""


def count(number: int, unit: str) -> None:
    """Add to the current step's count, such as of "rows read", where the total is not known."""
    if status := watched.get():
        status.done, status.total, status.unit = number + (status.done if unit == status.unit else 0), 0, unit
