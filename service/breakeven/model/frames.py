"""Predictions as the flat columns of a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from breakeven.errors import RowError
from breakeven.features.batch import Batch
from breakeven.features.notes import WarningCounts, count_notes
from breakeven.model.predictions import ByClass, Field, OneOf, Predictions, Ranked, Text
from breakeven.model.reasons import Reasons
from breakeven.model.refusals import Refusal, refused_rows

_UNDECIDED = "this field is missing, so the row is left undecided; the column error says why"


def results_frame(
    batch: Batch, refusals: Sequence[Refusal], predict: Callable[[Batch], Predictions]
) -> tuple[pl.DataFrame, WarningCounts]:
    """Score a batch into a frame that ends in `error`, and count its warnings. A refused row has only `error`."""
    decided = np.flatnonzero(~refused_rows(refusals, batch))
    try:
        predictions = predict(batch.take(decided) if refusals else batch)
    except RowError as error:
        raise RowError([replace(fault, row=int(decided[fault.row])) for fault in error.details], error.total) from None
    frame, noted = as_frame(predictions), count_notes(predictions.batch.notes, predictions.encoder.schema.names)
    errors = pl.Series("error", dtype=pl.String).clear(len(batch))
    if refusals:
        sources = pl.Series(dtype=pl.Int64).clear(len(batch)).scatter(decided, np.arange(len(decided)))
        frame = frame.select(pl.all().gather(sources))
    # Backwards, so that a row's error names the first field that it lacks.
    for field, message, rows in reversed(refusals):
        errors.scatter(np.flatnonzero(rows), f"{field} {message}")
        noted[field, "undecided", _UNDECIDED if message.startswith("is missing") else message] = int(rows.sum())
    return frame.hstack([errors]), noted


def as_frame(predictions: Predictions, fields: Iterable[Field] | None = None) -> pl.DataFrame:
    """The predictions as a Polars frame. The default fields are those that `score` adds."""
    fields = fields or (field for field in predictions.fields if field.tabular)
    return pl.DataFrame([series for field in fields for series in _field_columns(field, field.column(predictions))])


def _field_columns(field: Field, column: Any) -> Iterable[pl.Series]:
    """Convert one field of the predictions to frame columns: one, or one for each class or reason."""
    match field:
        case OneOf():
            return [pl.Series(field.name, list(field.options)).gather(column)]
        case ByClass():
            return (pl.Series(field.prefix + label, column[:, i]) for i, label in enumerate(field.classes))
        case Ranked():
            return _reason_columns(column)
        case Text():
            return [_as_text(field.name, column)]
    return [pl.Series(field.name, column)]


def _reason_columns(reasons: Reasons) -> Iterator[pl.Series]:
    """Yield a column for each rank and part of the reasons, such as `reason_1_feature`."""
    for rank in range(reasons.width):
        for field, values in reasons.fields.items():
            name, cells = f"reason_{rank + 1}_{field}", values[rank :: reasons.width]
            yield pl.Series(name, cells, pl.Float64) if field == "contribution" else _as_text(name, cells)


def _as_text(name: str, values: Iterable[Any]) -> pl.Series:
    """A string column from values that may mix numbers and words."""
    texts = [None if v is None else repr(v).removesuffix(".0") if type(v) is float else str(v) for v in values]
    return pl.Series(name, texts, pl.String)
