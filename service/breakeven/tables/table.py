"""Reading a whole table into memory, with the type of each column inferred."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven import progress
from breakeven.errors import InputError, RowError, option
from breakeven.features.formulas.values import EXACT
from breakeven.features.missing import MissingCode, by_column
from breakeven.features.schema import ColumnKind
from breakeven.features.text import fold
from breakeven.options.reading import ReadOptions
from breakeven.tables.centuries import last_year_of
from breakeven.tables.columns import ColumnHints, infer_types
from breakeven.tables.files import without_gz
from breakeven.tables.formats import no_rows_error, open_source, path_of
from breakeven.tables.missing import bind_codes
from breakeven.tables.nesting import Nesting
from breakeven.tables.numbers import NumberReader
from breakeven.tables.precedent import NO_PRECEDENT, Precedent
from breakeven.tables.source import CHUNK_ROWS, Chunk, Locator
from breakeven.tables.totals import Totals

# A nameless first column, and what pandas and readr call it once they have read and saved it again.
_ROW_NUMBERS = re.compile(r"|unnamed: 0|\.\.\.1")
# What pandas and Dask call a nameless index. The name outlives a conversion from Parquet to another format.
_NAMELESS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Table:
    """A table in memory with typed columns, notes on how they were read, and each row's position in the source."""

    frame: pl.DataFrame
    kinds: dict[str, ColumnKind]
    notes: dict[str, str]
    remarks: tuple[str, ...]
    # The columns of a named pandas index, which label the rows and do not describe them.
    index: frozenset[str]
    _path: Path | None
    _origin: Locator = field(repr=False)
    _positions: NDArray[np.int64] = field(repr=False)
    _faults: dict[str, str] = field(repr=False)
    _digest: Callable[[], str] = field(repr=False)
    missing_codes: tuple[MissingCode, ...] = ()
    date_orders: dict[str, str] = field(default_factory=dict)
    # The latest year that two digits can stand for in each column of dates, here and in any later rows.
    last_years: dict[str, int] = field(default_factory=dict)
    # The formula of each column that the source does not have.
    derived: dict[str, str] = field(default_factory=dict)
    # The derived columns that the user did not name: the windows and lists' tests inside other formulas.
    inline: frozenset[str] = frozenset()
    omissible: frozenset[str] = frozenset()  # The columns that a request may leave out, such as those of `--field`.
    absent: frozenset[str] = frozenset()  # The `--field` columns that the source lacks, and those derived from them.
    # In Unix seconds, the time of the first case that its windows could read. None if they were not computed here.
    history_start: float | None = None

    @property
    def name(self) -> str | None:
        return without_gz(self._path).stem if self._path else None

    @property
    def digest(self) -> str:
        """SHA-256 of the whole source: of a file as it is when first asked, or of a frame's contents."""
        return self._digest()

    @property
    def given(self) -> pl.DataFrame:
        """The frame without its derived columns."""
        return self.frame.drop(self.derived)

    @property
    def precedent(self) -> Precedent:
        """How to read another table, such as a test file, in the same way as this one."""
        categories = [name for name, kind in self.kinds.items() if kind == "category"]
        return replace(
            Precedent.of_fields(self.kinds),
            levels={fold(name): self.frame[name].drop_nulls().unique() for name in categories},
            last_years={fold(name): year for name, year in self.last_years.items()},
        )

    def with_derived(self, values: pl.Series, kind: ColumnKind, formula: str) -> "Table":
        name = values.name
        frame, kinds = self.frame.with_columns(values), self.kinds | {name: kind}
        return replace(self, frame=frame, kinds=kinds, derived=self.derived | {name: formula})

    def take(self, rows: NDArray[np.integer[Any]]) -> "Table":
        """Select rows by index. They keep their positions in the source, for error messages."""
        return replace(self, frame=self.frame[rows], _positions=self._positions[rows])

    def strictly(self, column: str) -> pl.Series:
        """Return a column, or raise the error that was deferred when it was read."""
        if column in self._faults:
            raise InputError(self._faults[column])
        return self.frame[column]

    def find(self, name: str, option: str) -> str:
        """The header that the user meant by `name`, which was given to `option`."""
        return name if name in self.kinds else self._origin.find(self.frame.columns, name, option)

    def variable(self, name: str, option: str) -> tuple[str, ColumnKind]:
        """Find a column's header, and its kind in formulas. Integers too long for a float count as categories."""
        values = self.strictly(column := self.find(name, option))
        too_long = values.dtype.is_integer() and not values.is_between(-EXACT, EXACT, "none").all()
        return column, "category" if too_long else self.kinds[column]

    @contextmanager
    def locating_errors(self, rows: NDArray[np.integer[Any]] | None = None) -> Iterator[None]:
        """Turn a RowError into an InputError that names the source's line. `rows` maps its rows to the table's."""
        try:
            yield
        except RowError as error:
            first = error.details[0]
            row = first.row or 0
            more = f" ({error.total:,} faults in all)" if error.total > 1 else ""
            location = self.locate(row if rows is None else int(rows[row]))
            raise InputError(f"{location}: {first.field} {first.message}{more}") from None

    def locate(self, row: int) -> str:
        """Where a row of `frame` is in the source, such as "line 14"."""
        return self._origin.at(self._positions[row])

    def times(self, column: str) -> pl.Series:
        """Return a column as dates or numbers that order the rows in time. Raise if it cannot, or has a null."""
        values = self.strictly(column)
        if self.kinds[column] == "category" and _are_quarters_or_weeks(values):
            values = values.str.replace_all(r"\D", "").cast(pl.Int64)
        elif self.kinds[column] not in ("date", "number"):
            raise self._origin.error(
                f"column {column} cannot put the rows in order, as it holds neither dates nor numbers. "
                "Write its dates like 2024-01-31"
            )
        if values.has_nulls():
            raise self._origin.error(
                f"column {column} is empty, so the row has no place in time. Fill it in or delete the row",
                self._positions[values.is_null().arg_true()[0]],
            )
        return values


def read_table(
    source: Any,
    options: ReadOptions = ReadOptions(),
    *,
    expect: Sequence[str] = (),
    unused: Sequence[str] | None = (),
    codes: Sequence[str] = (),
    numbers: Sequence[str] = (),
    time: str | None = None,
    missing: Sequence[MissingCode] = (),
    roles: Sequence[str] = (),
    precedent: Precedent = NO_PRECEDENT,
) -> Table:
    """Read a path, a Polars or pandas frame, a list of dicts or a dict of lists.

    `expect` names columns that should be there, which helps to find the header. Faults in the values of the
    `unused` columns do not stop the read. None says that every column but the expected ones may be unused.
    Any of `codes` that looks like numbers or dates, such as 00501, is kept as it was typed, and any of `numbers`
    that looks like dates, such as 20240131, stays a number.
    `time` names the column that will put the rows in order, where digits such as 1312024 must be read as dates.
    A `missing` code that names no column applies to all columns except those in `roles`.
    `precedent` says how training read the columns, if this table is for a model that exists.
    """
    nesting = Nesting(whole=frozenset(map(fold, [*expect, *options.categorical, *(unused or ())])))
    opened = open_source(source, options, [*expect, *options.categorical, *options.numeric], nesting, precedent)
    origin, remarks = opened.origin, opened.remarks
    chunks = []
    for chunk in opened.chunks:
        chunks.append(chunk)
        progress.count(chunk.frame.height, "rows read")
    if not chunks:
        raise no_rows_error(origin)
    cells = nesting.frame(pl.concat(chunk.frame for chunk in chunks), origin)
    cells.columns = [name.strip() for name in cells.columns]
    if cells.width > 1 and _ROW_NUMBERS.fullmatch(first := fold(cells.columns[0])) and first not in map(fold, expect):
        cells = cells[:, 1:]
        remarks += ("left out the first column, which has no name, as row numbers",)
    named = _matching_headers(cells, [*expect, *(unused or ())])
    if (nameless := set(filter(_NAMELESS_INDEX.fullmatch, cells.columns)) - named) and len(nameless) < cells.width:
        cells = cells.drop(nameless)
        remarks += ("left out the index that pandas stored, as row numbers",)
    whole = Chunk(cells, np.concatenate([chunk.positions for chunk in chunks]), origin)
    expected = _matching_headers(cells, expect)
    missing = bind_codes(missing, whole, _matching_headers(cells, roles))
    hints = ColumnHints(
        categorical=[origin.find(cells.columns, name, option("categorical")) for name in options.categorical],
        numeric=[origin.find(cells.columns, name, option("numeric")) for name in options.numeric],
        expected=expected,
        unused=_matching_headers(cells, [*(set(cells.columns) - expected if unused is None else unused), *codes]),
        options=options,
        precedent=precedent,
        time=_matching_headers(cells, [time] if time else []),
        missing=by_column(missing, cells.columns),
    )
    columns = infer_types(whole, hints, NumberReader(options.decimal, opened.semicolons))
    misread = [name for name in _matching_headers(cells, codes) if columns[name].kind in ("number", "date")]
    dated = [name for name in _matching_headers(cells, numbers) if columns[name].kind == "date"]
    if misread or dated:
        hints = replace(hints, categorical=[*hints.categorical, *misread], numeric=[*hints.numeric, *dated])
        columns = infer_types(whole, hints, NumberReader(options.decimal, opened.semicolons))
    frame = pl.DataFrame({name: column.values for name, column in columns.items()})
    totals = Totals()
    totals.add([frame[name] for name, column in columns.items() if column.kind == "number"])
    totals.refuse_totals_row(whole)
    return Table(
        frame=frame,
        kinds={name: column.kind for name, column in columns.items()},
        notes={name: "; ".join(column.notes) for name, column in columns.items() if column.notes},
        remarks=remarks,
        index=frozenset(_matching_headers(cells, opened.index)),
        _path=path_of(source),
        _origin=origin,
        _positions=whole.positions,
        _faults={name: column.fault for name, column in columns.items() if column.fault},
        _digest=cache(partial(_digest_of, path_of(source), frame)),
        missing_codes=missing,
        date_orders={name: column.date_order for name, column in columns.items() if column.date_order},
        last_years={name: last_year_of(column) for name, column in columns.items() if column.kind == "date"},
    )


def _digest_of(path: Path | None, frame: pl.DataFrame) -> str:
    """Return the SHA-256 of the file or, for a table in memory, of its CSV text."""
    if path:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    # The CSV text is hashed, since Polars' own hashes change from one release to the next.
    digest = hashlib.sha256()
    for number, part in enumerate(frame.iter_slices(CHUNK_ROWS)):
        digest.update(part.write_csv(include_header=number == 0).encode())
    return digest.hexdigest()


def _are_quarters_or_weeks(text: pl.Series) -> bool:
    """Whether all values are quarters or weeks of one shape, such as 2024-Q1, and so sort correctly as text."""
    shapes = text.str.replace_all(r"\d", "0").drop_nulls()
    return text.str.contains(r"^\d{4}-[QW]\d\d?$").all() and shapes.n_unique() == 1


def _matching_headers(cells: pl.DataFrame, names: Sequence[str]) -> set[str]:
    keys = set(map(fold, names))
    return {header for header in cells.columns if fold(header) in keys}
