"""Gradient-boosted trees, stopped early on the held-out folds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from breakeven.compiled import Bools, Floats
from breakeven.datasets.rows import Rows
from breakeven.features.schema import Schema
from breakeven.model.provenance import FitSummary
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, read_columns
from breakeven.training.families.contract import Candidate
from breakeven.training.histogram_trees import known_categories, read_histogram_trees

MOST_NATIVE_LEVELS = 12
MOST_ROUNDS = 1500

_PRIOR_ROWS = 20
_CROSS_FITS = 5
_BINS = 255


@dataclass(frozen=True)
class BoostingFit:
    """A fitted gradient-boosting model, with the encoding of its input columns."""

    schema: Schema
    columns: list[Column]
    estimator: HistGradientBoostingClassifier

    def margins(self, matrix: Floats) -> Floats:
        margins = self.estimator.decision_function(read_columns(self.columns, matrix))
        return np.ascontiguousarray(margins.reshape(len(matrix), -1))

    def export(self) -> Trees:
        columns = list(self.columns)
        for index, known in known_categories(self.estimator).items():
            # The estimator renumbers the levels that it was fitted on, and reads any other as missing.
            codes = {level: code for code, level in enumerate(known)}
            renumbered = [codes.get(level, np.nan) for level in columns[index].by_level(self.schema)]
            columns[index] = Column(columns[index].feature, np.array(renumbered, np.float64))
        return read_histogram_trees(self.estimator, self.schema, columns)

    def describe(self, rows: Rows) -> FitSummary:
        return {"trees": self.estimator.n_iter_ * rows.outputs}


class Boosting(Candidate):
    """Gradient-boosted trees, tuned on the number of rounds. `monotone` maps a feature's name to 1 or -1."""

    family = "boosting"
    setting = "rounds"

    def __init__(self, rows: Rows, seed: int, monotone: Mapping[str, int], *, deep: bool) -> None:
        self.name = "boosting-deep" if deep else "boosting-shallow"
        self.settings = np.unique(np.geomspace(5, MOST_ROUNDS, 45).round().astype(int)).tolist()
        self._seed, self._monotone = seed, monotone
        shape = {"max_leaf_nodes": 31, "max_depth": 10} if deep else {"max_depth": 3}
        self._parameters = shape | {
            "learning_rate": 0.06 if deep and rows.outputs == 1 else 0.1,
            "min_samples_leaf": int(np.clip(len(rows) // 50, 2, 10 if deep and len(rows) < 20_000 else 20)),
            "l2_regularization": 1.0 if deep else 5.0,
            "max_features": 0.3 if len(rows.schema.features) > 6 else 1.0,
        }

    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Fit once with early stopping, and return the margins of `scored` at each number of rounds."""
        columns, inputs = _encode(fit, self._seed)
        held_out = read_columns(columns, scored.matrix)
        stopping = {"max_iter": MOST_ROUNDS, "early_stopping": True, "n_iter_no_change": 30}
        model = self._estimator(fit.schema, columns, inputs, **stopping)
        weights, scored_weights = _weights_if_unequal(fit), _weights_if_unequal(scored)
        model.fit(inputs, fit.classes, weights, X_val=held_out, y_val=scored.classes, sample_weight_val=scored_weights)
        # A fold that has stopped stays as it is for all later settings.
        trace = np.empty((len(self.settings), len(scored), fit.outputs))
        for rounds, margins in enumerate(model.staged_decision_function(held_out), start=1):
            if rounds in self.settings or rounds == model.n_iter_:
                trace[np.searchsorted(self.settings, rounds) :] = margins.reshape(len(scored), -1)
        return trace

    def fit(self, rows: Rows, setting: int) -> BoostingFit:
        columns, inputs = _encode(rows, self._seed)
        model = self._estimator(rows.schema, columns, inputs, max_iter=self.settings[setting], early_stopping=False)
        return BoostingFit(rows.schema, columns, model.fit(inputs, rows.classes, _weights_if_unequal(rows)))

    def fit_rounds(self, rows: Rows, rounds: int) -> BoostingFit:
        """Fit without tuning, at the first setting of at least this many rounds."""
        return self.fit(rows, int(np.searchsorted(self.settings, rounds)))

    def _estimator(
        self, schema: Schema, columns: list[Column], inputs: Floats, **stopping: Any
    ) -> HistGradientBoostingClassifier:
        features = [schema.features[column.feature] for column in columns]
        # A category with one level in these rows, such as a tick box, goes in as a number. scikit-learn (1.9, 1.10)
        # splits it from the missing values while it fits, but does not store which side the level is on.
        native = [
            feature.kind == "category" and column.numbers is None and bool(np.nanmin(codes) < np.nanmax(codes))
            for feature, column, codes in zip(features, columns, inputs.T, strict=True)
        ]
        return HistGradientBoostingClassifier(
            categorical_features=native if any(native) else None,
            monotonic_cst=[self._monotone.get(feature.name, 0) for feature in features] if self._monotone else None,
            random_state=self._seed,
            **self._parameters,
            **stopping,
        )


def _weights_if_unequal(rows: Rows) -> Floats | None:
    return rows.weights if np.ptp(rows.weights) else None


def _encode(rows: Rows, seed: int) -> tuple[list[Column], Floats]:
    """Target-encode the categories of many levels, and return the estimator's columns with its input matrix.

    Splitting freely on a category of many levels overfits, so each level becomes its smoothed class rate.
    A training row gets the rate from other groups or times, as a test row does, or the trees would trust it too much.
    """
    parts = rows.parts(_CROSS_FITS, seed)
    columns, inputs = [], []
    for index, feature in enumerate(rows.schema.features):
        x = rows.matrix[:, index]
        if len(feature.known_levels) <= MOST_NATIVE_LEVELS:
            columns.append(Column(index))
            inputs.append(np.zeros(len(x)) if np.isnan(x).all() else x)
            continue
        slot, slots = rows.slots(index), len(feature.levels) + 1
        cells = (rows.classes * _CROSS_FITS + parts) * slots + slot
        by_class = np.bincount(cells, rows.weights, len(rows.labels) * _CROSS_FITS * slots)
        by_class = by_class.reshape(-1, _CROSS_FITS, slots)
        if rows.census is not None:
            # A sample holds too few rows of each level to tell how many it has.
            by_class[rows.census.sampled_class] += rows.census.weights[index] / _CROSS_FITS - by_class.sum(axis=0)
        seen = by_class.sum(axis=0)
        for hits, target in zip(by_class[-rows.outputs :], rows.targets.T, strict=True):
            prior_hits = _PRIOR_ROWS * np.average(target, weights=rows.weights)
            all_hits, all_seen = hits.sum(axis=0), seen.sum(axis=0)
            columns.append(Column(index, (all_hits + prior_hits) / (all_seen + _PRIOR_ROWS)))
            # The prior is added last, or rounding would leave a trace of the row's own part for the trees to find.
            inputs.append(((all_hits - hits + prior_hits) / (all_seen - seen + _PRIOR_ROWS))[parts, slot])
    if _weights_if_unequal(rows) is not None:
        inputs = [_snap_to_quantiles(x, rows.weights > 0) for x in inputs]
    return columns, np.column_stack(inputs)


def _snap_to_quantiles(x: Floats, counted: Bools) -> Floats:
    """Replace each value with the nearest of `_BINS` quantiles, so that scikit-learn cuts midway between those.

    Its own weighted quantiles take longer than the trees. These also give a sample's risky rows more of the bins.
    """
    known = np.sort(x[counted & ~np.isnan(x)])
    if np.count_nonzero(np.diff(known)) < _BINS:
        return x
    grid = np.unique(known[((np.arange(_BINS) + 0.5) * len(known) / _BINS).astype(int)])
    return np.where(np.isnan(x), x, grid[np.searchsorted((grid[:-1] + grid[1:]) / 2, x)])
