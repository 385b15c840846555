"""Reading the sources whose values carry their own types: JSON Lines and tables in memory."""

import json
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from breakeven.errors import InputError
from breakeven.tables.files import bounded_lines, open_text
from breakeven.tables.header import MOST_COLUMNS, check_column_names
from breakeven.tables.nesting import Nesting, parents
from breakeven.tables.source import CHUNK_ROWS, Chunk, Locator, Source

_MEMORY = Locator("the table", "row")


def open_json_lines(path: Path, encoding: str | None, nesting: Nesting) -> Source:
    origin = Locator(path.name, "line")
    # Any line may bring a new key or type, and all chunks need the same columns: hence a pass of its own.
    types: defaultdict[str, set[type]] = defaultdict(set)
    for _, record in _json_records(path, encoding, nesting, origin):
        for key, value in record.items():
            types[key].add(_type_of(value))
        if len(types) > MOST_COLUMNS:
            break
    check_column_names(list(types), origin)
    names = _column_names({name: kinds == {type(None)} for name, kinds in types.items()})

    def chunks() -> Generator[Chunk, None, None]:
        objects = _json_records(path, encoding, nesting, origin)
        while names and (batch := list(islice(objects, CHUNK_ROWS))):
            columns = [_series(key, [record.get(key) for _, record in batch], types[key]) for key in names]
            yield Chunk(pl.DataFrame(columns), np.array([line for line, _ in batch]), origin)

    return Source(origin, chunks())


def open_memory(data: Any, nesting: Nesting) -> Source:
    frame = data.collect() if isinstance(data, pl.LazyFrame) else data
    if not isinstance(frame, pl.DataFrame):
        columns = [column for name, values in _column_items(data) for column in _columns(str(name), values, nesting)]
        check_column_names([column.name for column in columns], _MEMORY)
        if len({len(column) for column in columns}) > 1:
            lengths = ", ".join(f"{column.name} has {len(column)}" for column in columns)
            raise _MEMORY.error(f"every column needs the same number of values, but {lengths}")
        frame = pl.DataFrame(columns)
    check_column_names(frame.columns, _MEMORY)
    chunks = (Chunk(part, np.arange(part.height), _MEMORY) for part in [frame] if part.height)
    return Source(_MEMORY, chunks)


def _json_records(
    path: Path, encoding: str | None, nesting: Nesting, origin: Locator
) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yield each line's number and flattened object from a JSON Lines file."""
    with open_text(path, encoding) as text:
        for number, line in enumerate(bounded_lines(text, origin), 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line.removeprefix("\ufeff"))
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise origin.error(
                    "this is not one JSON object. JSON Lines has a whole {...} on each line, with no comments, "
                    "no trailing commas and no [ ] array round them",
                    number,
                )
            yield number, nesting.flatten_record(record, origin, number)


def _column_names(is_empty: Mapping[str, bool]) -> list[str]:
    """List the column names, without the all-null column left by an object that is null in some rows."""
    objects = {parent for name in is_empty for parent in parents(name)}
    return [name for name, empty in is_empty.items() if not (empty and name in objects)]


def _column_items(data: Any) -> Iterable[tuple[Any, Any]]:
    """Return (name, values) for each column of a mapping, a pandas frame or a list of dicts."""
    if hasattr(data, "items"):  # a mapping or a pandas frame, without importing pandas
        return list(data.items())
    if isinstance(data, Sequence) and all(isinstance(record, Mapping) for record in data):
        keys = dict.fromkeys(key for record in data for key in record)
        return [(key, [record.get(key) for record in data]) for key in keys]
    raise InputError(
        f"cannot read a table from a {type(data).__name__}: give a path, a Polars or pandas frame, "
        "a list of dicts or a dict of lists"
    )


def _columns(name: str, values: Any, nesting: Nesting) -> list[pl.Series]:
    """Convert one column's values to a Series, or to one for each field if they are objects to be flattened."""
    if isinstance(values, pl.Series):
        return [values.alias(name)]
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise _MEMORY.error(f"column {name} is not a list of values. For one row, give a list of one dict")
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return [pl.Series(name, np.asarray(values))]
    is_na = values.isna() if hasattr(values, "isna") else None
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    # A NaN among words is a missing value, not the word "nan".
    plain = [None if isinstance(value, float) and value != value else value for value in plain]
    if is_na is not None:
        plain = [None if missing else value for value, missing in zip(plain, is_na, strict=True)]
    types = set(map(_type_of, plain))
    if dict in types and nesting.splits(name):
        records = [nesting.flatten_record({name: value}, _MEMORY, row) for row, value in enumerate(plain)]
        return _records_to_columns(records, nesting)
    series = _series(name, plain, types)
    return [series.cast(pl.String).cast(pl.Categorical) if str(dtype) == "category" else series]


def _records_to_columns(records: list[Mapping[str, Any]], nesting: Nesting) -> list[pl.Series]:
    check_column_names(list({name for record in records for name in record}), _MEMORY)
    columns = {name: _columns(name, values, nesting)[0] for name, values in _column_items(records)}
    return [columns[name] for name in _column_names({name: not column.count() for name, column in columns.items()})]


def _type_of(value: object) -> type:
    # An integer too long for 64 bits is an identifier, which a float would round.
    return str if type(value) is int and abs(value) >= 2**63 else type(value)


def _series(name: str, values: list[Any], types: set[type]) -> pl.Series:
    """Build a Series of integers, floats or booleans. Other or mixed types become text, to be parsed like a file's."""
    types = types - {type(None)}
    for allowed, dtype in (({int}, pl.Int64), ({int, float}, pl.Float64), ({bool}, pl.Boolean)):
        if types <= allowed:
            return pl.Series(name, values, dtype, strict=False)
    return pl.Series(name, [_as_text(value) for value in values], pl.String)


def _as_text(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str)
    text = value.isoformat() if isinstance(value, date | datetime) else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()
