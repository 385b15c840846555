"""Import a fitted scikit-learn Pipeline by folding its preprocessing into its final model."""

import warnings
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
from breakeven.training.importers.preparation import Preprocessing, missing_marker
from breakeven.training.importers.scikit import ImportedLogistic
from breakeven.training.importers.steps import flat_steps, refusal


class Pipelined(Foreign):
    """A fitted scikit-learn Pipeline, seen as one model whose inputs are the raw columns.

    The steps tell which column each input of the final model comes from, and how numbers are scaled. What a level,
    an unseen level or a missing value becomes is found by running it through the steps.
    """

    library, version = "scikit-learn", sklearn.__version__

    def __init__(self, pipeline: Pipeline, model: Foreign) -> None:
        """Wrap a Pipeline of two or more steps. `model` is the importer of its last step."""
        self._pipeline, self._model, self._steps = pipeline, model, Preprocessing(list(flat_steps(pipeline))[:-1])
        self.kind, self.classes, self.tolerance = f"Pipeline with {model.kind}", model.classes, model.tolerance
        self.remarks, self.libraries = model.remarks, {model.library.lower(): model.version}
        features, model.sparse = self._steps.features, self._steps.flows[0].sparse
        self.width, self.names = len(features), [column.name for column in features] if self._steps.named else None
        # Only XGBoost reads the entries that a sparse matrix omits, and so every 0, as missing.
        self._absent = np.nan if model.sparse and model.library == "XGBoost" else 0.0
        # None of scikit-learn's models takes a missing value in a sparse matrix.
        self._takes_nan = model.takes_missing and not (model.sparse and model.library == self.library)

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        """Find the levels of each categorical raw column, and what the Pipeline's steps make of each."""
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
        self._if_missing = self._probe(np.full(self.width, np.nan), range(self.width))
        # XGBoost raises an error for a level that it has not seen in a pandas category.
        strict = [column.pandas_category and self._model.library == "XGBoost" for column in self._steps.features]
        encoded = [i for i, column in enumerate(self._steps.features) if column.categories and not strict[i]]
        unseen = self._probe(counts.astype(np.float64), encoded)
        self._rejecting = {i for i, column in enumerate(self._steps.features) if column.categories} - unseen.keys()
        self._if_unseen = {
            i: inputs
            for i, inputs in unseen.items()
            if i not in self._if_missing or not np.array_equal(inputs, self._if_missing[i], equal_nan=True)
        }
        levels = {i: raw.levels for i, raw in enumerate(self._steps.features)}
        levels |= {i: [*levels[i], OTHER] for i in self._if_unseen}
        return {
            i: Categories(names, range(len(names)), other=i in self._if_unseen, rejects_unseen=i in self._rejecting)
            for i, names in levels.items()
            if names
        }

    def imputes(self, index: int) -> bool:
        return self._steps.features[index].imputed

    def imputed_codes(self, index: int) -> tuple[float, ...]:
        return () if pd.isna(code := missing_marker(self._steps.features[index])) else (float(code),)

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
        by_slot: dict[int, Column] = {}
        for i, feature in enumerate(schema.features):
            slots = np.flatnonzero(self._steps.sources == i)
            by_slot |= dict(zip(slots.tolist(), self._columns(i, feature, slots), strict=True))
        inputs = [by_slot[slot] for slot in range(len(by_slot))]
        for kind, fate in (("number", self._model.missing_as), ("category", "counts as the commonest level")):
            if names := [f.name for i, f in enumerate(schema.features) if f.kind == kind and i not in self._if_missing]:
                self.remarks = [*self.remarks, f"the Pipeline takes no missing {listing(names)}; here one {fate}"]
        if isinstance(self._model, ImportedLogistic):
            return self._model.export(schema, inputs, rows)
        return fold_trees(self._model, schema, inputs, rows)

    def predictable_rows(self, rows: Floats) -> Floats:
        """Replace values that the Pipeline rejects. Dropping their rows would leave too few to check the others."""
        rows = rows.copy()
        for i, values in enumerate(rows.T):
            if not self._steps.features[i].levels:
                values[np.isin(values, self.imputed_codes(i))] = np.nan
            if i in self._rejecting:
                values[values == len(self._steps.features[i].levels)] = np.nan
            if i not in self._if_missing:
                values[np.isnan(values)] = 0
        return rows

    def probabilities(self, inputs: Floats) -> Any:
        """Return the original Pipeline's probabilities for these inputs, to check the copy against."""
        try:
            with warnings.catch_warnings(action="ignore"):  # The libraries warn of the very values being probed.
                return self._pipeline.predict_proba(self._steps.raw(inputs))
        except Exception as error:
            raise self._failure(error) from error

    def _find_levels(self, held_out: Sequence[pl.Series]) -> None:
        """Mark the boolean columns, and add the levels of columns that the final model itself takes as categories."""
        flows = self._steps.flows
        sources = (held_out[i] for i in self._steps.sources)
        inputs = [col if flow.raw else col.clear().cast(pl.Float64) for flow, col in zip(flows, sources, strict=True)]
        self._native = self._model.categories(inputs)
        for slot, native in self._native.items():
            if (flow := flows[slot]).raw:
                flow.source.categories += native.values
                flow.source.pandas_category = not native.coded and self._model.library != self.library
            elif not flow.source.categories:
                raise refusal(f"its model takes a number made of {flow.source.name} as a category", "Encode it first")
        for slot, flow in enumerate(flows):
            if flow.source.categories and not flow.encoded and not (flow.raw and slot in self._native):
                raise refusal(f"it takes {flow.source.name} as a number and as a category", "Use two columns for that")
        for column, values in zip(self._steps.features, held_out, strict=True):
            column.boolean = values.dtype == pl.Boolean

    def _as_read(self, inputs: Any) -> Floats:
        """Convert preprocessed rows to the numbers that the model's splits test."""
        inputs = inputs.copy()
        for slot, native in self._native.items():
            if not native.coded:
                numbers = dict(zip(native.values, native.numbers, strict=True))
                inputs[:, slot] = [numbers.get(value, np.nan) for value in inputs[:, slot]]
        read: Floats = inputs.astype(np.float64, copy=False)
        if self._model.stand_in is not None:
            read[read.astype(np.float32) == np.float32(self._model.stand_in)] = np.nan
        return read

    def _probe(self, row: Floats, tried: Sequence[int]) -> dict[int, Floats]:
        """Map each `tried` feature to the model inputs that its value in `row` gives. Omit it if that is rejected."""
        accepted = self._steps.accepted_inputs(row, list(tried), absent=self._absent)
        read = {i: self._as_read(np.array([x], object))[0, self._steps.sources == i] for i, x in accepted.items()}
        return {i: inputs for i, inputs in read.items() if self._takes_nan or not np.isnan(inputs).any()}

    def _columns(self, index: int, feature: Feature, slots: Any) -> list[Column]:
        """Describe how each of the final model's inputs at `slots` is computed from one raw feature."""
        if feature.kind == "number":
            fills, absent = self._if_missing.get(index, np.full(len(slots), np.nan)), self._missing_between()
            scalings = (self._steps.flows[slot].scalings for slot in slots)
            return [InputCurve(index, None, scaled, fill, absent) for scaled, fill in zip(scalings, fills, strict=True)]
        table = self._table[: len(feature.levels) - feature.other, slots]
        fill = self._if_missing.get(index, table[np.argmax(feature.shares[: len(table)])])
        table = np.vstack((table, self._if_unseen.get(index, fill), fill) if feature.other else (table, fill))
        return [Column(index, numbers) for numbers in table.T]

    def _missing_between(self) -> tuple[tuple[float, float], ...]:
        """The intervals that XGBoost reads as missing: 0 in a sparse matrix, and whatever rounds to its `missing=`."""
        intervals = [(np.nextafter(0, -1), 0.0)] if np.isnan(self._absent) else []
        if self._model.stand_in is not None:
            single = np.float32(self._model.stand_in)
            low, high = float32_cut(np.array([np.nextafter(single, -np.inf), single], np.float64))
            intervals.append((low, high))
        return tuple(intervals)

    def _failure(self, error: Exception) -> Exception:
        """Wrap an exception from the Pipeline in a refusal. Its steps are the user's, and may fail in any way."""
        return refusal(
            f"it fails on rows of its own columns, with {type(error).__name__}: {str(error).strip()[:300]}",
            f"Check that it predicts with scikit-learn {self.version}",
        )
