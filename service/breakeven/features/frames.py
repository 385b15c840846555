"""Encode Polars, pandas and Arrow tables a column at a time. In a table, NaN is a missing value."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.features.batch import Batch, refuse
from breakeven.features.encoder import Encoder
from breakeven.features.names import ABSENT, look_up, parents_of
from breakeven.features.text import fold


def encode_frame(encoder: Encoder, frame: Any) -> Batch:
    """Validate and encode the model's columns of a pandas, Polars or Arrow table."""
    headers = frame.column_names if isinstance(frame, pa.Table) else list(frame.columns)
    columns = {name: _as_arrow(frame[headers[i]]) for name, i in find_headers(encoder, headers).items()}
    if encoder.dotted:
        columns |= _unnested(encoder, columns)
        encoder.require(columns)
    columns = {name: pa.nulls(len(frame)) for name in encoder.request.omissible} | columns
    values = np.empty((len(encoder.inputs), len(frame)))
    refuse([(name, _fill(encoder, values[i], name, columns[name])) for i, name in enumerate(encoder.inputs)])
    return encoder.assemble(values, lambda name: _as_list(columns[name]) if name in columns else [None] * len(frame))


def find_headers(encoder: Encoder, headers: Sequence[Any]) -> dict[str, int]:
    """Map each field to the index of its header. As in files, letter case and surrounding spaces are ignored."""
    indices: dict[str, list[int]] = {}
    for index, header in enumerate(headers):
        indices.setdefault(fold(str(header)), []).append(index)
    index_of = {}
    for name in encoder.attributes:
        candidates = indices.get(fold(name), [])
        matches = [index for index in candidates if headers[index] == name] or candidates
        if len(matches) > 1:
            raise InputError(f"the table has {len(matches)} columns named {name}; keep one")
        if matches:
            index_of[name] = matches[0]
    encoder.require({*index_of, *(name for name in encoder.dotted if not index_of.keys().isdisjoint(parents_of(name)))})
    return index_of


def _unnested(encoder: Encoder, columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Extract the dotted fields from columns of objects. As in a file, a key that only some rows lack is missing."""
    listed = cache(lambda name: _as_list(columns[name]))
    may_nest = {key for key, column in columns.items() if isinstance(column, list) or pa.types.is_struct(column.type)}
    fields = {}
    for name in encoder.dotted:
        if parents := [key for key in parents_of(name) if key in may_nest]:
            keys = [*parents, name] if name in columns else parents
            values = [look_up(dict(zip(keys, row, strict=True)), name) for row in zip(*map(listed, keys), strict=True)]
            if not any(value is ABSENT for value in values) or any(v is not ABSENT and v is not None for v in values):
                fields[name] = _as_list([None if value is ABSENT else value for value in values])
    return fields


def _as_arrow(column: Any) -> Any:
    """Convert a column to one Arrow array, or to a list if it holds Python objects, whose types may be mixed."""
    if hasattr(column, "to_arrow"):
        column = column.to_list() if column.dtype.is_object() else column.to_arrow()
    elif hasattr(column, "notna"):
        column = column.where(column.notna(), None).to_list() if column.dtype == object else pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() if len(column) else []
    if isinstance(column, list):
        return column
    if pa.types.is_timestamp(column.type):
        # Python's times end at the microsecond, and the zone's own name plays no part.
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    # Arrow's kernels lack the narrowest decimals and floats.
    if pa.types.is_decimal(column.type):
        return column.cast(pa.decimal256(76, column.type.scale))
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _as_list(column: Any) -> list[Any]:
    values = column if isinstance(column, list) else column.to_pylist()
    return [None if isinstance(value, float) and math.isnan(value) else value for value in values]


def _as_numpy(array: Any, null: float) -> Any:
    """Convert an Arrow array via its buffers. `to_numpy` imports pandas, which takes longer than scoring a big file."""
    valid, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, array.type.to_pandas_dtype(), rows.stop)[rows]
    if not array.null_count:
        return values
    present = np.unpackbits(np.frombuffer(valid, np.uint8), count=rows.stop, bitorder="little")[rows]
    return np.where(present, values, np.array(null))


def _fill(encoder: Encoder, target: Floats, name: str, column: Any) -> list[tuple[int, str]]:
    """Encode one Arrow array or list into `target`, and return its faults by row."""
    if not isinstance(column, list) and pa.types.is_null(column.type):
        target[:] = math.nan
        return []
    if isinstance(column, list) or not len(column) or pa.types.is_nested(column.type):
        return encoder.fill(target, name, _as_list(column))
    if name in encoder.number_readers and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        target[:] = _as_numpy(column, math.nan)
        if not np.isinf(target).any():
            return []
    elif encoder.inputs[name] == "date" and pa.types.is_timestamp(column.type):
        target[:] = _as_numpy(column.cast(pa.int64()), math.nan) / 1e6
        return []
    else:
        # Each distinct value goes through the validator once. The extra last entry is for nulls.
        coded = column.dictionary_encode()
        encoded = np.full(len(coded.dictionary) + 1, np.nan)
        if not encoder.fill(encoded[:-1], name, _as_list(coded.dictionary)):
            target[:] = encoded.take(_as_numpy(coded.indices, -1).astype(np.int64))
            return []
    return encoder.fill(target, name, _as_list(column))
