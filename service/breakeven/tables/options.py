"""What a user can say about a table where the table itself is ambiguous."""

import io
from dataclasses import dataclass

from breakeven.errors import InputError
from breakeven.features.text import fold


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | None = None
    encoding: str | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal is "." or ",", not "{self.decimal}"')
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f'--date-order is dmy or mdy, not "{self.date_order}"')
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"--header-row counts from 1, so it cannot be {self.header_row}")
        for name in self.numeric:
            if fold(name) in map(fold, self.categorical):
                raise InputError(f"column {name} is given to both --numeric and --categorical: choose one")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f'--encoding "{self.encoding}" is not a known encoding; usual ones are cp1252 and utf-16'
            ) from None
