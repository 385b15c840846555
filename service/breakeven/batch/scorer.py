"""Scores frame after frame, and counts their warnings by field."""

from collections import Counter
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import polars as pl

from breakeven.features.encoder import WARNINGS
from breakeven.model.frames import as_frame
from breakeven.model.model import Model


class FieldWarning(TypedDict):
    code: str
    field: str
    rows: int
    message: str


def for_workers(model: Model) -> Model:
    """Without the stored scores, which grow with the training data and play no part in a decision."""
    return replace(model, evidence=None)  # type: ignore[arg-type]


class FrameScorer:
    """`noted` counts rows by the feature's place and the note."""

    def __init__(self, model: Model, reasons: int = 0) -> None:
        self._model, self._reasons = model, reasons
        self.noted: Counter[tuple[int, int]] = Counter()

    def __call__(self, rows: Any) -> pl.DataFrame:
        batch = self._model.encode(rows)
        for note in WARNINGS if batch.noted else ():
            counts = (batch.notes == note).sum(axis=0)
            self.noted.update({(column, note): int(counts[column]) for column in np.flatnonzero(counts).tolist()})
        return as_frame(self._model.predictions(batch, self._reasons))

    def warnings(self) -> list[FieldWarning]:
        names = self._model.schema.names
        return [
            {"code": WARNINGS[note][0], "field": names[column], "rows": rows, "message": WARNINGS[note][1]}
            for (column, note), rows in sorted(self.noted.items())
        ]
