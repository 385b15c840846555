"""Encoding rows in any of the forms that the Python API takes."""

from collections.abc import Mapping
from typing import Any

from breakeven.errors import InputError
from breakeven.features.batch import Batch
from breakeven.features.encoder import Encoder


def encode_any(encoder: Encoder, rows: Any) -> Batch:
    """Encode a dict, a list of dicts, `{"rows": ...}`, `{"columns": ...}`, or a pandas, Polars or Arrow table."""
    if isinstance(rows, (list, tuple)):
        return encoder.encode_rows(rows)
    if isinstance(rows, (dict, Mapping)):
        if isinstance(rows.get("rows"), list):
            return encoder.encode_rows(rows["rows"])
        if "columns" in rows and isinstance(rows["columns"], Mapping):
            return encoder.encode_columns(encoder.flat_columns(rows["columns"]))
        return encoder.encode_rows([rows])
    if not hasattr(rows, "columns"):
        raise InputError("rows must be a dict, a list of dicts, or a pandas or Polars frame")
    from breakeven.features.frames import encode_frame

    return encode_frame(encoder, rows)
