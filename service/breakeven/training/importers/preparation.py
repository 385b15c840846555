"""The steps before a Pipeline's model, run on rows that are made up to see what they do."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from breakeven.compiled import Floats
from breakeven.features.formulas.values import EXACT
from breakeven.features.schema import OTHER
from breakeven.training.importers.steps import Flow, Flows, RawColumn, follow, refusal


class Preparation:
    """`flows` are the model's inputs. `features` are the columns that they come from, or all if none has a name.

    A row is given as encoded: for each feature a number, or a place in its `levels`, after which comes an unseen one.
    """

    def __init__(self, steps: Sequence[tuple[str, Any]]) -> None:
        self._steps, first = steps, steps[0][1]
        self.named = hasattr(first, "feature_names_in_")
        # A step that is about to be refused may not say how many columns it takes.
        names = first.feature_names_in_.tolist() if self.named else range(getattr(first, "n_features_in_", 1))
        self._columns = [RawColumn(str(name) if self.named else f"column {name}") for name in names]
        flows: Flows = [Flow(column) for column in self._columns]
        for name, step in steps:
            flows = follow(name, step, flows)
        used = {flow.source for flow in flows}
        self.features = [column for column in self._columns if column in used or not self.named]
        self._places = {column: at for at, column in enumerate(self.features)}
        self.flows, self.sources = flows, np.array([self._places[flow.source] for flow in flows])

    def raw(self, rows: Floats) -> Any:
        """The rows as the Pipeline takes them. A column that it drops gets any value that its steps accept."""
        unused = np.zeros(len(rows))
        encoded = ((own, rows[:, self._places[own]] if own in self._places else unused) for own in self._columns)
        frame = pd.DataFrame({column.name: _decoded(column, values) for column, values in encoded})
        return frame if self.named else frame.to_numpy()

    def inputs(self, rows: Floats, *, absent: float) -> Any:
        """What the model is given, with `absent` for what a sparse matrix does not store."""
        result = self.raw(rows)
        with quietly():
            for _, step in self._steps:
                result = step.transform(result)
        if not sparse.issparse(result):
            return np.asarray(result)
        stored, dense = result.tocoo(), np.full(result.shape, absent)
        dense[stored.row, stored.col] = stored.data
        return dense

    def inputs_where_it_can(self, row: Floats, tried: Sequence[int], *, absent: float) -> dict[int, Any]:
        """For each of the `tried` features whose value in `row` raises no error, a row of inputs that shows it."""
        alone = np.zeros((1, len(row)))
        alone[0, tried] = row[tried]
        try:
            return dict.fromkeys(tried, self.inputs(alone, absent=absent)[0])
        except (ValueError, TypeError):
            halves = (tried[: len(tried) // 2], tried[len(tried) // 2 :]) if len(tried) > 1 else ()
        return {at: own for half in halves for at, own in self.inputs_where_it_can(row, half, absent=absent).items()}


@contextmanager
def quietly() -> Iterator[None]:
    """The libraries warn of the very values that are being tried."""
    with warnings.catch_warnings(action="ignore"):
        yield


def blank(column: RawColumn) -> Any:
    """What stands for a missing value. To scikit-learn, None and NaN are two."""
    gaps = {repr(value): value for value in column.categories if pd.isna(value)}
    if len(gaps) > 1:
        raise refusal(f"it tells None from NaN in {column.name}", "Refit it with NaN for both")
    codes = {np.nan if code is not None and pd.isna(code) else code for code in column.missing_values}
    if len(codes) > 1 and not column.categories:
        raise refusal(f"its imputers differ in their missing_values for {column.name}", "Refit it with one code")
    return next(iter((*gaps.values(), *column.missing_values[:1])), np.nan)


def _decoded(column: RawColumn, values: Floats) -> Any:
    gap = blank(column)
    gap = np.nan if gap is pd.NA else gap
    if not (levels := column.levels):
        return np.where(np.isnan(values), np.nan if gap is None else gap, values)
    codes = np.nan_to_num(values, nan=-1).astype(np.int64)
    numbers = all(isinstance(level, Real) for level in levels)
    known = [*levels, max(levels) + 1 if numbers else OTHER]
    if column.pandas_category:
        return pd.Categorical.from_codes(codes, known).remove_unused_categories()
    floats = numbers and not column.objects and isinstance(gap, Real) and max(map(abs, levels)) + 1 < EXACT
    return pd.Series(np.array([*known, gap], dtype=object)[codes], dtype=np.float64 if floats else object)
