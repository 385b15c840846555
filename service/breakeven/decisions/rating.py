"""A probability as lenders speak of it: points on a scale, and a grade."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.options.rating import Grade, RatingOptions, Scale


@dataclass(frozen=True)
class Rating:
    """Predictions have `points` if there is a scale, and `grade` if there are grades."""

    scale: Scale | None = None
    grades: tuple[Grade, ...] = ()

    def revised(self, given: RatingOptions) -> "Rating":
        """What `given` leaves out stays."""
        scale = replace(self.scale or Scale(), **given.scaling()) if given.scaling() else self.scale
        return Rating(scale, given.read_grades() or self.grades)

    def grades_of(self, probabilities: Floats) -> Ints:
        """Places in `grades`: the first whose bound the probability does not pass."""
        return self._bounds.searchsorted(probabilities)

    @cached_property
    def _bounds(self) -> Floats:
        return np.array([grade.up_to for grade in self.grades])


def whole_points(scale: Scale, probabilities: Floats) -> Ints:
    """
    >>> whole_points(Scale(), np.array([1 / 51, 1 / 101, 0.5])).tolist()
    [600, 620, 487]
    """
    return np.rint(scale.at_evens + scale.factor * np.log((1 - probabilities) / probabilities)).astype(np.int64)
