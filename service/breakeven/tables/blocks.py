"""Reading the body of a delimited file in blocks, as text cells with their line numbers.

Polars splits a block quickly, but it silently pads a short row and cannot say on which line it failed. So
its answer is taken only when it accounts for every separator and line end in the block. Any other block goes to
the standard library's reader, which finds the line at fault, or finds that there is none.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.tables.files import LONGEST_ROW, bounded_lines, long_row_error, open_text
from breakeven.tables.source import Chunk, Locator, quote

BLOCK_CHARACTERS = 4_000_000

# The reader's own limit on a cell, 128 KB, can be raised only for the whole process.
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))

# The cells, each row's offset in lines from the start of the block, and the number of lines read.
_Split = tuple[pl.DataFrame, NDArray[np.int64], int]


@dataclass(frozen=True)
class Layout:
    """How a delimited file is laid out: its separator, where its header ends, and how many cells a row has."""

    separator: str
    header_last_line: int
    named_columns: int
    width: int
    # Whether any run of spaces and tabs counts as one separator.
    aligned: bool = False

    @property
    def schema(self) -> dict[str, type[pl.String]]:
        return {str(index): pl.String for index in range(self.width)}


def read_blocks(path: Path, encoding: str | None, layout: Layout, origin: Locator) -> Iterator[Chunk]:
    """Yield the rows below a delimited file's header, as chunks of text cells."""
    with open_text(path, encoding) as text:
        line = 1 + sum(1 for _ in islice(text, layout.header_last_line))
        while block := text.read(BLOCK_CHARACTERS) + text.readline(LONGEST_ROW + 1):
            block = single_spaced(block) if layout.aligned else block
            frame, offsets, lines = _split_polars(block, layout) or _split_stdlib(block, text, layout, origin, line)
            yield Chunk(frame, line + offsets, origin)
            line += lines


def single_spaced(text: str) -> str:
    """Collapse the spaces between cells to one, and strip each line. Quoted text is left as it is.

    >>> single_spaced(' 1   "a  b"  2 ')
    '1 "a  b" 2'
    """
    cells = pl.Series([text]).str.replace_all(r'[ \t]*((?:"[^"\r\n]*")+|[^ \t\r\n]+)[ \t]*', "$1 ")
    return str(cells.str.replace_all(r"(?Rm)[ \t]+$", "").item())


def _split_polars(block: str, layout: Layout) -> _Split | None:
    """Split a block into cells with Polars. Return None unless the result accounts for every separator and line end."""
    if len(block) > LONGEST_ROW:
        return None
    data = (block if block.endswith("\n") else block + "\n").encode()
    codes = np.frombuffer(data, np.uint8)
    quoted = b'"' in data
    # An odd number of quotes, or a quote that follows a separator and a space.
    if quoted and (
        _count_char(codes, '"') % 2 or _count_pairs(codes[1:], " ", '"', codes[:-1] == ord(layout.separator))
    ):
        return None
    if b"\r" in data and _count_char(codes, "\r") != _count_pairs(codes, "\r", "\n"):
        return None
    try:
        # The made-up header keeps Polars from taking the first row's bytes for a compressed file's signature.
        names = (layout.separator.join(layout.schema) + "\n").encode()
        frame = pl.read_csv(names + data, separator=layout.separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    extra = _count_char(codes, layout.separator) - frame.height * (layout.width - 1)
    may_be_in_cells = quoted and (extra or frame[:, -1].has_nulls())
    if extra != (_count_per_row(frame, layout.separator).sum() if may_be_in_cells else 0):
        return None
    lines, offsets = _count_char(codes, "\n"), np.arange(frame.height)
    if lines != frame.height:
        breaks = _count_per_row(frame, "\n")
        if lines != frame.height + breaks.sum():
            return None
        offsets += breaks.cumsum() - breaks
    return frame, offsets, lines


def _count_char(codes: NDArray[np.uint8], char: str) -> int:
    return int(np.count_nonzero(codes == ord(char)))


def _count_pairs(codes: NDArray[np.uint8], first: str, second: str, where: NDArray[np.bool_] | None = None) -> int:
    """Count the places where the character `first` is directly followed by `second`."""
    matches = (codes[:-1] == ord(first)) & (codes[1:] == ord(second))
    return int(np.count_nonzero(matches if where is None else matches & where[:-1]))


def _count_per_row(frame: pl.DataFrame, char: str) -> NDArray[np.int64]:
    """Count a character's occurrences in each row's cells."""
    counts = frame.select(pl.sum_horizontal(pl.all().str.count_matches(char, literal=True)))
    return counts.to_series().to_numpy().astype(np.int64)


def _split_stdlib(block: str, rest: TextIO, layout: Layout, origin: Locator, line: int) -> _Split:
    """Split a block with the `csv` module. If a quoted cell runs past the block's end, read on into `rest`."""
    lines = io.StringIO(block, newline="").readlines()
    start = 0

    def feed_lines() -> Iterator[str]:
        size = 0
        for offset, text in enumerate(chain(lines, bounded_lines(rest, origin, line + len(lines)))):
            if (size := len(text) + (size if offset > start else 0)) > LONGEST_ROW:
                raise long_row_error(origin, line + start)
            yield text

    reader = csv.reader(
        feed_lines(),
        delimiter=layout.separator,
        skipinitialspace=layout.separator != " " and f'{layout.separator} "' in block,
        strict=True,
    )
    rows, offsets = [], []
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error:
            raise origin.error(
                'a quoted cell does not end at a closing quote. Close it, and double any quote inside it ("")',
                line + start,
            ) from None
        if len(cells) != layout.width:
            if not layout.named_columns <= len(cells) < layout.width and any(cell.strip() for cell in cells):
                raise origin.error(_ragged_row_message(cells, lines[start], layout), line + start)
            cells = (cells + [""] * layout.width)[: layout.width]
        rows.append(cells)
        offsets.append(start)
    frame = pl.DataFrame(dict(zip(layout.schema, zip(*rows, strict=True), strict=True)), schema=layout.schema)
    return frame.select(pl.all().replace("", None)), np.array(offsets), reader.line_num


def _ragged_row_message(cells: list[str], line: str, layout: Layout) -> str:
    advice = (
        f"Put quotes round any value that holds {layout.separator!r}"
        if len(cells) > layout.width
        else "Complete it, or delete it if it is a note or a total"
    )
    count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
    return f"ragged row: {quote(line.strip())} has {count} where the table has {layout.width} columns. {advice}"
