"""Turning the cells under a header into a table: empty rows and columns are dropped, and non-data rows rejected."""

import re
from collections.abc import Generator, Iterable, Sequence

import polars as pl

from breakeven.features.text import fold, read_formatted
from breakeven.tables.header import Row
from breakeven.tables.source import Chunk, quote

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|gesamtergebnis)( general| result)?:?")


def tidy_chunks(chunks: Iterable[Chunk], header: Row, sample: Sequence[Row]) -> Generator[Chunk, None, None]:
    """Name the columns from the header, drop empty rows, and reject a repeated header or a labelled totals row."""
    # The first column may stay nameless: R and pandas number the rows there.
    kept = header.filled | ({0} if any(row.key(0) for row in sample) else set())
    # One chunk is held back, since only the last can end in a totals row.
    held = None
    for raw in chunks:
        # In a table of one column, an empty row is that column's missing value.
        chunk = _with_header_names(raw if len(kept) == 1 else _without_empty_rows(raw), header, kept)
        if chunk.frame.height:
            _refuse_repeated_header(chunk)
            if held is not None:
                yield held
            held = chunk
    if held is not None and len(kept) == 1:
        held = held.filter((~_is_blank(held.frame.to_series())).cum_sum(reverse=True) > 0)
    if held is not None and held.frame.height:
        _refuse_labelled_total(held)
        yield held


def _is_blank(cells: pl.Series) -> pl.Series:
    return (cells.str.strip_chars() == "").fill_null(True) if cells.dtype == pl.String else cells.is_null()


def _without_empty_rows(chunk: Chunk) -> Chunk:
    """Drop the rows in which every cell is blank."""
    first = chunk.frame.to_series()
    # Text that starts with a visible ASCII character is not blank, and min and max show if every cell does.
    all_text = first.dtype == pl.String and len(first) and not first.has_nulls()
    if all_text and str(first.min()) >= "!" and str(first.max()) <= "~":
        return chunk
    empty = pl.repeat(True, chunk.frame.height, eager=True)
    for column in chunk.frame:
        empty &= _is_blank(column)
        if not empty.any():
            return chunk
    return chunk.filter(~empty)


def _with_header_names(chunk: Chunk, header: Row, kept: set[int]) -> Chunk:
    """Name the `kept` columns from the header and drop the rest. A nameless column with values is an error."""
    columns = {}  # from a list, Polars would make up a name for the nameless column
    for index, column in enumerate(chunk.frame):
        if index in kept:
            columns[header.cells[index]] = column
        elif not (blank := _is_blank(column)).all():
            raise chunk.origin.error(
                f"column {index + 1} has no name on {chunk.origin.at(header.position)}, but holds "
                f"{chunk.cite(column.name, ~blank)}. Name the column or empty it"
            )
    return Chunk(pl.DataFrame(columns), chunk.positions, chunk.origin)


def _refuse_repeated_header(chunk: Chunk) -> None:
    last = chunk.frame.to_series(-1)
    if chunk.frame.width < 2 or last.dtype != pl.String:
        return
    if not (equals_name := last == last.name).any():
        return
    suspects = chunk.filter(equals_name.fill_null(False))
    same = suspects.frame.select(
        pl.all_horizontal(
            pl.nth(i).cast(pl.String).fill_null("").str.strip_chars_start("\ufeff") == name
            for i, name in enumerate(chunk.frame.columns)
        )
    ).to_series()
    if same.any():
        raise chunk.origin.error(
            "the header is repeated here, as when two files are joined. Delete the repeat",
            suspects.positions[same.arg_true()[0]],
        )


def _refuse_labelled_total(chunk: Chunk) -> None:
    """Raise if the last row is a totals row with a label such as "Total"."""
    cells = [(column, str(column[-1])) for column in chunk.frame if not _is_blank(column.tail(1))[0]]
    words = [(column, cell) for column, cell in cells if column.name and read_formatted(cell) is None]
    if chunk.frame.height < 3 or len(words) != 1 or len(cells) < 2:
        return
    column, word = words[0]
    # "Total" can also be a real category, as of damage, so it marks a totals row only if no other row has it.
    if _TOTAL.fullmatch(fold(word)) and (column == word).sum() == 1:
        raise chunk.origin.error(f"this is a totals row ({quote(word)}), not a case. Delete it", chunk.positions[-1])
