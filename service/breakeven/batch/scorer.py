"""Scores frame after frame, and counts their warnings by field."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from breakeven.features.notes import FieldWarning, WarningCounts, field_warnings
from breakeven.history.tables import Computed
from breakeven.model.model import Evidence, Model
from breakeven.model.reasons import ReasonRequest
from breakeven.options.reading import ReadOptions
from breakeven.policies.typical import subsample
from breakeven.tables.precedent import Precedent
from breakeven.tables.streaming import Scored, score_file


def for_workers(model: Model) -> Model:
    """A small copy of the model to send to workers, without the fingerprints and most of the stored scores."""
    few = subsample(model.applicants)
    return replace(model, evidence=Evidence(few, few), declined=None, fingerprints=None)


class FrameScorer:
    """A callable that turns rows into the columns that `score` adds. `noted` counts all its warnings so far.

    `fetched` has the windows and lists' answers of all the rows that it will be given, in their order.
    """

    def __init__(self, model: Model, reasons: ReasonRequest | None = None, fetched: Computed | None = None) -> None:
        self._model, self._reasons, self._fetched, self._done = model, reasons, fetched, 0
        self.noted: WarningCounts = Counter()

    def __call__(self, rows: Any) -> pl.DataFrame:
        fetched = self._fetched and self._fetched.take(slice(self._done, self._done + len(rows)))
        self._done += len(rows)
        frame, noted = self._model.tabulate(*self._model.encode_table(rows, fetched), self._reasons)
        self.noted.update(noted)
        return frame

    def score_file(self, source: Any, output: str | Path, reading: ReadOptions) -> Scored:
        """Score a file into `output`. Dates use training's day and month order, unless `reading` sets one."""
        model = self._model
        reading = replace(reading, date_order=reading.date_order or model.schema.date_order)
        fields, missing = model.request.kinds, model.schema.missing_codes
        return score_file(
            source, output, fields, self, reading, missing, Precedent.of_model(model), model.request.omissible
        )

    def warnings(self) -> list[FieldWarning]:
        return field_warnings(self.noted, self._model.schema.names)
