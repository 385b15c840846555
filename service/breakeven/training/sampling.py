"""A sample of a large table that teaches nearly as much: the rows of the rare classes, and those that look like them.

A row of the commonest class is drawn with a known chance and weighs its inverse (Horvitz and Thompson), so any weighted
sum over the sample estimates the table's own. The chance follows a rough model's odds that the row is of another class.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.datasets.rows import Census, Rows
from breakeven.training.families.boosting import MOST_NATIVE_LEVELS, Boosting

_PILOT_ROWS_A_SIDE, _PILOT_ROUNDS = 5000, 60
# This share of the draws ignores the rough model, which bounds the weights where it is wrong.
_EVEN_SHARE = 0.2


@dataclass(frozen=True)
class WeightedSample:
    """By row of the table, how many rows it stands for: 0 if it was not drawn."""

    factors: Floats

    @cached_property
    def places(self) -> Ints:
        return np.flatnonzero(self.factors)

    @property
    def is_whole(self) -> bool:
        return len(self.places) == len(self.factors)

    def find(self, places: Ints) -> Ints:
        """Where in the sample those of these rows are that were drawn."""
        return np.searchsorted(self.places, places[self.factors[places] > 0])

    def of(self, rows: Rows) -> Rows:
        """The weights keep about their total, so a penalty means what it would on all the rows."""
        if self.is_whole:
            return rows
        return replace(rows, weights=rows.weights * self.factors).take(self.places, self.census(rows, slice(None)))

    def census(self, rows: Rows, places: Ints | slice) -> Census | None:
        """Of these rows, drawn or not."""
        if self.is_whole:
            return None
        weights = {
            at: np.bincount(rows.slots(at)[places], rows.weights[places], len(feature.levels) + 1).astype(np.float64)
            for at, feature in enumerate(rows.schema.features)
            if len(feature.known_levels) > MOST_NATIVE_LEVELS
        }
        return Census(commonest_class(rows), weights)


def whole(rows: Rows) -> WeightedSample:
    return WeightedSample(np.ones(len(rows)))


def commonest_class(rows: Rows) -> int:
    return int(np.bincount(rows.classes).argmax())


def draw(rows: Rows, size: int, seed: int) -> WeightedSample:
    """About `size` rows of the commonest class, and all the others. If that would not halve the class, all the rows."""
    common = rows.classes == commonest_class(rows)
    places = np.flatnonzero(common & (rows.weights > 0))
    if 2 * size > len(places):
        return whole(rows)
    random = np.random.default_rng([seed, len(rows)])
    weights, odds = rows.weights[places], _rough_odds(rows, common, random, seed)[places]
    chances = _chances(weights * (_EVEN_SHARE + (1 - _EVEN_SHARE) * odds / np.average(odds, weights=weights)), size)
    factors = (~common).astype(np.float64)
    factors[places] = (random.random(len(places)) < chances) / chances
    return WeightedSample(factors)


def _rough_odds(rows: Rows, common: Bools, random: np.random.Generator, seed: int) -> Floats:
    """Up to a factor. They only steer the draw, so a poor model costs precision and biases nothing."""
    sides = [random.permutation(np.flatnonzero(side))[:_PILOT_ROWS_A_SIDE] for side in (common, ~common)]
    places = np.concatenate(sides)
    rare = (~common[places]).astype(np.int64)
    few = replace(rows.take(places), labels=("common", "rare"), classes=rare, weights=np.ones(len(places)))
    pilot = Boosting(few, seed, {}, deep=True)
    margins = pilot.fit(few, int(np.searchsorted(pilot.settings, _PILOT_ROUNDS))).export().margins(rows.matrix)
    return np.exp(margins[:, 0])


def _chances(worth: Floats, size: int) -> Floats:
    """In proportion to `worth` but at most 1, and adding up to `size`.

    >>> _chances(np.array([1.0, 100.0, 3.0]), 2).tolist()
    [0.25, 1.0, 0.75]
    """
    rising = np.sort(worth)
    # The scale if the rows above each were all certain; the right one is the largest.
    scales = (size - np.arange(len(worth))[::-1]) / np.cumsum(rising)
    return np.asarray(np.minimum(worth * scales.max(), 1))
