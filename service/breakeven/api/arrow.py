"""A request body that is an Arrow IPC stream, as a Batch."""

import struct

import polars as pl
import pyarrow as pa

from breakeven.errors import InputError
from breakeven.features.encoder import Batch, Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.text import fold

# Places of fields in the format's Message, DictionaryBatch and RecordBatch tables.
_HEADER, _DATA, _COMPRESSION = 2, 1, 3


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
    table = table.select([at for at, name in enumerate(table.column_names) if fold(name) in wanted])
    if len(set(table.column_names)) < table.num_columns:
        raise InputError("the Arrow stream has two columns of one name; keep one")
    for field in table.schema:
        if not _is_plain(field.type.value_type if pa.types.is_dictionary(field.type) else field.type):
            raise InputError(f"the Arrow column {field.name} must hold numbers, text or booleans")
    columns = [
        pl.Series(name, _decoded(column)) for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return encode_frame(encoder, pl.DataFrame(columns))


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    numbers_by_code = pa.types.is_dictionary(kind) and not _is_text(kind.value_type)
    return column.cast(kind.value_type) if numbers_by_code else column


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_plain(kind: pa.DataType) -> bool:
    simple = kind in (pa.float32(), pa.float64(), pa.bool_(), pa.null())
    return bool(
        simple
        or _is_text(kind)
        or pa.types.is_integer(kind)
        or (pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision)
    )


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
