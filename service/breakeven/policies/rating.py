"""Credit ratings: converts a probability to points and a grade, and checks the options that ask for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.formulas.values import text_value
from breakeven.features.labels import Label, class_finder
from breakeven.options.card import is_imported
from breakeven.options.rating import Grade, RatingOptions, Scale
from breakeven.options.spec import Spec


@dataclass(frozen=True)
class Rating:
    """A policy's points scale and grades. Predictions have `points` or `grade` only if that part is set."""

    scale: Scale | None = None
    grades: tuple[Grade, ...] = ()

    def revised(self, options: RatingOptions) -> "Rating":
        """A copy with the options applied. Whatever they leave out is kept."""
        scale = replace(self.scale or Scale(), **options.scaling()) if options.scaling() else self.scale
        return Rating(scale, options.read_grades() or self.grades)

    def grades_of(self, probabilities: Floats) -> Ints:
        """Each probability's index in `grades`: the first grade whose upper bound it does not exceed."""
        return self._bounds.searchsorted(probabilities)

    def formula_values(self, name: str, probabilities: Floats) -> Floats:
        """Each probability's `points` or `grade`, as a rule reads it."""
        if name == "points" and self.scale:
            return whole_points(self.scale, probabilities).astype(np.float64)
        return self._grade_values[self.grades_of(probabilities)]

    @cached_property
    def _grade_values(self) -> Floats:
        return np.array([text_value(grade.name) for grade in self.grades])

    @cached_property
    def _bounds(self) -> Floats:
        return np.array([grade.up_to for grade in self.grades])


def whole_points(scale: Scale, probabilities: Floats) -> Ints:
    """Credit points, `at_evens + factor * log((1 - p) / p)`, rounded to integers.

    >>> whole_points(Scale(), np.array([1 / 51, 1 / 101, 0.5])).tolist()
    [600, 620, 487]
    """
    return np.rint(scale.at_evens + scale.factor * np.log((1 - probabilities) / probabilities)).astype(np.int64)


def points_at_cutoff(scale: Scale, cutoff: float) -> int | None:
    """The most whole points whose probability reaches a cutoff. None for a cutoff of 0 or 1.

    >>> points_at_cutoff(Scale(), 1 / 51), points_at_cutoff(Scale(), 0.02)
    (600, 599)
    """
    return math.floor(scale.at_evens + scale.factor * math.log(1 / cutoff - 1) + 1e-6) if 0 < cutoff < 1 else None


def positive_is_favourable(spec: Spec) -> bool:
    """Whether the positive class is the one to approve. Points would then rise with risk."""
    return spec.favourable is not None and bool(class_finder(spec.positive)[spec.favourable] >= 0)


def check_rating(classes: Sequence[Label], spec: Spec, *, card: bool) -> None:
    """Raise `InputError` if points, grades or a scorecard (`card`) are asked for but do not suit the classes."""
    scaled = [option("model", "scorecard")] * card + list(map(option, spec.scaling()))
    if (asked := [*scaled, *map(option, spec.rated())]) and len(classes) > 2:
        raise InputError(
            f"{asked[0]} needs two classes, good and bad, but there are {len(classes)}. "
            f"Train with {option('positive')} and {option('negative')} to form two"
        )
    if scaled and positive_is_favourable(spec):
        raise InputError(
            f"{scaled[0]} gives fewer points as {classes[1]} grows likelier, but {option('favourable')} says that it "
            f"is the good outcome. Train with {option('positive', classes[0])}, and swap the costs"
        )


def rating_for(options: RatingOptions, *, card: bool) -> Rating:
    """The rating of a newly trained model. A scorecard (`card`) always has a scale."""
    return Rating(Scale() if card else None).revised(options)


def revised_rating(current: Rating, spec: Spec, classes: Sequence[Label], *, card: bool) -> Rating:
    """Apply new options to an existing rating. The scale of a scorecard (`card`) cannot change."""
    revised = current.revised(spec)
    check_rating(classes, spec, card=card)
    if card and revised.scale != current.scale:
        changed = next(name for name, value in spec.scaling().items() if value != getattr(current.scale, name))
        if is_imported(spec.card_rows):
            raise InputError(f"an imported card's scale is fitted to its points, so leave out {option(changed)}")
        raise InputError(
            "a scorecard's probabilities come from points that were rounded on its own scale, so "
            f"{option(changed)} cannot change them. Train again with it"
            + f", and empty the points of {option('card')}"
            * any("points" in row for row in spec.card_rows)
        )
    return revised
