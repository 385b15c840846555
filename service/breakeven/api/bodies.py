"""The body of a prediction request, as a Batch."""

import json
from typing import Any

import msgspec
import numpy as np

from breakeven.compiled import kernel
from breakeven.errors import InputError, TooLargeError
from breakeven.features.encoder import Batch, Encoder

ARROW = b"application/vnd.apache.arrow.stream"
MAX_DEPTH = 32

# Larger bodies are measured before they are parsed, so that one with too many rows costs little.
_MEASURED_FIRST = 8 * 2**20
_SHAPE = 'the body must be {"rows": [{FIELD: VALUE, ...}, ...]} or {"columns": {FIELD: [VALUE, ...], ...}}'
_ANY_SCALAR = str | int | float | bool | None


class BodyReader:
    """A parser typed from the schema takes the usual request. Whatever it declines goes to the encoder's
    validator, which alone converts odd values and reports faults."""

    def __init__(self, encoder: Encoder, max_rows: int) -> None:
        self._encoder, self._max_rows = encoder, max_rows
        self._typed = _typed_decoder(encoder)

    def read(self, body: bytes, content_type: bytes | None = None) -> Batch:
        """Anything that does not say it is Arrow is JSON, since `curl -d` calls its body a form."""
        if content_type == ARROW:
            return self._read_arrow(body)
        if len(body) > _MEASURED_FIRST:
            self.measure(body)
        if self._typed is None:
            return self._read_untyped(body)
        try:
            parsed = self._typed.decode(body)
            if parsed.rows is not None and parsed.columns is None:
                self._measure_unless_flat(body, len(parsed.rows), len(parsed.rows))
                return self._encoder.encode_typed(parsed.rows)
        except InputError:
            raise
        except (msgspec.DecodeError, ValueError, RecursionError):
            return self._read_untyped(body)
        if parsed.columns is None or parsed.rows is not None:
            raise InputError(_SHAPE)
        named = ((name, getattr(parsed.columns, key)) for name, key in self._encoder.attributes.items())
        columns = {name: values for name, values in named if values is not None}
        self._measure_unless_flat(body, max(map(len, columns.values())), len(columns))
        return self._encoder.encode_columns(columns, typed=True)

    def measure(self, body: bytes) -> None:
        """Refuse JSON that is nested too deeply, or has a list longer than the limit on rows."""
        depth, longest = _depth_and_longest_list(body)
        if depth > MAX_DEPTH:
            raise InputError(f"the body is nested more than {MAX_DEPTH} levels deep")
        self.limit_rows(longest)

    def limit_rows(self, rows: int) -> None:
        if rows > self._max_rows:
            raise TooLargeError(f"a request may hold at most {self._max_rows:,} rows; send several smaller ones")

    def _measure_unless_flat(self, body: bytes, rows: int, siblings: int) -> None:
        if rows > self._max_rows or _openings(body) - siblings >= MAX_DEPTH:
            self.measure(body)

    def _read_arrow(self, body: bytes) -> Batch:
        from breakeven.api.arrow import encode_arrow, read_arrow

        table = read_arrow(body)
        self.limit_rows(table.num_rows)
        return encode_arrow(self._encoder, table)

    def _read_untyped(self, body: bytes) -> Batch:
        self.measure(body)
        document = parse_json(body)
        match document:
            case {"rows": list(rows)} if document.get("columns") is None:
                return self._encoder.encode_rows(rows)
            case {"columns": dict(columns)} if document.get("rows") is None:
                wanted = {name: columns[name] for name in self._encoder.attributes if name in columns}
                if all(isinstance(values, list) for values in wanted.values()):
                    return self._encoder.encode_columns(wanted)
        raise InputError(_SHAPE)


def parse_json(body: bytes) -> Any:
    """This parser lets NaN and Infinity through, so that the validator can name their row and field."""
    try:
        return json.loads(body.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise InputError(f"the body is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"the body is not UTF-8: see byte {error.start}") from None
    except (ValueError, RecursionError):
        raise InputError("the body holds a number too long, or is nested too deeply, to be read") from None


def _typed_decoder(encoder: Encoder) -> "msgspec.json.Decoder[Any] | None":
    kinds: dict[str, Any] = {
        encoder.attributes[name]: float | None if kind == "number" else _ANY_SCALAR
        for name, kind in encoder.fields.items()
    }
    optional = [key for key in encoder.attributes.values() if key not in kinds]
    names = {key: name for name, key in encoder.attributes.items()}

    def struct(wrap: Any) -> Any:
        fields = [(key, wrap(kind)) for key, kind in kinds.items()]
        extras = [(key, wrap(_ANY_SCALAR) | None, None) for key in optional]
        return msgspec.defstruct("Fields", [*fields, *extras], rename=names, gc=False)

    try:
        row, columns = struct(lambda kind: kind), struct(list.__class_getitem__)
    except ValueError:
        # msgspec takes no field name with a quote or a backslash; such a model always takes the other way.
        return None
    fields = [("rows", list.__class_getitem__(row) | None, None), ("columns", columns | None, None)]
    return msgspec.json.Decoder(msgspec.defstruct("Body", fields, gc=False))


@kernel
def _openings(body: bytes) -> int:
    """How many bytes are `[` or `{`, which differ in one bit."""
    count = 0
    data = np.frombuffer(body, np.uint8)
    for at in range(len(data)):
        count += np.uint8(data[at] | 0x20) == 0x7B
    return count


@kernel
def _depth_and_longest_list(body: bytes) -> tuple[int, int]:
    # For each open level, the items of a list so far, or 0 for an object.
    items = np.zeros(MAX_DEPTH + 2, np.int64)
    depth = deepest = longest = 0
    in_string = escaped = False
    for byte in np.frombuffer(body, np.uint8):
        if in_string:
            in_string, escaped = escaped or byte != 0x22, not escaped and byte == 0x5C
        elif byte == 0x22:
            in_string = True
        elif byte == 0x2C:
            items[depth] += items[depth] > 0
            longest = max(longest, items[depth])
        elif byte | 0x20 == 0x7B:
            depth += 1
            deepest = max(deepest, depth)
            if depth > MAX_DEPTH:
                break
            items[depth] = byte == 0x5B
        elif byte | 0x20 == 0x7D:
            depth = max(depth - 1, 0)
    return deepest, longest
