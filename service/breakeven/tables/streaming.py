"""Scoring a file of any length a chunk at a time, reading each column as the kind that the model expects."""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from breakeven import progress
from breakeven.errors import InputError, RowError, option
from breakeven.features.missing import MissingCode, by_column
from breakeven.features.schema import Kind
from breakeven.features.text import fold
from breakeven.options.reading import ReadOptions
from breakeven.tables.columns import as_dates, refuse_non_numbers
from breakeven.tables.formats import no_rows_error, open_source, path_of
from breakeven.tables.missing import codes_to_null
from breakeven.tables.nesting import Nesting, parents
from breakeven.tables.numbers import NumberReader, try_numbers, typed_numbers
from breakeven.tables.precedent import Precedent
from breakeven.tables.prefetch import prefetch
from breakeven.tables.source import Chunk, Source, fits_a_cell, listing
from breakeven.tables.totals import Totals
from breakeven.tables.writing import write_table

Fields = Mapping[str, Kind]
T = TypeVar("T")


@dataclass(frozen=True)
class Scored:
    """The result of scoring a file: how many rows were written, any renamed columns, and remarks on reading."""

    rows: int
    renamed: dict[str, str]
    remarks: tuple[str, ...] = ()


def append_columns(frame: pl.DataFrame, extra: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, str]]:
    """Append `extra` to `frame`, renaming any of its columns whose name is taken. Also return those renames.

    >>> append_columns(pl.DataFrame({"Label": [1]}), pl.DataFrame({"label": [0]}))[1]
    {'label': 'label_2'}
    """
    existing = set(map(fold, frame.columns))
    taken = existing | set(map(fold, extra.columns))
    renamed = {}
    for name in extra.columns:
        if fold(name) in existing:
            renamed[name] = next(new for n in range(2, len(taken) + 3) if fold(new := f"{name}_{n}") not in taken)
            taken.add(fold(renamed[name]))
    return frame.hstack(extra.rename(renamed)), renamed


def score_file(
    source: Any,
    output: str | os.PathLike[str],
    fields: Fields,
    decide: Callable[[pl.DataFrame], pl.DataFrame],
    options: ReadOptions = ReadOptions(),
    missing: Sequence[MissingCode] = (),
    precedent: Precedent | None = None,
    omissible: Fields | None = None,
) -> Scored:
    """Write each row of `source` as it was typed, followed by the columns that `decide` gives for its `fields`."""
    opened, read = _open_for_fields(source, fields, options, missing, precedent, omissible or {})
    if (path := path_of(source)) and Path(output).exists() and path.samefile(output):
        raise InputError(f"{option('output')} {output} is the input file, which is never replaced. Choose another name")
    totals, renamed = Totals(), dict[str, str]()

    def scored() -> Generator[pl.DataFrame, None, None]:
        chunk = None
        for chunk in chunks:
            values = read(chunk)
            totals.add([values[name] for name, kind in fields.items() if kind == "number"])
            try:
                frame, clashes = append_columns(chunk.frame, decide(values))
            except RowError as error:
                raise _with_source_positions(error, chunk) from None
            renamed.update(clashes)
            progress.count(frame.height, "rows scored")
            yield frame
        if chunk is None:
            raise no_rows_error(opened.origin)
        totals.refuse_totals_row(chunk)

    with closing(prefetch(opened.chunks)) as chunks, closing(prefetch(scored())) as frames:
        return Scored(write_table(frames, output), renamed, opened.remarks)


def read_in_chunks(
    source: Any,
    convert: Callable[[pl.DataFrame], T],
    fields: Fields,
    options: ReadOptions,
    missing: Sequence[MissingCode],
    precedent: Precedent | None,
    omissible: Fields,
) -> list[T]:
    """Read the fields of `source` as `score_file` does, and return what `convert` makes of each chunk."""
    opened, read = _open_for_fields(source, fields, options, missing, precedent, omissible)
    parts = []
    with closing(prefetch(opened.chunks)) as chunks, closing(prefetch((c, read(c)) for c in chunks)) as typed:
        for chunk, frame in typed:
            try:
                parts.append(convert(frame))
            except RowError as error:
                raise _with_source_positions(error, chunk) from None
    return parts


def _open_for_fields(
    source: Any,
    fields: Fields,
    options: ReadOptions,
    missing: Sequence[MissingCode],
    precedent: Precedent | None,
    omissible: Fields,
) -> tuple[Source, Callable[[Chunk], pl.DataFrame]]:
    """Open a source, with a function that reads a chunk's `fields`, and those of the `omissible` that it has."""
    nesting = Nesting.reaching({**fields, **omissible})
    precedent = precedent or Precedent.of_fields(fields)
    opened = open_source(source, options, list(fields), nesting, precedent)
    reader = NumberReader(options.decimal, opened.semicolons)

    def read(chunk: Chunk) -> pl.DataFrame:
        flat = replace(chunk, frame=nesting.frame(chunk.frame, chunk.origin))
        headers = set(map(fold, flat.frame.columns))
        present = {name: kind for name, kind in omissible.items() if fold(name) in headers}
        return _read_fields(flat, {**fields, **present}, reader, missing, options, precedent)

    return opened, read


def _read_fields(
    chunk: Chunk,
    fields: Fields,
    reader: NumberReader,
    missing: Sequence[MissingCode],
    options: ReadOptions,
    precedent: Precedent,
) -> pl.DataFrame:
    """Pick the model's fields out of a chunk, and convert each to the kind that the model expects."""
    chunk = _with_fields_of_null_objects(chunk, fields)
    headers = {fold(name): name for name in chunk.frame.columns}
    if absent := [name for name in fields if fold(name) not in headers]:
        raise chunk.origin.error(
            f"the model needs the missing column{'s' * (len(absent) > 1)} {listing(absent)}; the table has: "
            f"{listing(chunk.frame.columns)}. Add or rename {'them' if len(absent) > 1 else 'it'}"
        )
    cells = {name: _scalar_cells(chunk, chunk.frame[headers[fold(name)]], kind) for name, kind in fields.items()}
    for name, codes in by_column(missing, fields).items():
        if fields[name] != "category":
            cells[name] = codes_to_null(cells[name], codes)
    texts = [cells[name] for name, kind in fields.items() if kind == "number" and cells[name].dtype == pl.String]
    parsed = try_numbers(pl.DataFrame(texts))
    for numerals in parsed.values():
        refuse_non_numbers(chunk, numerals, "")
    for name, kind in fields.items():
        header = cells[name].name
        if kind == "number":
            cells[name] = reader.read(chunk, parsed, header) if header in parsed else typed_numbers(chunk, header)
        elif kind == "date":
            cells[name] = as_dates(chunk, cells[name], options, precedent)
    return pl.DataFrame(cells)


def _with_fields_of_null_objects(chunk: Chunk, fields: Fields) -> Chunk:
    """Add null columns for the fields of an all-null object: if `card` is null, `card.country` is missing."""
    is_empty = {fold(column.name): not column.count() for column in chunk.frame}
    absent = [name for name in fields if fold(name) not in is_empty and any(map(is_empty.get, parents(fold(name))))]
    return replace(chunk, frame=chunk.frame.with_columns(pl.lit(None).alias(name) for name in absent))


def _scalar_cells(chunk: Chunk, cells: pl.Series, kind: str) -> pl.Series:
    """Cast cells to text, unless they are numbers, or booleans or dates that suit `kind`. Reject unusable cells."""
    chunk.refuse_long_cells(cells.name)
    dtype = cells.dtype
    if not fits_a_cell(dtype):
        raise chunk.origin.error(
            f"column {cells.name} holds {dtype.base_type()} values, but the model needs a {kind}. Convert it"
        )
    suits_kind = (dtype == pl.Boolean and kind == "category") or (dtype in (pl.Date, pl.Datetime) and kind == "date")
    return cells if dtype.is_integer() or dtype.is_float() or suits_kind else cells.cast(pl.String)


def _with_source_positions(error: RowError, chunk: Chunk) -> InputError:
    """Restate a `RowError` with the file's line numbers and column names."""
    faults = []
    for detail in error.details:
        location = [] if detail.row is None else [chunk.origin.at(chunk.positions[detail.row])]
        location += [f"column {detail.field}"] if detail.field else []
        faults.append(f"{', '.join(location)}: {detail.message}")
    more = f" (and at least {error.total - len(faults):,} more)" if error.total > len(faults) else ""
    return InputError(f"{chunk.origin.label}, {'; '.join(faults)}{more}")
