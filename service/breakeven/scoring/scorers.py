"""Composite scorers, and the conversion of any scorer to and from stored arrays."""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Floats, kernel
from breakeven.scoring.additive import Additive, Points
from breakeven.scoring.neighbours import Neighbours, Space
from breakeven.scoring.trees import Trees


@dataclass(frozen=True, eq=False)
class Votes:
    """Log-odds from a scorer that gives shares, smoothed so that a unanimous vote is not a certainty."""

    shares: Additive | Neighbours | Trees
    smoothing: float

    def margins(self, matrix: Floats) -> Floats:
        return smoothed_log_odds(self.shares.margins(matrix), self.smoothing)


@dataclass(frozen=True, eq=False)
class Blend:
    """A weighted sum of an additive model's margins and an ensemble's."""

    additive: Additive
    trees: Trees
    additive_weight: float
    trees_weight: float

    def margins(self, matrix: Floats) -> Floats:
        parts = self.additive.margins(matrix), self.trees.margins(matrix)
        return _weighted_sum(*parts, self.additive_weight, self.trees_weight)


@dataclass(frozen=True, eq=False)
class Binned:
    """Trees that take some numbers by their bin, as categories, since one threshold cannot express their splits.

    Each term of `bins` is a feature's bin, or else the feature as it is.
    """

    bins: Additive
    trees: Trees

    def recoded(self, matrix: Floats) -> Floats:
        """Replace each binned number with the index of its bin."""
        return self.bins.terms(matrix).reshape(matrix.shape)

    def margins(self, matrix: Floats) -> Floats:
        return self.trees.margins(self.recoded(matrix))


Arrays = dict[str, NDArray[Any]]
Scorer = Additive | Trees | Votes | Blend | Binned

_KINDS: dict[str, type[Any]] = {
    kind.__name__: kind for kind in (Additive, Binned, Blend, Neighbours, Points, Space, Trees, Votes)
}


def scoring_work(scorer: Scorer | Neighbours) -> int:
    """Estimate the nanoseconds that scoring one row takes."""
    match scorer:
        case Additive():
            return 10 * len(scorer.base)
        case Trees():
            return 20 * len(scorer.roots)
        case Blend():
            return scoring_work(scorer.additive) + scoring_work(scorer.trees)
        case Binned():
            return len(scorer.bins.knots) + scoring_work(scorer.trees)
        case Votes():
            return scoring_work(scorer.shares)
        case Neighbours():
            return scorer.points.size // 2


def to_arrays(scorer: Any, prefix: str = "") -> Arrays:
    """Flatten a scorer to arrays keyed by dotted name. Class and field names are thus part of the stored format."""
    arrays = {f"{prefix}kind": np.array(type(scorer).__name__)}
    for field in fields(scorer):
        name, value = prefix + field.name, getattr(scorer, field.name)
        arrays |= to_arrays(value, f"{name}.") if is_dataclass(value) else {name: np.asarray(value)}
    return arrays


def from_arrays(arrays: Arrays, prefix: str = "") -> Scorer:
    """Rebuild a scorer from the stored arrays that `to_arrays` made."""
    kind = _KINDS[str(arrays[f"{prefix}kind"])]
    values: dict[str, object] = {}
    for field in fields(kind):
        name = prefix + field.name
        if name in arrays:
            array = arrays[name]
            values[field.name] = np.ascontiguousarray(array) if array.ndim else array.item()
        else:
            values[field.name] = from_arrays(arrays, f"{name}.")
    scorer: Scorer = kind(**values)
    return scorer


@kernel
def smoothed_log_odds(shares: Floats, smoothing: float) -> Floats:
    """Convert class shares to log-odds, or log shares past two classes, after adding `smoothing`."""
    margins = np.empty(shares.shape)
    for row, output in np.ndindex(shares.shape):
        rest = 1 - shares[row, output] + smoothing if shares.shape[1] == 1 else 1.0
        margins[row, output] = math.log((shares[row, output] + smoothing) / rest)
    return margins


@kernel
def _weighted_sum(first: Floats, second: Floats, first_weight: float, second_weight: float) -> Floats:
    """Return the weighted sum of two matrices, written over the first."""
    for row, output in np.ndindex(first.shape):
        first[row, output] = first_weight * first[row, output] + second_weight * second[row, output]
    return first
