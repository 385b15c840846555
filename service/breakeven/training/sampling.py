"""Downsample the commonest class of a large table, keeping all other rows and favouring those that resemble them.

Each row of that class is drawn with a known probability and weighted by its inverse (Horvitz-Thompson), so weighted
sums over the sample estimate the table's. The probability follows a pilot model's odds of the row being a rare class.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.datasets.rows import Census, Rows
from breakeven.training.families.boosting import MOST_NATIVE_LEVELS, Boosting

_PILOT_ROWS_PER_SIDE, _PILOT_ROUNDS = 5000, 60
# This share of the draws ignores the pilot model, which bounds the weights where that model is wrong.
_EVEN_SHARE = 0.2


@dataclass(frozen=True)
class WeightedSample:
    """A sample of a table. `factors` holds each row's inverse-probability weight, or 0 if it was not drawn."""

    factors: Floats

    @cached_property
    def indices(self) -> Ints:
        return np.flatnonzero(self.factors)

    @property
    def has_all_rows(self) -> bool:
        return len(self.indices) == len(self.factors)

    def find(self, indices: Ints) -> Ints:
        """Convert row indices in the table to indices in the sample, dropping the rows that were not drawn."""
        return np.searchsorted(self.indices, indices[self.factors[indices] > 0])

    def of(self, rows: Rows) -> Rows:
        """Return the sampled rows, reweighted to about the same total so that a penalty keeps its meaning."""
        if self.has_all_rows:
            return rows
        return replace(rows, weights=rows.weights * self.factors).take(self.indices, self.census(rows, slice(None)))

    def census(self, rows: Rows, indices: Ints | slice) -> Census | None:
        """Total the weight of each level of the target-encoded categories over these rows, drawn or not."""
        if self.has_all_rows:
            return None
        weights = rows.weights[indices]
        by_level = {
            column: np.bincount(rows.slots(column)[indices], weights, len(feature.levels) + 1).astype(np.float64)
            for column, feature in enumerate(rows.schema.features)
            if len(feature.known_levels) > MOST_NATIVE_LEVELS
        }
        return Census(commonest_class(rows), by_level)


def full_sample(rows: Rows) -> WeightedSample:
    return WeightedSample(np.ones(len(rows)))


def commonest_class(rows: Rows) -> int:
    return int(np.bincount(rows.classes).argmax())


def draw_sample(rows: Rows, size: int, seed: int) -> WeightedSample:
    """Keep the rare classes, and importance-sample about `size` rows of the commonest, unless that cannot halve it."""
    common = rows.classes == commonest_class(rows)
    indices = np.flatnonzero(common & (rows.weights > 0))
    if 2 * size > len(indices):
        return full_sample(rows)
    random = np.random.default_rng([seed, len(rows)])
    weights, odds = rows.weights[indices], _pilot_odds(rows, common, random, seed)[indices]
    importance = weights * (_EVEN_SHARE + (1 - _EVEN_SHARE) * odds / np.average(odds, weights=weights))
    chances = _inclusion_chances(importance, size)
    factors = (~common).astype(np.float64)
    factors[indices] = (random.random(len(indices)) < chances) / chances
    return WeightedSample(factors)


def _pilot_odds(rows: Rows, common: Bools, random: np.random.Generator, seed: int) -> Floats:
    """Estimate each row's relative odds of a rare class. A poor estimate costs precision but adds no bias."""
    sides = [random.permutation(np.flatnonzero(side))[:_PILOT_ROWS_PER_SIDE] for side in (common, ~common)]
    indices = np.concatenate(sides)
    rare = (~common[indices]).astype(np.int64)
    few = replace(rows.take(indices), labels=("common", "rare"), classes=rare, weights=np.ones(len(indices)))
    pilot = Boosting(few, seed, {}, deep=True).fit_rounds(few, _PILOT_ROUNDS).export()
    return np.exp(pilot.margins(rows.matrix)[:, 0])


def _inclusion_chances(importance: Floats, size: int) -> Floats:
    """Return probabilities that are proportional to `importance`, capped at 1, and add up to `size`.

    >>> _inclusion_chances(np.array([1.0, 100.0, 3.0]), 2).tolist()
    [0.25, 1.0, 0.75]
    """
    rising = np.sort(importance)
    # For each row, the scale if all more important rows had probability 1. The largest is the right one.
    scales = (size - np.arange(len(importance))[::-1]) / np.cumsum(rising)
    return np.asarray(np.minimum(importance * scales.max(), 1))
