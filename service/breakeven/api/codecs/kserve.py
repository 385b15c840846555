"""Convert between a model's columns and the Open Inference Protocol's tensors, in JSON or in its binary extension."""

import struct
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from breakeven.api.codecs.contract import ParsedRows, rows_of_columns
from breakeven.api.codecs.json import join_encoded
from breakeven.api.codecs.json_text import LongList, check_row_count, parse_json
from breakeven.api.responses import encode_json
from breakeven.errors import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.notes import RowWarning
from breakeven.model.model import Model
from breakeven.model.predictions import ByClass, Field, OneOf, Predictions, Ranked, Text

_DATATYPES = {"BOOL": "?", "BYTES": None} | {
    f"{name}{bits}": f"<{code}{bits // 8}"
    for name, code, sizes in (("INT", "i", (8, 16, 32, 64)), ("UINT", "u", (8, 16, 32, 64)), ("FP", "f", (16, 32, 64)))
    for bits in sizes
}
_LENGTH = struct.Struct("<I")
_SIZE_MISMATCH = "the inputs' binary_data_size values do not add up to the bytes after the JSON"


class InputParameters(msgspec.Struct):
    """A tensor's parameters: its length in bytes, if its data follows the JSON in binary."""

    binary_data_size: int | None = None


class InputTensor(msgspec.Struct):
    name: str
    shape: Any
    datatype: str
    parameters: InputParameters | None = None
    data: Any = None


class WantedOutput(msgspec.Struct):
    name: str


class InferenceRequest(msgspec.Struct):
    inputs: list[InputTensor]
    id: str | None = None
    outputs: list[WantedOutput] | None = None
    parameters: dict[str, Any] | None = None


class Tensor(TypedDict):
    name: str
    datatype: str
    shape: list[int]
    data: NotRequired[list[str | float | bool | None]]


class InferenceReply(msgspec.Struct, kw_only=True, omit_defaults=True):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str]
    outputs: list[Tensor]


class InferenceReader:
    """Parses an inference request into rows. `json_length` is the header that says where binary tensors start."""

    def __init__(self, encoder: Encoder, json_length: bytes | None, max_rows: int) -> None:
        self._encoder, self._json_length, self._max_rows = encoder, json_length, max_rows

    def read(self, body: bytes) -> ParsedRows:
        return self.parse(body)[1]

    def parse(self, body: bytes) -> tuple[InferenceRequest, ParsedRows]:
        """Parse a body into the request's envelope and the rows that its tensors hold."""
        request, binary = self._parse_json_part(body)
        encoder, columns = self._encoder, {}
        for tensor in request.inputs:
            content = None
            if tensor.parameters is not None and (size := tensor.parameters.binary_data_size) is not None:
                if not 0 <= size <= len(binary):
                    raise InputError(_SIZE_MISMATCH)
                content, binary = binary[:size], binary[size:]
            if tensor.name in columns:
                raise InputError(f"input {tensor.name} is given twice")
            if tensor.name in encoder.attributes:
                columns[tensor.name] = _TensorColumn(tensor, content, self._max_rows)
        if binary:
            raise InputError(_SIZE_MISMATCH)
        encoder.require({tensor.name for tensor in request.inputs})
        return request, rows_of_columns(encoder, columns)

    def _parse_json_part(self, body: bytes) -> tuple[InferenceRequest, memoryview]:
        """Split a body into its parsed JSON request and the binary tensor data that follows."""
        end = len(body)
        if (length := self._json_length) is not None:
            if not (length.isdigit() and len(length) < 12 and int(length) <= end):
                raise InputError("Inference-Header-Content-Length must be the length of the JSON that starts the body")
            end = int(length)
        try:
            request = msgspec.convert(parse_json(body[:end], self._max_rows, long_lists=2), InferenceRequest)
        except (msgspec.ValidationError, UnicodeError) as error:
            fault = error if isinstance(error, msgspec.ValidationError) else "a name in it is not valid Unicode"
            raise InputError(f"the body is not an inference request: {fault}") from None
        if not (request.id or "").isprintable():
            raise InputError("the request's id must be printable text")
        return request, memoryview(body)[end:]


class InferenceCodec:
    """Reads one request and writes its reply."""

    def __init__(self, model: Model, fields: Sequence[Field], json_length: bytes | None, max_rows: int):
        self._model, self._inputs = model, InferenceReader(model.request_encoder, json_length, max_rows)
        self._outputs = {field.name: field for field in fields}
        self._id: str | None = None
        self._parts: dict[str, list[bytes]] = {}
        self._rows = 0

    def read(self, body: bytes) -> ParsedRows:
        request, rows = self._inputs.parse(body)
        if "reasons" in (request.parameters or {}):
            raise InputError("ask for reasons in the query, as ?reasons=3")
        if any(output.name not in self._outputs for output in request.outputs or ()):
            raise InputError(f"an output that was asked for is not among: {', '.join(self._outputs)}")
        self._id = request.id
        self._parts = {name: [] for name in [output.name for output in request.outputs or ()] or self._outputs}
        return rows

    def add(self, predictions: Predictions) -> int:
        self._rows += len(predictions.batch)
        for name, parts in self._parts.items():
            parts.append(encode_json(_tensor_data(self._outputs[name], predictions))[1:-1])
        return sum(len(parts[-1]) for parts in self._parts.values())

    def finish(self, warnings: list[RowWarning]) -> bytes:
        model = self._model
        # The protocol allows a parameter to be only text, a number or a boolean.
        parameters = {"warnings": encode_json(warnings).decode()}
        if len(model.classes) > 2:
            parameters["classes"] = encode_json(model.classes).decode()
        tensors = [
            output_metadata(self._outputs[name], self._rows) | {"data": join_encoded(parts)}
            for name, parts in self._parts.items()
        ]
        reply = InferenceReply(
            model_name=model.name, model_version=str(model.version), id=self._id, parameters=parameters, outputs=tensors
        )
        return encode_json(reply)


class _TensorColumn:
    """An input's values as `/predict` takes them: a tensor has no null, so NaN stands for one."""

    def __init__(self, tensor: InputTensor, content: memoryview | None, max_rows: int) -> None:
        self._tensor, self._content, self._read = tensor, content, 0
        if tensor.datatype not in _DATATYPES:
            raise InputError(f"the datatype of input {tensor.name} must be one of {', '.join(_DATATYPES)}")
        shape = tensor.shape[:3] if isinstance(tensor.shape, list | LongList) else []
        if not shape or type(shape[0]) is not int or shape[0] < 0 or shape[1:] not in ([], [1]):
            raise InputError(f"the shape of input {tensor.name} must be [ROWS] or [ROWS, 1]")
        check_row_count(shape[0], max_rows)
        self._rows: int = shape[0]
        self._nested, self._dtype = len(shape) == 2, _DATATYPES[tensor.datatype]
        if content is None:
            self._require_shape(isinstance(tensor.data, list | LongList) and len(tensor.data) == self._rows)
        elif self._dtype:
            self._require_shape(len(content) == self._rows * np.dtype(self._dtype).itemsize)

    @property
    def widest(self) -> int:
        """Estimate the bytes of the column's longest text, which bound the size of a slice."""
        if self._content is None:
            return getattr(self._tensor.data, "widest", 0)
        # Nothing short of reading them tells the texts' lengths, so this allows for some far above the mean.
        return 0 if self._dtype else 16 * len(self._content) // (self._rows or 1)

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, part: slice) -> list[Any]:
        if self._content is None:
            values = self._tensor.data[part]
            if self._nested:
                values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
        elif self._dtype:
            values = np.frombuffer(self._content, self._dtype)[part].tolist()
        else:
            return self._next_texts(self._content, range(self._rows)[part])
        return [None if value != value else value for value in values]

    def _next_texts(self, content: memoryview, rows: range) -> list[str]:
        """Read the next strings of a binary tensor. Each follows its length, so they can be read only in order."""
        values, end = [], self._read
        try:
            for _ in rows:
                start = end + _LENGTH.size
                end = start + _LENGTH.unpack_from(content, end)[0]
                values.append(str(content[start:end], "utf-8"))
        except struct.error:
            self._require_shape(False)
        except UnicodeDecodeError:
            raise InputError(f"row {rows[len(values)]} of input {self._tensor.name} is not UTF-8 text") from None
        self._read = end
        self._require_shape(end == len(content) if rows.stop == self._rows else end < len(content))
        return values

    def _require_shape(self, matches: bool) -> None:
        if not matches:
            raise InputError(f"the data of input {self._tensor.name} must be as many values as its shape says")


def input_metadata(model: Model) -> list[Tensor]:
    datatypes = {name: "FP64" if kind == "number" else "BYTES" for name, kind in model.request.kinds.items()}
    if model.schema.identifier:
        datatypes.setdefault(model.schema.identifier, "BYTES")
    return [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in datatypes.items()]


def example_request(model: Model) -> dict[str, list[Tensor]]:
    row = model.example()
    inputs = [tensor for tensor in input_metadata(model) if tensor["name"] in row]
    return {"inputs": [tensor | {"shape": [1], "data": [row[tensor["name"]]]} for tensor in inputs]}


def output_metadata(field: Field, rows: int = -1) -> Tensor:
    number = int if field.type is int else float
    kind = type(field.options[0]) if isinstance(field, OneOf) else str if isinstance(field, Text | Ranked) else number
    shape = [rows, len(field.classes)] if isinstance(field, ByClass) else [rows]
    datatype = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}[kind]
    return {"name": field.name, "datatype": datatype, "shape": shape}


def _tensor_data(field: Field, predictions: Predictions) -> Any:
    """A field's values as a flat list, since a tensor holds neither objects nor nulls."""
    column = field.column(predictions)
    match field:
        case ByClass():
            return column.ravel().tolist()
        case Ranked():
            return [encode_json(row).decode() for row in field.as_list(column)]
        case Text():
            return ["" if value is None else str(value) for value in column]
    return field.as_list(column)
