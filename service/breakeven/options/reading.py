"""Options that say how to read a table where the file itself is ambiguous."""

import io
from dataclasses import dataclass
from typing import Annotated

from breakeven.errors import InputError, option
from breakeven.features.text import fold
from breakeven.options.declaration import Names, Option, Options

DATE_ORIGINS = {"1960-01-01": "SAS and Stata", "1970-01-01": "R", "1899-12-30": "spreadsheets"}


@dataclass(frozen=True)
class ReadOptions(Options):
    """How to read a file. Functions that read one take it as `reading`."""

    sheet: Annotated[str | None, Option("NAME", "The xlsx sheet to read.", topic="Reading the file")] = None
    encoding: Annotated[str | None, Option("NAME", "The encoding of a file that is not UTF-8, such as cp1252.")] = None
    categorical: Annotated[Names, Option("COL", "Read this column as categories.")] = ()
    numeric: Annotated[Names, Option("COL", "Read this column as numbers.")] = ()
    decimal: Annotated[str | None, Option("MARK", "The decimal mark, . or , if the file is ambiguous.")] = None
    date_order: Annotated[str | None, Option("ORDER", "The order of day and month, if ambiguous: dmy or mdy.")] = None
    header_row: Annotated[int | None, Option("N", "The line that holds the column names.")] = None
    date_origin: Annotated[
        str | None, Option("DATE", "Day 0 of dates saved as numbers: 1960-01-01 in SAS and Stata, 1970-01-01 in R.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimal not in (None, ".", ","):
            raise InputError(f'{option("decimal")} is "." or ",", not "{self.decimal}"')
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f'{option("date_order")} is dmy or mdy, not "{self.date_order}"')
        if self.date_origin not in (None, *DATE_ORIGINS):
            origins = ", ".join(f"{origin} ({programs})" for origin, programs in DATE_ORIGINS.items())
            raise InputError(f'{option("date_origin")} is one of {origins}, not "{self.date_origin}"')
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"{option('header_row')} counts from 1, so it cannot be {self.header_row}")
        for name in self.numeric:
            if fold(name) in map(fold, self.categorical):
                raise InputError(
                    f"column {name} is given to both {option('numeric')} and {option('categorical')}: choose one"
                )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f'{option("encoding")} "{self.encoding}" is not a known encoding; usual ones are cp1252 and utf-16'
            ) from None
