"""What every format is read into: rows as typed, in chunks, each row with its place in the source."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.errors import InputError
from breakeven.features.schema import ColumnKind
from breakeven.features.text import LONGEST_VALUE, fold

CHUNK_ROWS = 50_000
_EXAMPLES = 5


@dataclass(frozen=True)
class Locator:
    """How to speak of places in a source: a text file has lines, everything else has rows."""

    label: str
    unit: str

    def at(self, position: int) -> str:
        return f"{self.unit} {position}"

    def error(self, message: str, position: int | None = None) -> InputError:
        place = "" if position is None else f", {self.at(position)}"
        return InputError(f"{self.label}{place}: {message}")

    def find(self, columns: Sequence[str], name: str, option: str) -> str:
        for column in columns:
            if fold(column) == fold(name):
                return column
        raise InputError(f'{option} "{name}" is not a column of {self.label}, which has: {listing(columns)}')


@dataclass(frozen=True)
class Chunk:
    frame: pl.DataFrame
    positions: NDArray[np.int64]
    origin: Locator

    def filter(self, keep: pl.Series) -> "Chunk":
        return Chunk(self.frame.filter(keep), self.positions[keep.to_numpy()], self.origin)

    def cite(self, column: str, where: pl.Series) -> str:
        """The first few of these cells, each with its place."""
        rows = where.arg_true()
        cells = [
            f"{quote(self.frame[column][row])} on {self.origin.at(self.positions[row])}" for row in rows.head(_EXAMPLES)
        ]
        return ", ".join(cells) + (f" and {len(rows) - _EXAMPLES:,} more" if len(rows) > _EXAMPLES else "")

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
    origin: Locator
    chunks: Generator[Chunk, None, None]
    remarks: tuple[str, ...] = ()
    # Semicolons are what spreadsheets write where the comma is the decimal mark, so there 1.234 may be 1234.
    semicolons: bool = False
    # The columns in which pandas stored a frame's index.
    index: tuple[str, ...] = ()


@dataclass(frozen=True)
class TypedColumn:
    """A column once its type is settled. `fault` stops only a command that relies on the column.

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
    text = "".join(char if char.isprintable() else " " for char in str(value)[:41])
    return f'"{text[:37]}..."' if len(text) > 40 else f'"{text}"'


def listing(names: Iterable[str], limit: int = 40) -> str:
    named = [name.strip() for name in names if name.strip()]
    return ", ".join(named[:limit]) + (f" and {len(named) - limit:,} more" if len(named) > limit else "")
