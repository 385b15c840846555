"""The Open Inference Protocol's tensors, in JSON or in its binary extension, to and from a model's columns."""

import math
import struct
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from breakeven.api.bodies import parse_json
from breakeven.api.responses import encode_json
from breakeven.api.shelf import Served
from breakeven.errors import InputError
from breakeven.features.encoder import Batch
from breakeven.model.model import Model

_DATATYPES = {"BOOL": "?", "BYTES": None} | {
    f"{name}{bits}": f"<{code}{bits // 8}"
    for name, code, sizes in (("INT", "i", (8, 16, 32, 64)), ("UINT", "u", (8, 16, 32, 64)), ("FP", "f", (16, 32, 64)))
    for bits in sizes
}
_LENGTH = struct.Struct("<I")


class _Parameters(msgspec.Struct):
    binary_data_size: int | None = None


class _Input(msgspec.Struct):
    name: str
    shape: list[int]
    datatype: str
    parameters: _Parameters | None = None
    data: Any = None


class _Output(msgspec.Struct):
    name: str


class InferenceRequest(msgspec.Struct):
    inputs: list[_Input]
    id: str | None = None
    outputs: list[_Output] | None = None
    parameters: dict[str, Any] | None = None


def read_request(served: Served, body: bytes, json_length: str | None) -> tuple[InferenceRequest, Batch]:
    """`json_length` is the header that says where the JSON ends and the binary tensors start."""
    request, binary = _parse(served, body, json_length)
    encoder = served.model.encoder
    columns: dict[str, list[Any]] = {}
    for tensor in request.inputs:
        content = None
        if tensor.parameters is not None and (size := tensor.parameters.binary_data_size) is not None:
            if not 0 <= size <= len(binary):
                raise InputError("the inputs' binary_data_size values do not add up to the bytes after the JSON")
            content, binary = binary[:size], binary[size:]
        if tensor.name in columns:
            raise InputError(f"input {tensor.name} is given twice")
        if tensor.name in encoder.attributes:
            columns[tensor.name] = _values(served, tensor, content)
    if binary:
        raise InputError("the inputs' binary_data_size values do not add up to the bytes after the JSON")
    numbers = (values for name, values in columns.items() if encoder.fields.get(name) == "number")
    return request, encoder.encode_columns(columns, typed=all(map(_are_finite_floats, numbers)))


def input_metadata(model: Model) -> list[dict[str, Any]]:
    datatypes = {name: "FP64" if kind == "number" else "BYTES" for name, kind in model.encoder.fields.items()}
    if model.schema.identifier:
        datatypes.setdefault(model.schema.identifier, "BYTES")
    return [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in datatypes.items()]


def output_metadata(model: Model, *, logged: bool, reasons: bool = False) -> dict[str, dict[str, Any]]:
    """By name, the fields of `/predict`'s predictions."""
    datatypes = {"id": "BYTES"} if model.schema.identifier else {}
    datatypes["probability" if len(model.classes) == 2 else "probabilities"] = "FP64"
    if model.policy.costs.two_way:
        datatypes["threshold"] = "FP64"
    datatypes |= {model.choice_field: _datatype(model.choices[0]), "expected_cost": "FP64"}
    if reasons:
        if len(model.classes) > 2:
            datatypes["reasons_for"] = _datatype(model.classes[0])
        datatypes |= {"base": "FP64", "reasons": "BYTES"}
    if logged:
        datatypes["decision_id"] = "BYTES"
    return {
        name: {"name": name, "datatype": kind, "shape": [-1, len(model.classes)] if name == "probabilities" else [-1]}
        for name, kind in datatypes.items()
    }


def output_tensor(metadata: Mapping[str, Any], values: list[Any]) -> dict[str, Any]:
    shape = [len(values), *metadata["shape"][1:]]
    match metadata["name"]:
        case "probabilities":
            values = [share for row in values for share in row.values()]
        case "reasons":
            values = [encode_json(row).decode() for row in values]
        case "id":
            values = ["" if value is None else str(value) for value in values]
    return {**metadata, "shape": shape, "data": values}


def _parse(served: Served, body: bytes, json_length: str | None) -> tuple[InferenceRequest, memoryview]:
    end = len(body)
    if json_length is not None:
        if not (json_length.isdecimal() and len(json_length) < 12 and int(json_length) <= end):
            raise InputError("Inference-Header-Content-Length must be the length of the JSON that starts the body")
        end = int(json_length)
    served.reader.measure(text := body[:end])
    try:
        request = msgspec.convert(parse_json(text), InferenceRequest)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = error if isinstance(error, msgspec.ValidationError) else "a name in it is not valid Unicode"
        raise InputError(f"the body is not an inference request: {fault}") from None
    if not (request.id or "").isprintable():
        raise InputError("the request's id must be printable text")
    return request, memoryview(body)[end:]


def _values(served: Served, tensor: _Input, content: memoryview | None) -> list[Any]:
    """As `/predict` takes them: a tensor has no null, so NaN stands for one."""
    if tensor.datatype not in _DATATYPES:
        raise InputError(f"the datatype of input {tensor.name} must be one of {', '.join(_DATATYPES)}")
    if not tensor.shape or tensor.shape[1:] not in ([], [1]):
        raise InputError(f"the shape of input {tensor.name} must be [ROWS] or [ROWS, 1]")
    served.reader.limit_rows(rows := tensor.shape[0])
    if content is not None:
        values = _unpacked(tensor, content, rows)
    elif isinstance(values := tensor.data, list) and len(tensor.shape) == 2:
        values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
    if not isinstance(values, list) or len(values) != rows:
        raise InputError(f"the data of input {tensor.name} must be as many values as its shape says")
    return [None if value != value else value for value in values]


def _unpacked(tensor: _Input, content: memoryview, rows: int) -> Any:
    """None where the bytes are not `rows` values."""
    if dtype := _DATATYPES[tensor.datatype]:
        return np.frombuffer(content, dtype).tolist() if len(content) == rows * np.dtype(dtype).itemsize else None
    values, end, data = [], 0, bytes(content)
    try:
        for _ in range(rows):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(data, end)[0]
            values.append(data[start:end].decode())
    except struct.error:
        return None
    except UnicodeDecodeError:
        raise InputError(f"row {len(values)} of input {tensor.name} is not UTF-8 text") from None
    return values if end == len(data) else None


def _are_finite_floats(values: list[Any]) -> bool:
    """Anything else goes through the validator value by value."""
    kinds = set(map(type, values))
    try:
        return kinds <= {float, int, type(None)} and math.isfinite(math.fsum(filter(None, values)))
    except (OverflowError, ValueError):
        return False


def _datatype(label: object) -> str:
    return "BOOL" if isinstance(label, bool) else "INT64" if isinstance(label, int) else "BYTES"
