"""Scores a value that the model never learned as the average of the feature's known values, whatever the scorer.

A row with such a value is scored once with each of the feature's `typical` values in its place, and the margins are
averaged. Contributions are averaged in the same way, so they still add up.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel
from breakeven.features.schema import MOST_TYPICAL, Schema

# Bounds the memory that the copies take.
_CELLS_AT_ONCE = 2**17


class Copies(NamedTuple):
    """Copies of rows with unlearned values filled in. Row `r` has those from `starts[r]` up to `starts[r + 1]`."""

    matrix: Floats
    weights: Floats
    starts: Ints

    def mean(self, results: Floats) -> Floats:
        """Reduce one result per copy, along the first axis, to their weighted mean for each original row."""
        return np.asarray(np.add.reduceat((results.T * self.weights).T, self.starts[:-1]))


class Averaging:
    """Scores values that the model never learned, such as unseen levels, by averaging over `typical` values."""

    def __init__(self, schema: Schema) -> None:
        features = {column: feature for column, feature in enumerate(schema.features) if feature.typical}
        values, shares, draws = np.zeros((3, len(features), MOST_TYPICAL))
        evenly = (np.arange(MOST_TYPICAL) + 0.5) / MOST_TYPICAL
        for index, (column, feature) in enumerate(features.items()):
            size = len(feature.typical)
            values[index, :size], shares[index, :size] = feature.typical, feature.typical_shares
            # Shuffled, or features would be low together and high together. RandomState's sequence never changes.
            order = np.random.RandomState(column).permutation(MOST_TYPICAL)
            draws[index] = values[index, np.searchsorted(shares[index].cumsum(), evenly[order])]
        self._unlearned = (
            np.array(list(features), np.int64),
            np.array([len(f.levels) - 1 if f.other else math.nan for f in features.values()], np.float64),
            np.array([not feature.missing_learned for feature in features.values()], bool),
        )
        self._replacements = values, shares, draws
        # Loads the kernel now, so that the first request with such a value does not wait for it.
        self.copies(np.empty((0, len(schema.features))))

    def copies(self, matrix: Floats) -> Copies:
        return Copies(*_copies(matrix, *self._unlearned, *self._replacements))

    def apply(self, score: Callable[[Floats], Floats], matrix: Floats) -> Floats:
        """Apply `score` (margins or contributions) to the rows, averaging over the copies of rows that need them."""
        if not _any_unlearned(matrix, *self._unlearned):
            return score(matrix)
        step = _CELLS_AT_ONCE // matrix.shape[1] + 1
        parts = (self.copies(matrix[first : first + step]) for first in range(0, len(matrix), step))
        return np.concatenate([copies.mean(score(copies.matrix)) for copies in parts])


@kernel
def _is_unlearned(value: float, unseen_code: float, missing_unlearned: bool) -> bool:
    return value == unseen_code or (missing_unlearned and math.isnan(value))


@kernel
def _any_unlearned(matrix: Floats, columns: Ints, unseen_codes: Floats, missing_unlearned: Bools) -> bool:
    for row in range(len(matrix)):
        for index, column in enumerate(columns):
            if _is_unlearned(matrix[row, column], unseen_codes[index], missing_unlearned[index]):
                return True
    return False


@kernel
def _copies(
    matrix: Floats,
    columns: Ints,
    unseen_codes: Floats,
    missing_unlearned: Bools,
    values: Floats,
    shares: Floats,
    draws: Floats,
) -> tuple[Floats, Floats, Ints]:
    """Copy each row with its unlearned values filled in, and return the fields of `Copies`.

    One unlearned value gives a copy for each of `values`, weighted by `shares`, which end in zeros. With more, every
    combination would be too many, so there is an equally weighted copy for each column of `draws`: a Latin hypercube
    sample. All the arrays but `matrix` have a row for each feature in `columns`.
    """
    starts, counts = np.zeros(len(matrix) + 1, np.int64), np.zeros(len(matrix), np.int64)
    for row in range(len(matrix)):
        size = 1
        for index, column in enumerate(columns):
            if _is_unlearned(matrix[row, column], unseen_codes[index], missing_unlearned[index]):
                counts[row] += 1
                size = draws.shape[1]
                while counts[row] == 1 and shares[index, size - 1] == 0:
                    size -= 1
        starts[row + 1] = starts[row] + size
    filled, weights = np.empty((starts[-1], matrix.shape[1])), np.ones(starts[-1])
    for row in range(len(matrix)):
        for copy in range(starts[row], starts[row + 1]):
            for column in range(matrix.shape[1]):
                filled[copy, column] = matrix[row, column]
        for index, column in enumerate(columns):
            if _is_unlearned(matrix[row, column], unseen_codes[index], missing_unlearned[index]):
                for turn, copy in enumerate(range(starts[row], starts[row + 1])):
                    filled[copy, column] = values[index, turn] if counts[row] == 1 else draws[index, turn]
                    weights[copy] = shares[index, turn] if counts[row] == 1 else 1 / draws.shape[1]
    return filled, weights, starts
