"""Predictions as the flat columns of a table."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from breakeven.model.predictions import ByClass, Field, OneOf, Predictions, Ranked, Text
from breakeven.model.reasons import Reasons


def as_frame(predictions: Predictions, fields: Iterable[Field] | None = None) -> pl.DataFrame:
    """By default, of the fields that `score` adds."""
    fields = fields or (field for field in predictions.fields if field.tabular)
    return pl.DataFrame([series for field in fields for series in _columns(field, field.column(predictions))])


def _columns(field: Field, column: Any) -> Iterable[pl.Series]:
    match field:
        case OneOf():
            return [pl.Series(field.name, list(field.options)).gather(column)]
        case ByClass():
            return (pl.Series(field.prefix + label, column[:, at]) for at, label in enumerate(field.classes))
        case Ranked():
            return _reason_columns(column)
        case Text():
            return [_as_text(field.name, column)]
    return [pl.Series(field.name, column)]


def _reason_columns(reasons: Reasons) -> Iterator[pl.Series]:
    for rank in range(reasons.width):
        for field, values in reasons.fields.items():
            name, own = f"reason_{rank + 1}_{field}", values[rank :: reasons.width]
            yield pl.Series(name, own, pl.Float64) if field == "contribution" else _as_text(name, own)


def _as_text(name: str, values: Iterable[Any]) -> pl.Series:
    """For a column that may mix numbers and words."""
    texts = [
        v if v is None or type(v) is str else repr(v).removesuffix(".0") if type(v) is float else str(v) for v in values
    ]
    return pl.Series(name, texts, pl.String)
