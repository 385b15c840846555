"""The JSON format of `/predict`. A request holds rows or columns, and a reply holds rows."""

from functools import partial
from typing import Any

import msgspec

from breakeven.api.codecs.contract import ParsedRows, rows_of_columns
from breakeven.api.codecs.json_text import MAX_DEPTH, LongList, check_json_limits, count_openings, parse_json
from breakeven.api.responses import encode_json
from breakeven.errors import InputError, RowError
from breakeven.features.batch import Batch, with_key_hints
from breakeven.features.encoder import Encoder
from breakeven.features.notes import RowWarning
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.model import Model
from breakeven.model.predictions import Predictions, Reply

# The typed parser keeps only the model's fields, so it can take a longer body whole than any other.
_TYPED_BYTES = 8 * 2**20
_SHORT_BYTES = 4096
_SHAPE = 'the body must be {"rows": [{FIELD: VALUE, ...}, ...]} or {"columns": {FIELD: [VALUE, ...], ...}}'
_ANY_SCALAR = str | int | float | bool | None
_TYPED_PARSE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)


class JsonReader:
    """Parses a JSON body, with a fast parser that is typed from the model's schema.

    Whatever that rejects goes to the encoder's validator, the only place that converts odd values and reports faults.
    """

    def __init__(self, encoder: Encoder, max_rows: int) -> None:
        self._encoder, self._max_rows = encoder, max_rows
        self._decode_body, self._decode_rows = _typed_decoders(encoder)

    def read(self, body: bytes) -> ParsedRows:
        encoder, parsed = self._encoder, self._try_typed_parse(body)
        if parsed is None:
            return self._read_untyped(body)
        if (rows := parsed.rows) is not None and parsed.columns is None:
            self._check_limits(body, len(rows), len(rows))
            return ParsedRows(len(rows), lambda part: encoder.encode_typed(rows[part]))
        if parsed.columns is None or rows is not None:
            raise InputError(_SHAPE)
        named = ((name, getattr(parsed.columns, key)) for name, key in encoder.attributes.items())
        columns = {name: values for name, values in named if values is not None}
        self._check_limits(body, max(map(len, columns.values())), len(columns))
        return rows_of_columns(encoder, columns, typed=True)

    def only_row(self, body: bytes) -> Any:
        """The typed row of a plain one-row request, or else None."""
        parsed = self._try_typed_parse(body)
        if parsed is None or parsed.columns is not None or len(parsed.rows or ()) != 1:
            return None
        self._check_limits(body, 1, 1)
        return parsed.rows[0]

    def _try_typed_parse(self, body: bytes) -> Any:
        try:
            return self._decode_body(body) if len(body) <= _TYPED_BYTES else None
        except _TYPED_PARSE_ERRORS:
            return None

    def _check_limits(self, body: bytes, rows: int, siblings: int) -> None:
        """Check depth and row count, skipping the full scan if few brackets open besides the `siblings` expected."""
        # A kernel lets go of the interpreter's lock, which for a short body costs more than the count.
        openings = body.count(b"{") + body.count(b"[") if len(body) < _SHORT_BYTES else count_openings(body)
        if rows > self._max_rows or openings - siblings >= MAX_DEPTH:
            check_json_limits(body, self._max_rows)

    def _read_untyped(self, body: bytes) -> ParsedRows:
        """Parse a body that the typed parser rejected, leaving its values for the encoder to convert or refuse."""
        encoder, document = self._encoder, parse_json(body, self._max_rows, long_lists=1)
        match document:
            case {"rows": list(rows)} if document.get("columns") is None:
                return ParsedRows(len(rows), lambda part: encoder.encode_rows(rows[part]))
            case {"rows": LongList() as long} if document.get("columns") is None:
                widest = min(long.widest, len(encoder.inputs) * LONGEST_VALUE)
                return ParsedRows(len(long), partial(self._encode_long_list, long), widest)
            case {"columns": dict(columns)} if document.get("rows") is None:
                wanted = encoder.flat_columns(columns)
                if all(isinstance(values, list | LongList) for values in wanted.values()):
                    return rows_of_columns(encoder, wanted)
        raise InputError(_SHAPE)

    def _encode_long_list(self, rows: LongList, part: slice) -> Batch:
        """Parse and encode one slice of a long list of rows, by the typed parser if it can."""
        try:
            typed = self._decode_rows(rows.slice_as_json(part))
        except _TYPED_PARSE_ERRORS:
            indices = range(len(rows))[part]
            try:
                return self._encoder.encode_rows([self._model_fields_of(rows.parse_item(row)) for row in indices])
            except RowError as error:
                raise with_key_hints(error, lambda row: rows.parse_item(indices[row])) from None
        rows.check_length(typed, part)
        return self._encoder.encode_typed(typed)

    def _model_fields_of(self, row: Any) -> Any:
        """Cut a row down to the model's fields. A list or object is emptied: it is a fault whatever it holds."""
        if not isinstance(row, dict):
            return None
        row = self._encoder.flat_row(row)
        fields = ((name, row[name]) for name in self._encoder.attributes if name in row)
        return {name: [] if isinstance(value, list | dict | LongList) else value for name, value in fields}


class JsonWriter(msgspec.Struct):
    """Builds one request's JSON reply, encoding its predictions slice by slice."""

    model: Model
    parts: list[bytes] = msgspec.field(default_factory=list)

    def add(self, predictions: Predictions) -> int:
        self.parts.append(part := encode_json(predictions.records())[1:-1])
        return len(part)

    def finish(self, warnings: list[RowWarning]) -> bytes:
        return encode_json(Reply(self.model.name, self.model.version, warnings, join_encoded(self.parts)))


class OneRowWriter(msgspec.Struct, gc=False):
    """Writes a JSON reply for each row, for a group of one-row requests."""

    model: Model
    records: list[Any]

    def add(self, predictions: Predictions) -> int:
        self.records += predictions.records()
        return 0

    def finish(self, warnings: list[RowWarning]) -> bytes:
        return encode_json(Reply(self.model.name, self.model.version, warnings, [self.records.pop(0)]))


def join_encoded(parts: list[bytes]) -> list[Any]:
    """Join JSON lists that were encoded without their brackets into one list for msgspec, and empty `parts`."""
    items = [msgspec.Raw(part) for part in parts if part]
    parts.clear()
    return items


def _typed_decoders(encoder: Encoder) -> tuple[Any, Any]:
    """Build two JSON decoders that are typed from the model's fields: one for a body, and one for a list of rows."""
    kinds: dict[str, Any] = {
        encoder.attributes[name]: float | None if kind == "number" else _ANY_SCALAR
        for name, kind in encoder.inputs.items()
    }
    required = {encoder.attributes[name] for name in encoder.request.kinds}
    names = {key: name for name, key in encoder.attributes.items()}

    def struct(wrap: Any) -> Any:
        types = {key: wrap(kinds.get(key, _ANY_SCALAR)) for key in names}
        fields = [(key, kind) if key in required else (key, kind | None, None) for key, kind in types.items()]
        return msgspec.defstruct("Fields", fields, rename=names, kw_only=True, gc=False)

    try:
        rows, columns = list.__class_getitem__(struct(lambda kind: kind)), struct(list.__class_getitem__)
    except ValueError:
        # msgspec takes no field name with a quote or a backslash; such a model always takes the untyped path.
        return _force_untyped_parse, _force_untyped_parse
    body = msgspec.defstruct("Body", [("rows", rows | None, None), ("columns", columns | None, None)], gc=False)
    return msgspec.json.Decoder(body).decode, msgspec.json.Decoder(rows).decode


def _force_untyped_parse(_: bytes) -> None:
    raise ValueError
