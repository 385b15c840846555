"""Finding the row of column names among the first rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from breakeven.errors import option
from breakeven.features.date_forms import DATE
from breakeven.features.text import MISSING_NUMBER, fold, read_formatted
from breakeven.options.reading import ReadOptions
from breakeven.tables.source import Locator, listing, quote

_SAMPLE_ROWS = 120
MOST_COLUMNS = 20_000
# Polars takes a name from ^ to $ for a pattern, and cannot hold half of a surrogate pair.
_UNUSABLE_NAME = re.compile(r"\A\^.*\$\Z|[\ud800-\udfff]", re.DOTALL)


@dataclass(frozen=True)
class Row:
    """One of a file's first rows, as text. `filled` indexes its non-blank cells, and `keys` are its folded cells."""

    position: int
    cells: Sequence[str]

    @cached_property
    def filled(self) -> set[int]:
        return {index for index, cell in enumerate(self.cells) if cell.strip()}

    @cached_property
    def keys(self) -> list[str]:
        return list(map(fold, self.cells))

    def key(self, index: int) -> str:
        return self.keys[index] if index < len(self.cells) else ""


def rows_to_sample(options: ReadOptions) -> int:
    return _SAMPLE_ROWS + (options.header_row or 0)


def names_found(rows: Sequence[Row], expect: Sequence[str]) -> list[int]:
    """Count the expected column names in each row. One that recurs in its column, as `spam` may, is only a value."""
    wanted = {fold(name) for name in expect} - {""}
    seen: set[str] = set()
    counts = []
    for number, row in enumerate(rows):
        hits = {key: index for index, key in enumerate(row.keys) if key in wanted}
        recurs = any(
            below.key(index) == key and below.cells != row.cells
            for key, index in hits.items()
            for below in rows[number + 1 :]
        )
        among_values = bool(hits) and any(map(_is_number_or_date, row.cells))
        counts.append(0 if among_values and (recurs or hits.keys() <= seen) else len(hits))
        seen.update(hits)
    return counts


def first_full_row(rows: Sequence[Row]) -> int:
    """The index of the likely header: the first row to fill every column in use, except perhaps the first column."""
    # Titles and export details above the header fill only a cell or two.
    used = set().union(*(row.filled for row in rows[len(rows) // 2 :]))
    wide = [number for number, row in enumerate(rows) if 2 * len(row.filled) > len(used)] or [0]
    for number in wide:
        if used - {0} <= rows[number].filled:
            # A full row of values under a row of words with a gap: the gap is in the header.
            above = number > wide[0] and not any(map(_is_number_or_date, rows[number - 1].cells))
            return number - 1 if above and any(map(_is_number_or_date, rows[number].cells)) else number
    return wide[0]


def find_header(
    rows: Sequence[Row], expect: Sequence[str], header_row: int | None, origin: Locator
) -> tuple[Row, Sequence[Row], tuple[str, ...]]:
    """Return the header, the rows below it, and a remark if title rows were skipped. `rows` holds no blank row."""
    titles = _header_index(rows, expect, header_row, origin)
    check_column_names(rows[titles].cells, origin, rows[titles].position)
    skipped = f"skipped {titles} title row{'s' * (titles > 1)} above the header"
    return rows[titles], rows[titles + 1 :], (skipped,) if titles else ()


def _header_index(rows: Sequence[Row], expect: Sequence[str], header_row: int | None, origin: Locator) -> int:
    """Find the header among the first rows: the one asked for, or else by its width and the expected names."""
    if not rows:
        raise origin.error(f"it is empty; a table needs a {origin.unit} of column names and then its rows", 1)
    if header_row is not None:
        chosen = next((number for number, row in enumerate(rows) if row.position == header_row), None)
        if chosen is None:
            raise origin.error(
                f"{option('header_row', header_row)} is empty or past the end; give the one with the names"
            )
        return chosen
    name_counts = names_found(rows, expect)
    chosen = first_full_row(rows)
    if name_counts[chosen] < max(name_counts):
        best = [number for number, count in enumerate(name_counts) if count == max(name_counts)]
        named = max(best, key=lambda number: (len(rows[number].filled), -number))
        # A title that happens to be a column's name does not outrank a full row of other names.
        if named > chosen or 2 * len(rows[named].filled) > len(rows[chosen].filled) or named == 0:
            chosen = named
    header, body = rows[chosen], rows[chosen + 1 :]
    if not name_counts[chosen] and _looks_like_data(header, body):
        raise origin.error(
            f"there is no header: this {origin.unit} holds values ({listing(header.cells, 4)}), not column names. "
            f"Add the names above it, or pass {option('header_row', header.position)} if these are the names",
            header.position,
        )
    _refuse_second_header(header, body, origin)
    return chosen


def check_column_names(names: Sequence[str], origin: Locator, position: int | None = None) -> None:
    """Raise if there are too many columns, or if a name is repeated or unusable."""
    if len(names) > MOST_COLUMNS:
        raise origin.error(
            f"a table may have at most {MOST_COLUMNS:,} columns. Check its line ends, or export fewer", position
        )
    first: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if _UNUSABLE_NAME.search(name.strip()):
            raise origin.error(
                f"column {number} cannot be called {quote(name)}: a name must be valid Unicode, and may not both "
                "start with ^ and end with $. Rename it",
                position,
            )
        if fold(name) and (earlier := first.setdefault(fold(name), number)) != number:
            raise origin.error(
                f"duplicate header: columns {earlier} and {number} are both called {quote(name.strip())} "
                "(spaces and letter case do not count). Rename or delete one",
                position,
            )


def _is_number_or_date(cell: str) -> bool:
    return read_formatted(cell) is not None or re.match(DATE, cell.strip()) is not None


def _number_or_date_columns(width: int, body: Sequence[Row]) -> list[int]:
    columns = ([key for row in body[:20] if (key := row.key(i)) not in MISSING_NUMBER] for i in range(width))
    return [index for index, keys in enumerate(columns) if keys and all(map(_is_number_or_date, keys))]


def _looks_like_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether a supposed header resembles the rows below it, and so is really data."""
    cells = [key for i in _number_or_date_columns(len(row.cells), body) if (key := row.key(i)) not in MISSING_NUMBER]
    if cells:
        return all(map(_is_number_or_date, cells))
    others = [below for below in body if below.cells != row.cells]
    alike = [_is_number_or_date(row.key(i)) or any(below.key(i) == row.key(i) for below in others) for i in row.filled]
    return 2 * sum(alike) > len(alike)


def _refuse_second_header(header: Row, body: Sequence[Row], origin: Locator) -> None:
    """Raise if the row under the header has words above columns of numbers, as a row of units does."""
    if len(body) < 3:
        return
    keys = (body[0].key(index) for index in _number_or_date_columns(len(header.cells), body[1:]))
    cells = [key for key in keys if key not in MISSING_NUMBER]
    if len(cells) > 1 and not any(map(_is_number_or_date, cells)):
        raise origin.error(
            f"a row of units or a second header: it has words ({listing(cells, 4)}) above columns of numbers. "
            f"Delete it, or pass {option('header_row', body[0].position)} if it holds the column names",
            body[0].position,
        )
