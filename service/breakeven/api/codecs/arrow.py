"""The Arrow IPC format of `/predict`. A few bytes can stand for gigabytes, so a stream is measured as it is read."""

import io
import json
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from breakeven.api.codecs.contract import ParsedRows
from breakeven.api.codecs.json_text import check_row_count
from breakeven.cancellation import checkpoint
from breakeven.compiled import Ints
from breakeven.errors import InputError, TooLargeError
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame, find_headers
from breakeven.features.notes import RowWarning
from breakeven.model.frames import as_frame
from breakeven.model.model import Model
from breakeven.model.predictions import Predictions, Text

# Each column of each batch takes some hundred bytes and microseconds, even if it is empty.
MAX_ARRAYS = 100_000
MAX_SCHEMA_BYTES = 2**20

# Indices of fields in the format's Message, DictionaryBatch and RecordBatch tables.
_HEADER, _DATA, _COMPRESSION = 2, 1, 3
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_OTHERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
_DATES = (pa.types.is_timestamp, pa.types.is_date)


@dataclass(frozen=True)
class ArrowReader:
    """Parses an Arrow IPC request body into a model's rows, within the limits on rows and bytes."""

    encoder: Encoder
    max_rows: int
    max_bytes: int

    def read(self, body: bytes) -> ParsedRows:
        """Parse a stream, validating the model's columns before their buffers are read. No others are touched."""
        try:
            _check_messages(body)
            stream = pa.ipc.open_stream(body, options=pa.ipc.IpcReadOptions(use_threads=False))
            indices = find_headers(self.encoder, stream.schema.names)
            columns = {name: _ArrowColumn(name, stream.schema.field(index).type) for name, index in indices.items()}
            rows = text = 0
            for count, batch in enumerate(stream, start=1):
                checkpoint()
                check_row_count(rows := rows + batch.num_rows, self.max_rows)
                _check_array_count(count * batch.num_columns)
                batch.validate()
                for name, index in indices.items():
                    text += columns[name].add(batch.column(index), self.max_bytes - text)
            table = pa.table({name: pa.chunked_array(column.chunks, column.kind) for name, column in columns.items()})
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError, IndexError, struct.error):
            raise InputError("the body is not a valid Arrow IPC stream") from None
        widest = sum(column.widest for column in columns.values())
        return ParsedRows(rows, lambda part: encode_frame(self.encoder, table[part]), widest)


class _ArrowColumn:
    """Gathers a column's batches as plain values, since a dictionary can be far longer than the rows that use it."""

    def __init__(self, name: str, kind: pa.DataType) -> None:
        self._coded = pa.types.is_dictionary(kind)
        self.kind = kind.value_type if self._coded else kind
        decimal = pa.types.is_decimal(self.kind) and abs(self.kind.scale) <= 76
        if not (decimal or self.kind in _TEXT or any(test(self.kind) for test in _OTHERS + _DATES)):
            raise InputError(f"the Arrow column {name} must hold numbers, text, booleans or dates")
        if self._coded and self.kind in _TEXT:
            self.kind = pa.large_string()
        self.chunks: list[pa.Array] = []
        self.widest = 0
        self._dictionary: tuple[Any, ...] = (None, None, None)

    def add(self, array: pa.Array, room: int) -> int:
        """Validate and keep one batch of the column, and return its bytes of text, which must fit in `room`."""
        if not self._coded:
            size = self._text_bytes_within_limit(_lengths(array), room)
            array.validate(full=True)
            self.chunks.append(array)
            return size
        size, values = 0, array.dictionary
        # Batches share a dictionary until the stream sends another. Keeping it keeps its address from being reused.
        identity = len(values), [buffer and buffer.address for buffer in values.buffers()]
        if identity != self._dictionary[0]:
            size = len(values) + self._text_bytes_within_limit(_lengths(values), room - len(values))
            values.validate(full=True)
            self._dictionary = identity, values.cast(self.kind), _lengths(values), values
        _, plain, lengths, _ = self._dictionary
        array.indices.validate(full=True)
        if len(lengths):
            codes = np.from_dlpack(array.indices.drop_null())
            size += self._text_bytes_within_limit(lengths.take(codes.astype(np.int64)), room - size)
        self.chunks.append(plain.take(array.indices))
        return size

    def _text_bytes_within_limit(self, lengths: Ints, room: int) -> int:
        """Add up the texts' lengths, refusing more than `room` bytes, and remember the longest."""
        if (size := int(lengths.sum())) > room:
            raise TooLargeError("the Arrow stream holds more text, once decoded, than a body may; send fewer rows")
        self.widest = max(self.widest, int(lengths.max(initial=0)))
        return size


class ArrowWriter:
    """Writes predictions as an Arrow stream, text columns last. The model, version and warnings are its metadata."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._tables: list[pa.Table] = []

    def add(self, predictions: Predictions) -> int:
        fields = sorted(predictions.fields, key=lambda field: isinstance(field, Text))
        table = as_frame(predictions, fields).to_arrow()
        self._tables.append(table)
        return int(table.nbytes)

    def finish(self, warnings: list[RowWarning]) -> bytes:
        metadata = {"model": self._model.name, "version": str(self._model.version), "warnings": json.dumps(warnings)}
        stream = io.BytesIO()
        with pa.ipc.new_stream(stream, self._tables[0].schema.with_metadata(metadata)) as writer:
            while self._tables:
                writer.write_table(self._tables.pop(0))
        return stream.getvalue()


def _lengths(array: pa.Array) -> Ints:
    """Each string's length in bytes, read before validation, since views can all point at one long string."""
    if array.type not in _TEXT or not len(array):
        return np.empty(0, np.uint32)
    if array.type == pa.string_view():
        # A view is four 32-bit words, the first being its length.
        return np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array))[::4]
    kind = np.uint32 if array.type == pa.string() else np.uint64
    return np.diff(np.frombuffer(array.buffers()[1], kind, len(array) + 1))


def _check_array_count(count: int) -> None:
    if count > MAX_ARRAYS:
        raise TooLargeError(f"an Arrow stream's batches times its columns may be at most {MAX_ARRAYS:,}; join them")


def _check_messages(body: bytes) -> None:
    """Refuse a stream that is compressed, has too many messages, or has too large a schema."""
    for count, message in enumerate(pa.ipc.MessageReader.open_stream(body)):
        _check_array_count(count)
        if message.metadata.size > MAX_SCHEMA_BYTES:
            raise TooLargeError(f"an Arrow schema may be at most {MAX_SCHEMA_BYTES:,} bytes; send fewer columns")
        if _is_compressed(message):
            raise InputError("the Arrow stream is compressed; send it uncompressed, or with Content-Encoding: gzip")


def _is_compressed(message: pa.ipc.Message) -> bool:
    if message.type == "schema":
        return False
    metadata = message.metadata.to_pybytes()
    table: int | None = struct.unpack_from("<I", metadata)[0]
    for field in (_HEADER, *([_DATA] if message.type == "dictionary" else []), _COMPRESSION):
        table = table and _child_table(metadata, table, field)
    return table is not None


def _child_table(flatbuffer: bytes, table: int, field: int) -> int | None:
    """Where the table in one field of a FlatBuffers table starts, if it is there."""
    offsets = table - struct.unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * field >= struct.unpack_from("<H", flatbuffer, offsets)[0]:
        return None
    offset = struct.unpack_from("<H", flatbuffer, offsets + 4 + 2 * field)[0]
    return int(table + offset + struct.unpack_from("<I", flatbuffer, table + offset)[0]) if offset else None
