"""The k nearest stored rows, and their vote."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.scoring.additive import MAX_MAGNITUDE
from breakeven.scoring.search import Index, build_index


@dataclass(frozen=True, eq=False)
class Space:
    """Standardised coordinates. A missing number sits at the mean; a missing category is one more level.

    The squared distance is the sum over features of `min((a - b)^2, cap)`. A number has a cap only if it has
    special codes. A category's codes are spread wider than its cap, so any two levels are equally far apart.
    """

    centres: Floats
    scales: Floats
    caps: Floats

    def place(self, matrix: Floats) -> Floats:
        """Convert encoded rows to points in this space."""
        with np.errstate(over="ignore"):
            points = np.clip((matrix - self.centres) * self.scales, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        points[np.isnan(points)] = 0.0
        return points


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A k-nearest-neighbour scorer. Its margins are the weighted class shares among the `k` nearest `points`.

    Of rows at the same distance, the one stored first is the nearer. `votes` is stored rows by outputs.
    """

    space: Space
    points: Floats
    votes: Floats
    weights: Floats
    k: int

    @cached_property
    def index(self) -> Index:
        return build_index(self.points, self.space.caps)

    def nearest(self, matrix: Floats) -> Ints:
        """Return each row's `k` nearest neighbours, as indices into `points`, nearest first."""
        return self.index.nearest(self.space.place(matrix), self.k)

    def margins(self, matrix: Floats) -> Floats:
        return np.asarray(self.shares(matrix, [self.k])[0])

    def shares(self, matrix: Floats, sizes: list[int]) -> Floats:
        """Return the class shares among the nearest rows, for each of `sizes`, as sizes by rows by outputs."""
        shares = np.empty((len(sizes), len(matrix), self.votes.shape[1]))
        last = np.array(sizes) - 1
        for first in range(0, len(matrix), 4096):
            nearest = self.nearest(matrix[first : first + 4096]).T
            weights = self.weights[nearest][..., None]
            tally = np.cumsum(self.votes[nearest] * weights, axis=0)
            shares[:, first : first + 4096] = tally[last] / np.cumsum(weights, axis=0)[last]
        return shares
