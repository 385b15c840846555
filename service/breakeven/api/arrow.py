"""Requests and replies as Arrow IPC streams."""

import io
import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from breakeven.errors import InputError
from breakeven.features.encoder import Batch, Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.text import fold
from breakeven.model.frames import decision_frame
from breakeven.model.model import Decisions, Model

# Places of fields in the format's Message, DictionaryBatch and RecordBatch tables.
_HEADER, _DATA, _COMPRESSION = 2, 1, 3
_MOST_TEXT = 64 * 2**20
_PLAIN = (pa.float32(), pa.float64(), pa.bool_(), pa.null(), pa.string(), pa.large_string(), pa.string_view())


def read_arrow(body: bytes) -> pa.Table:
    """Checked in full before anything reads its buffers."""
    try:
        # Compressed buffers could swell far past the limit on a body's size.
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(body))):
            raise InputError("the Arrow stream is compressed; send it uncompressed")
        table = pa.ipc.open_stream(body, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        table.validate(full=True)
        table.column_names  # noqa: B018  Decodes the names, which validation does not.
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, struct.error):
        raise InputError("the body is not a valid Arrow IPC stream") from None
    return table


def encode_arrow(encoder: Encoder, table: pa.Table) -> Batch:
    wanted = set(map(fold, encoder.attributes))
    for name, column in zip(table.column_names, table.columns, strict=True):
        if fold(name) in wanted:
            _check_column(name, column)
    try:
        return encode_frame(encoder, table)
    except pa.ArrowException:
        raise InputError("the Arrow stream's batches cannot be joined; send its rows as one batch") from None


def write_arrow(model: Model, batch: Batch, decisions: Decisions, columns: Mapping[str, list[Any]]) -> bytes:
    """The columns that `score` adds, the expected cost, and any ids. The rest of a reply is in the metadata."""
    table = (
        decision_frame(model, batch, decisions).to_arrow().append_column("expected_cost", [decisions.expected_costs])
    )
    for name in ("id", "decision_id"):
        if name in columns:
            # As text, since a caller's ids may be of mixed types.
            ids = [None if value is None else str(value) for value in columns[name]]
            table = table.append_column(name, pa.array(ids, pa.string()))
    metadata = {
        "model": model.name,
        "version": str(model.version),
        "warnings": json.dumps(model.encoder.warnings(batch)),
    }
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, table.schema.with_metadata(metadata)) as writer:
        writer.write_table(table)
    return stream.getvalue()


def _check_column(name: str, column: pa.ChunkedArray) -> None:
    coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if coded else column.type
    if kind not in _PLAIN and not pa.types.is_integer(kind) and not _is_modest_decimal(kind):
        raise InputError(f"the Arrow column {name} must hold numbers, text or booleans")
    if kind == pa.string_view():
        # Views can all point at one long string. Each is four 32-bit words, the first being its length.
        parts = [chunk.dictionary if coded else chunk for chunk in column.chunks]
        lengths = (np.frombuffer(part.buffers()[1], np.uint32, 4 * len(part))[::4] for part in parts if len(part))
        if sum(int(part.sum()) for part in lengths) > _MOST_TEXT:
            raise InputError(f"the Arrow column {name} holds more than {_MOST_TEXT:,} bytes of text")


def _is_modest_decimal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision)


def _is_compressed(message: pa.ipc.Message) -> bool:
    if message.type == "schema":
        return False
    metadata = message.metadata.to_pybytes()
    table: int | None = struct.unpack_from("<I", metadata)[0]
    for field in (_HEADER, *([_DATA] if message.type == "dictionary" else []), _COMPRESSION):
        table = table and _child(metadata, table, field)
    return table is not None


def _child(flatbuffer: bytes, table: int, field: int) -> int | None:
    """Where the table in one field of a FlatBuffers table starts, if it is there."""
    offsets = table - struct.unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * field >= struct.unpack_from("<H", flatbuffer, offsets)[0]:
        return None
    offset = struct.unpack_from("<H", flatbuffer, offsets + 4 + 2 * field)[0]
    return int(table + offset + struct.unpack_from("<I", flatbuffer, table + offset)[0]) if offset else None
