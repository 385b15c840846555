"""A sum of one term for each feature: logistic, LASSO, spline and multinomial models."""

import math
from dataclasses import dataclass

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel

# Far beyond any real value, yet small enough that no sum of terms overflows.
MAX_MAGNITUDE = 1e100


@dataclass(frozen=True, eq=False)
class Additive:
    """A scorer that adds up one piecewise-linear term for each feature.

    Feature `f` has the pieces `starts[f]` to `starts[f + 1]`, of which the first is for a missing value. A category
    then has a piece for each level. A number falls in the last piece whose knot is at most the number, or else the
    earliest, and its term is `values[piece] + slopes[piece] * (x - knots[piece])`. `values` and `slopes` have a column
    for each output. Terms average zero over the training rows.
    """

    base: Floats
    categorical: Bools
    starts: Ints
    knots: Floats
    values: Floats
    slopes: Floats

    def margins(self, matrix: Floats) -> Floats:
        return _sum_terms(matrix, self.base, self.categorical, self.starts, self.knots, self.values, self.slopes, False)

    def terms(self, matrix: Floats) -> Floats:
        """Return each feature's term, as rows by features by outputs. With `base`, they add up to the margins."""
        terms = _sum_terms(matrix, self.base, self.categorical, self.starts, self.knots, self.values, self.slopes, True)
        return terms.reshape(*matrix.shape, len(self.base))


class Points(Additive):
    """A scorecard. Its values are whole points, so sums are exact. They are negated, so that margins rise with risk.

    Terms average zero only to the nearest point.
    """

    def points(self, matrix: Floats) -> Ints:
        return -self.margins(matrix)[:, 0].astype(np.int64)


@kernel
def _sum_terms(
    matrix: Floats,
    base: Floats,
    categorical: Bools,
    starts: Ints,
    knots: Floats,
    values: Floats,
    slopes: Floats,
    by_feature: bool,
) -> Floats:
    """Return the margins as rows by outputs or, if `by_feature`, the terms as rows by (feature, output) pairs."""
    rows, features = matrix.shape
    outputs = len(base)
    sums = np.zeros((rows, features * outputs if by_feature else outputs))
    for row in range(rows):
        if not by_feature:
            for output in range(outputs):
                sums[row, output] = base[output]
        for feature in range(features):
            x, piece, past = matrix[row, feature], starts[feature], 0.0
            if not math.isnan(x):
                piece += 1
                if categorical[feature]:
                    piece += int(x)
                else:
                    for later in range(piece + 1, starts[feature + 1]):
                        piece += knots[later] <= x
                    past = min(max(x - knots[piece], -MAX_MAGNITUDE), MAX_MAGNITUDE)
            offset = feature * outputs if by_feature else 0
            for output in range(outputs):
                sums[row, offset + output] += values[piece, output] + slopes[piece, output] * past
    return sums
