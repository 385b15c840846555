"""The types that every file format is read into: chunks of raw rows, each row with its position in the source."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.errors import InputError
from breakeven.features.schema import ColumnKind
from breakeven.features.text import LONGEST_VALUE, fold
from breakeven.phrases import abridged

CHUNK_ROWS = 50_000
_EXAMPLES = 5


@dataclass(frozen=True)
class Locator:
    """Names positions in a source for error messages: lines in a text file, and rows in anything else."""

    label: str
    unit: str

    def at(self, position: int) -> str:
        return f"{self.unit} {position}"

    def error(self, message: str, position: int | None = None) -> InputError:
        place = "" if position is None else f", {self.at(position)}"
        return InputError(f"{self.label}{place}: {message}")

    def find(self, columns: Sequence[str], name: str, option: str) -> str:
        """The column that matches `name`, ignoring case and padding. If none does, the error names `option`."""
        for column in columns:
            if fold(column) == fold(name):
                return column
        raise InputError(f'{option} "{name}" is not a column of {self.label}, which has: {listing(columns)}')


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source, with the line or row number of each."""

    frame: pl.DataFrame
    positions: NDArray[np.int64]
    origin: Locator

    def filter(self, keep: pl.Series) -> "Chunk":
        return Chunk(self.frame.filter(keep), self.positions[keep.to_numpy()], self.origin)

    def in_chunks(self) -> Generator["Chunk", None, None]:
        for start in range(0, self.frame.height, CHUNK_ROWS):
            yield Chunk(self.frame.slice(start, CHUNK_ROWS), self.positions[start : start + CHUNK_ROWS], self.origin)

    def cite(self, column: str, where: pl.Series) -> str:
        """Quote the first few cells that `where` marks, each with its line or row, for an error message."""
        rows = where.arg_true()
        cells = [
            f"{quote(self.frame[column][row])} on {self.origin.at(self.positions[row])}" for row in rows.head(_EXAMPLES)
        ]
        return abridged(cells, _EXAMPLES, total=len(rows))

    def refuse_long_cells(self, column: str) -> None:
        cells = self.frame[column]
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return
        text = cells.cast(pl.String)
        # Bytes are counted without reading the text.
        if (text.str.len_bytes() > LONGEST_VALUE).any() and (long := text.str.len_chars() > LONGEST_VALUE).any():
            raise self.origin.error(
                f"column {column.strip()} must be at most {LONGEST_VALUE:,} characters long in each cell. "
                "Shorten this one, or leave the column out",
                self.positions[long.arg_true()[0]],
            )


@dataclass(frozen=True)
class Source:
    """An opened table: its chunks of rows, and remarks for the user on how it was read."""

    origin: Locator
    chunks: Generator[Chunk, None, None]
    remarks: tuple[str, ...] = ()
    # Semicolons are what spreadsheets write where the comma is the decimal mark, so there 1.234 may be 1234.
    semicolons: bool = False
    # The columns in which pandas stored a frame's index.
    index: tuple[str, ...] = ()


@dataclass(frozen=True)
class TypedColumn:
    """A column converted to its inferred type. `fault` is an error that is raised only if the column is used.

    `first_short_year` is the earliest of the years that were written with two digits.
    """

    values: pl.Series
    kind: ColumnKind
    notes: list[str] = field(default_factory=list)
    fault: str | None = None
    date_order: str | None = None
    first_short_year: int | None = None


def fits_a_cell(dtype: pl.DataType) -> bool:
    """Whether values of this type have a form as text."""
    return not (dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration))


def quote(value: object) -> str:
    """Quote a cell for a message, shortened and with unprintable characters blanked."""
    text = "".join(char if char.isprintable() else " " for char in str(value)[:41])
    return f'"{text[:37]}..."' if len(text) > 40 else f'"{text}"'


def listing(names: Iterable[str], limit: int = 40) -> str:
    """Join names with commas for a message, ending in "and N more" if there are over `limit`."""
    return abridged([name.strip() for name in names if name.strip()], limit)
