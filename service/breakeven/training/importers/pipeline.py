"""A fitted scikit-learn Pipeline, as a model whose inputs are its raw columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import sklearn
from sklearn.pipeline import Pipeline

from breakeven.compiled import Floats
from breakeven.features.schema import OTHER, Feature, Schema
from breakeven.tables.source import listing
from breakeven.training.export import Column, float32_cut
from breakeven.training.importers.contract import Categories, Exported, Foreign
from breakeven.training.importers.curves import InputCurve
from breakeven.training.importers.folding import MOST_CELLS, fold_trees
from breakeven.training.importers.preparation import Preparation, blank, quietly
from breakeven.training.importers.scikit import ImportedLogistic
from breakeven.training.importers.steps import flat_steps, refusal


class Pipelined(Foreign):
    """The steps say where each of the model's inputs comes from, and how numbers are scaled.

    What a level, an unseen level or a gap becomes is found by sending it through the steps themselves.
    """

    library, version = "scikit-learn", sklearn.__version__

    def __init__(self, pipeline: Pipeline, model: Foreign) -> None:
        """`model` is its last step, and not its only one."""
        self._pipeline, self._model, self._steps = pipeline, model, Preparation(list(flat_steps(pipeline))[:-1])
        self.kind, self.classes, self.tolerance = f"Pipeline with {model.kind}", model.classes, model.tolerance
        self.remarks, self.libraries = model.remarks, {model.library.lower(): model.version}
        features, model.sparse = self._steps.features, self._steps.flows[0].sparse
        self.width, self.names = len(features), [column.name for column in features] if self._steps.named else None
        # XGBoost alone takes what a sparse matrix leaves out as missing, and so every 0.
        self._absent = np.nan if model.sparse and model.library == "XGBoost" else 0.0
        # None of scikit-learn's models takes a missing value in a sparse matrix.
        self._takes_gaps = model.takes_missing and not (model.sparse and model.library == self.library)

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        self._find_levels(held_out)
        counts = np.array([len(column.levels) for column in self._steps.features])
        if counts.max() * len(self._steps.flows) > MOST_CELLS:
            raise refusal(
                f"{held_out[int(counts.argmax())].name} has {counts.max():,} levels and the model "
                f"{len(self._steps.flows):,} inputs, whose product may be at most {MOST_CELLS:,}",
                "Refit it with min_frequency, or with a TargetEncoder",
            )
        each_level = np.minimum(np.arange(max(counts.max(), 1))[:, None], (counts - 1).clip(0)).astype(np.float64)
        try:
            self._table = self._as_read(self._steps.inputs(each_level, absent=self._absent))
        except Exception as error:
            raise self._failure(error) from error
        self._gaps = self._answers(np.full(self.width, np.nan), range(self.width))
        # XGBoost raises an error for a level that it has not seen in a pandas category.
        strict = [column.pandas_category and self._model.library == "XGBoost" for column in self._steps.features]
        encoded = [at for at, column in enumerate(self._steps.features) if column.categories and not strict[at]]
        answers = self._answers(counts.astype(np.float64), encoded)
        self._unanswered = {at for at, column in enumerate(self._steps.features) if column.categories} - answers.keys()
        self._unseen = {
            at: inputs
            for at, inputs in answers.items()
            if at not in self._gaps or not np.array_equal(inputs, self._gaps[at], equal_nan=True)
        }
        levels = {at: column.levels + [OTHER] * (at in self._unseen) for at, column in enumerate(self._steps.features)}
        return {
            at: Categories(names, range(len(names)), other=at in self._unseen, unanswered=at in self._unanswered)
            for at, names in levels.items()
            if names
        }

    def imputes(self, at: int) -> bool:
        return self._steps.features[at].imputed

    def imputed(self, at: int) -> tuple[float, ...]:
        return () if pd.isna(code := blank(self._steps.features[at])) else (float(code),)

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
        by_place: dict[int, Column] = {}
        for at, feature in enumerate(schema.features):
            places = np.flatnonzero(self._steps.sources == at)
            by_place |= dict(zip(places.tolist(), self._columns(at, feature, places), strict=True))
        inputs = [by_place[place] for place in range(len(by_place))]
        for kind, fate in (("number", self._model.missing_as), ("category", "counts as the commonest level")):
            if names := [f.name for at, f in enumerate(schema.features) if f.kind == kind and at not in self._gaps]:
                self.remarks = [*self.remarks, f"the Pipeline takes no missing {listing(names)}; here one {fate}"]
        if isinstance(self._model, ImportedLogistic):
            return self._model.export(schema, inputs, rows)
        return fold_trees(self._model, schema, inputs, rows)

    def answerable(self, rows: Floats) -> Floats:
        """Gaps are filled in and not dropped, or hardly a row would be left to try the other gaps."""
        rows = rows.copy()
        for at, values in enumerate(rows.T):
            if not self._steps.features[at].levels:
                values[np.isin(values, self.imputed(at))] = np.nan
            if at in self._unanswered:
                values[values == len(self._steps.features[at].levels)] = np.nan
            if at not in self._gaps:
                values[np.isnan(values)] = 0
        return rows

    def probabilities(self, inputs: Floats) -> Any:
        try:
            with quietly():
                return self._pipeline.predict_proba(self._steps.raw(inputs))
        except Exception as error:
            raise self._failure(error) from error

    def _find_levels(self, held_out: Sequence[pl.Series]) -> None:
        """Beside the encoders' own: those of columns that the model itself takes as categories, and of booleans."""
        flows = self._steps.flows
        given = (held_out[at] for at in self._steps.sources)
        inputs = [own if flow.raw else own.clear().cast(pl.Float64) for flow, own in zip(flows, given, strict=True)]
        self._native = self._model.categories(inputs)
        for place, native in self._native.items():
            if (flow := flows[place]).raw:
                flow.source.categories += native.values
                flow.source.pandas_category = not native.coded and self._model.library != self.library
            elif not flow.source.categories:
                raise refusal(f"its model takes a number made of {flow.source.name} as a category", "Encode it first")
        for place, flow in enumerate(flows):
            if flow.source.categories and not flow.encoded and not (flow.raw and place in self._native):
                raise refusal(f"it takes {flow.source.name} as a number and as a category", "Use two columns for that")
        for column, values in zip(self._steps.features, held_out, strict=True):
            column.boolean = values.dtype == pl.Boolean

    def _as_read(self, inputs: Any) -> Floats:
        """Rows of inputs as the numbers that the model's splits test."""
        inputs = inputs.copy()
        for place, native in self._native.items():
            if not native.coded:
                numbers = dict(zip(native.values, native.numbers, strict=True))
                inputs[:, place] = [numbers.get(value, np.nan) for value in inputs[:, place]]
        read: Floats = inputs.astype(np.float64, copy=False)
        if self._model.stand_in is not None:
            read[read.astype(np.float32) == np.float32(self._model.stand_in)] = np.nan
        return read

    def _answers(self, row: Floats, tried: Sequence[int]) -> dict[int, Floats]:
        """By feature, its own inputs for its value in `row`, where the Pipeline has an answer to that."""
        found = self._steps.inputs_where_it_can(row, list(tried), absent=self._absent)
        own = {at: self._as_read(np.array([each], object))[0, self._steps.sources == at] for at, each in found.items()}
        return {at: inputs for at, inputs in own.items() if self._takes_gaps or not np.isnan(inputs).any()}

    def _columns(self, at: int, feature: Feature, places: Any) -> list[Column]:
        if feature.kind == "number":
            gaps = self._gaps.get(at, np.full(len(places), np.nan))
            scalings = (self._steps.flows[place].scalings for place in places)
            return [
                InputCurve(at, None, own, gap, self._missing_between()) for own, gap in zip(scalings, gaps, strict=True)
            ]
        table = self._table[: len(feature.levels) - feature.other, places]
        gap = self._gaps.get(at, table[np.argmax(feature.shares[: len(table)])])
        table = np.vstack((table, self._unseen.get(at, gap), gap) if feature.other else (table, gap))
        return [Column(at, numbers) for numbers in table.T]

    def _missing_between(self) -> tuple[tuple[float, float], ...]:
        """The inputs that XGBoost reads as missing: 0 in a sparse matrix, and any that rounds to its `missing=`."""
        intervals = [(np.nextafter(0, -1), 0.0)] if np.isnan(self._absent) else []
        if self._model.stand_in is not None:
            single = np.float32(self._model.stand_in)
            low, high = float32_cut(np.array([np.nextafter(single, -np.inf), single], np.float64))
            intervals.append((low, high))
        return tuple(intervals)

    def _failure(self, error: Exception) -> Exception:
        """Its steps are the user's, and may fail in any way."""
        return refusal(
            f"it fails on rows of its own columns, with {type(error).__name__}: {str(error).strip()[:300]}",
            f"Check that it predicts with scikit-learn {self.version}",
        )
