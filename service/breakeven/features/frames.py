"""Encode Polars and pandas frames a column at a time. In a frame, NaN is a missing value."""

from typing import Any

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.features.encoder import Batch, Encoder, refuse
from breakeven.features.text import fold


def encode_frame(encoder: Encoder, frame: Any) -> Batch:
    """Headers match as they do in files: whatever their letter case and surrounding spaces."""
    columns = _columns(frame, [*encoder.attributes])
    encoder.require(columns)
    values = np.empty((len(encoder.fields), len(frame)))
    refuse([(name, _fill(encoder, values[at], name, columns[name])) for at, name in enumerate(encoder.fields)])
    return encoder.assemble(
        values, lambda name: _without_nan(columns[name]).to_list() if name in columns else [None] * len(frame)
    )


def _columns(frame: Any, wanted: list[str]) -> dict[str, pl.Series]:
    headers: dict[str, list[Any]] = {}
    for header in frame.columns:
        headers.setdefault(fold(str(header)), []).append(header)
    columns = {}
    for name in wanted:
        alike = headers.get(fold(name), [])
        matches = [header for header in alike if header == name] or alike
        if len(matches) > 1:
            raise InputError(f"the frame has {len(matches)} columns named {name}; keep one")
        if matches:
            columns[name] = _series(frame[matches[0]])
    return columns


def _series(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    if column.dtype == object:
        # A pandas column of mixed types goes through the validator value by value.
        return pl.Series(column.where(column.notna(), None).to_list(), dtype=pl.Object)
    return pl.Series(pl.from_pandas(column))


def _without_nan(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() else column


def _fill(encoder: Encoder, target: Floats, name: str, column: pl.Series) -> list[tuple[int, str]]:
    if name not in encoder.codes and column.dtype.is_numeric():
        target[:] = column.cast(pl.Float64).to_numpy()
        if not np.isinf(target).any():
            return []
    elif column.dtype != pl.Object and not column.dtype.is_nested():
        column = _without_nan(column)
        if column.dtype in (pl.Categorical, pl.Enum) or column.dtype.is_decimal():
            column = column.cast(pl.String)
        distinct = column.drop_nulls().unique()
        meanings = np.empty(len(distinct))
        if not encoder.fill(meanings, name, distinct.to_list()):
            target[:] = (
                column.replace_strict(distinct, pl.Series(meanings), return_dtype=pl.Float64).to_numpy()
                if len(distinct)
                else np.nan
            )
            return []
    return encoder.fill(target, name, _without_nan(column).to_list())
