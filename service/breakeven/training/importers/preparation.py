"""Run a Pipeline's preprocessing steps on synthetic rows, to see what they do."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from breakeven.compiled import Floats
from breakeven.features.formulas.values import EXACT
from breakeven.features.schema import OTHER
from breakeven.training.importers.steps import Flow, Flows, RawColumn, refusal, trace_step


class Preprocessing:
    """The steps of a Pipeline before its final model.

    `flows` are the model's inputs. `features` are the raw columns that they come from, or all if none has a name.
    Rows are passed encoded: each feature is a number or an index into its `levels`, where one past the end is unseen.
    """

    def __init__(self, steps: Sequence[tuple[str, Any]]) -> None:
        self._steps, first = steps, steps[0][1]
        self.named = hasattr(first, "feature_names_in_")
        # A step that is about to be refused may not say how many columns it takes.
        names = first.feature_names_in_.tolist() if self.named else range(getattr(first, "n_features_in_", 1))
        self._columns = [RawColumn(str(name) if self.named else f"column {name}") for name in names]
        flows: Flows = [Flow(column) for column in self._columns]
        for name, step in steps:
            flows = trace_step(name, step, flows)
        used = {flow.source for flow in flows}
        self.features = [column for column in self._columns if column in used or not self.named]
        self._indices = {column: i for i, column in enumerate(self.features)}
        self.flows, self.sources = flows, np.array([self._indices[flow.source] for flow in flows])

    def raw(self, rows: Floats) -> Any:
        """Decode rows to the form that the Pipeline takes. A column that it drops gets a value that it accepts."""
        unused = np.zeros(len(rows))
        encoded = ((col, rows[:, self._indices[col]] if col in self._indices else unused) for col in self._columns)
        frame = pd.DataFrame({column.name: _decoded(column, values) for column, values in encoded})
        return frame if self.named else frame.to_numpy()

    def inputs(self, rows: Floats, *, absent: float) -> Any:
        """Run rows through the steps to get the model's inputs, with `absent` for what a sparse matrix omits."""
        result = self.raw(rows)
        with warnings.catch_warnings(action="ignore"):  # The libraries warn of the very values being probed.
            for _, step in self._steps:
                result = step.transform(result)
        if not sparse.issparse(result):
            return np.asarray(result)
        stored, dense = result.tocoo(), np.full(result.shape, absent)
        dense[stored.row, stored.col] = stored.data
        return dense

    def accepted_inputs(self, row: Floats, tried: Sequence[int], *, absent: float) -> dict[int, Any]:
        """Map each `tried` feature whose value in `row` the steps accept to a row of inputs. Bisects on errors."""
        probe = np.zeros((1, len(row)))
        probe[0, tried] = row[tried]
        try:
            return dict.fromkeys(tried, self.inputs(probe, absent=absent)[0])
        except (ValueError, TypeError):
            halves = (tried[: len(tried) // 2], tried[len(tried) // 2 :]) if len(tried) > 1 else ()
        return {i: inputs for half in halves for i, inputs in self.accepted_inputs(row, half, absent=absent).items()}


def missing_marker(column: RawColumn) -> Any:
    """Return the value that the Pipeline expects for a missing cell of this column. None and NaN are different."""
    nulls = {repr(value): value for value in column.categories if pd.isna(value)}
    if len(nulls) > 1:
        raise refusal(f"it tells None from NaN in {column.name}", "Refit it with NaN for both")
    codes = {np.nan if code is not None and pd.isna(code) else code for code in column.missing_values}
    if len(codes) > 1 and not column.categories:
        raise refusal(f"its imputers differ in their missing_values for {column.name}", "Refit it with one code")
    return next(iter((*nulls.values(), *column.missing_values[:1])), np.nan)


def _decoded(column: RawColumn, values: Floats) -> Any:
    """Convert a column's encoded values back to raw ones, in the dtype that the Pipeline was fitted on."""
    marker = missing_marker(column)
    marker = np.nan if marker is pd.NA else marker
    if not (levels := column.levels):
        return np.where(np.isnan(values), np.nan if marker is None else marker, values)
    codes = np.nan_to_num(values, nan=-1).astype(np.int64)
    numbers = all(isinstance(level, Real) for level in levels)
    known = [*levels, max(levels) + 1 if numbers else OTHER]
    if column.pandas_category:
        return pd.Categorical.from_codes(codes, known).remove_unused_categories()
    floats = numbers and not column.objects and isinstance(marker, Real) and max(map(abs, levels)) + 1 < EXACT
    return pd.Series(np.array([*known, marker], dtype=object)[codes], dtype=np.float64 if floats else object)
