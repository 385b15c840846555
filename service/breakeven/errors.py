"""The errors that breakeven raises on purpose. The server maps them to statuses, and the CLI to exit codes."""

import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypedDict

DETAILS_SHOWN = 10
# The words in the message of every `NotServedError`.
NOT_SERVED = "is not served"

on_command_line = ContextVar("on_command_line", default=False)


def option(name: str, value: object = None) -> str:
    """Spell an option for a message: as a flag on the command line, and as a keyword in Python or in a query.

    >>> option("cost_fn"), option("ignore", "days late"), option("folds", 3)
    ('cost_fn', 'ignore="days late"', 'folds=3')
    """
    if not on_command_line.get():
        shown = f'"{value}"' if isinstance(value, str | PathLike) else value
        return name if value is None else f"{name}={shown}"
    flag = "--" + name.replace("_", "-")
    shown = value if re.fullmatch(r"[\w./-]+", str(value)) else f'"{value}"'
    return flag if value is None else f"{flag} {shown}"


@dataclass(frozen=True)
class Detail:
    """One fault in the input, with its row and field. The message never repeats a submitted value."""

    row: int | None
    field: str | None
    message: str


class Problem(TypedDict):
    """The code, message and faults by row inside an error reply."""

    code: str
    message: str
    details: list[Detail]


class Error(TypedDict):
    """The body of an error reply."""

    error: Problem


class BreakevenError(Exception):
    """The base of all errors that carry a message meant for the user."""

    code = "error"

    def __init__(self, message: str, details: Sequence[Detail] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.details = tuple(details[:DETAILS_SHOWN])

    def envelope(self) -> Error:
        """The error as the JSON body of a response."""
        return {"error": {"code": self.code, "message": self.message, "details": list(self.details)}}


class InputError(BreakevenError, ValueError):
    """An option, file or request that cannot be used as given."""

    code = "invalid_input"


class RowError(InputError):
    """Faults in particular rows. A caller that knows where the rows came from can name their lines."""

    code = "invalid_rows"

    def __init__(self, details: Sequence[Detail], total: int | None = None, *, whole: bool = True) -> None:
        """Summarise `total` faults by the first. If `whole` is false, checking stopped early and more may exist."""
        self.total = len(details) if total is None else total
        first = details[0]
        where = f"row {first.row}" + (f", field {first.field}" if first.field else "")
        more = f" ({self.total:,} faults {'in all' if whole else 'or more'})" if self.total > 1 else ""
        super().__init__(f"{where}: {first.message}{more}", details)

    def stored_rows_message(self) -> str:
        """The message for faults in a version's stored scores, whose row numbers would mean nothing to the user."""
        return f"in {self.total:,} of the stored rows, {self.details[0].field} {self.details[0].message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.details, self.total)


class InputWarning(UserWarning):
    """A warning that rows were scored, but hold values unlike any in training."""


class LimitError(InputError):
    """A cap or a limit that no policy can meet."""


class OverrunError(LimitError):
    """A cap or a limit that the rules alone exceed."""


class TooLargeError(InputError):
    """Input past a stated limit on its size."""

    code = "too_large"


class NotFoundError(BreakevenError, LookupError):
    """No such model, version or record."""

    code = "not_found"


class DamagedError(BreakevenError):
    """Something stored cannot be trusted, or is in a format newer than this release."""

    code = "damaged"


class UnavailableError(BreakevenError):
    """A store or resource is out of reach for now; the same call may succeed later."""

    code = "unavailable"


class NotServedError(UnavailableError):
    """A version cannot decide yet, since the log lacks history or a list that it reads."""
