"""Opening CSV and other delimited files. The first lines give the separator and header; the rest is read in blocks."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from breakeven.options.reading import ReadOptions
from breakeven.tables.blocks import Layout, read_blocks, single_spaced
from breakeven.tables.files import LONGEST_ROW, bounded_lines, open_text
from breakeven.tables.grid import tidy_chunks
from breakeven.tables.header import MOST_COLUMNS, Row, find_header, names_found, rows_to_sample
from breakeven.tables.source import Locator, Source

_SEPARATORS = ",;\t|"


def open_delimited(path: Path, options: ReadOptions, expect: Sequence[str]) -> Source:
    origin = Locator(path.name, "line")
    lines = _first_lines(path, options, origin)
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
        if re.fullmatch(r'"?sep=."?\s*', lines[0]):  # Excel's hint, which the lines below make plain anyway
            lines[0] = "\n"
    samples = {separator: _split_lines(lines, separator) for separator in _SEPARATORS}
    separator = max(samples, key=lambda candidate: _separator_score(samples[candidate], expect))
    rows, aligned = samples[separator], False
    if not any(names_found(rows, expect)):
        aligned = _is_aligned(lines)
        spaced = _split_lines(list(map(single_spaced, lines)) if aligned else lines, " ")
        if _is_space_separated(spaced, rows, expect):
            separator, rows = " ", spaced
    header, body, remarks = find_header(rows, expect, options.header_row, origin)
    last_line = header.position + sum(len(re.findall("\r\n?|\n", cell)) for cell in header.cells)
    if _has_row_names(header, body, lines):
        header = Row(header.position, ["", *header.cells])
    named = max(header.filled) + 1
    # A separator at the end of each row, or of the header alone, only adds columns that are empty.
    width = _usual_width(body)[0]
    if width < named or any(len(row.cells) == width and max(row.filled) >= named for row in body):
        width = len(header.cells)
    layout = Layout(separator, last_line, named, width, aligned and separator == " ")
    chunks = tidy_chunks(read_blocks(path, options.encoding, layout, origin), header, body)
    return Source(origin, chunks, remarks, semicolons=separator == ";")


def _first_lines(path: Path, options: ReadOptions, origin: Locator) -> list[str]:
    lines, size = [], 0
    with open_text(path, options.encoding) as text:
        for line in islice(bounded_lines(text, origin), rows_to_sample(options)):
            lines.append(line)
            if (size := size + len(line)) > LONGEST_ROW:
                break
    return lines


def _split_lines(lines: Sequence[str], separator: str) -> list[Row]:
    """Split sample lines into rows of cells, dropping blank rows and stopping at a malformed one."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append(Row(start, cells[: MOST_COLUMNS + 1]))
            start = reader.line_num + 1
    except csv.Error:
        pass  # The rows before it still show the layout, and reading the body names the line at fault.
    return [row for row in rows if row.filled]


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)


def _separator_score(rows: Sequence[Row], expect: Sequence[str]) -> tuple[int, int, int]:
    """Score a separator by the expected names that it reveals, then by the rows of equal width, then by that width."""
    width, agreeing = _usual_width(rows)
    return max(names_found(rows, expect), default=0), agreeing if width > 1 else 0, width


def _is_aligned(lines: Sequence[str]) -> bool:
    """Whether runs of spaces are padding that aligns columns, rather than empty cells as pandas writes them."""
    rows = _split_lines(lines, " ")
    if len({len(row.cells) for row in rows}) != 1:
        return True
    return not all(rows[0].cells[1:]) or not any(row.cells[0] for row in rows)


def _is_space_separated(spaced: Sequence[Row], rows: Sequence[Row], expect: Sequence[str]) -> bool:
    """Whether spaces separate the cells. Values often hold spaces, so no other separator may split the header."""
    named = [row for row, count in zip(spaced, names_found(spaced, expect), strict=True) if count]
    if named:
        return any(set(_SEPARATORS).isdisjoint("".join(row.cells)) and len(row.cells) > 1 for row in named)
    return _usual_width(rows)[0] == 1 and min(len(row.filled) for row in spaced or rows) > 2


def _has_row_names(header: Row, body: Sequence[Row], lines: Sequence[str]) -> bool:
    """Whether each row starts with a quoted number that has no header cell, as R's `write.table` writes it."""
    return bool(body) and all(
        len(row.cells) == len(header.cells) + 1
        and re.match(r'"\d+"', lines[row.position - 1])
        and row.cells[-1].strip()
        for row in body[:20]
    )
