"""Which points and grades a predictor may have."""

from collections.abc import Sequence

from breakeven.decisions.rating import Rating
from breakeven.errors import InputError, option
from breakeven.features.labels import Label
from breakeven.model.predictor import Predictor
from breakeven.options.rating import RatingOptions, Scale
from breakeven.scoring.additive import Points


def refuse_without_two_classes(classes: Sequence[Label], given: RatingOptions, families: Sequence[str] = ()) -> None:
    asked = [option("model", "scorecard")] if "scorecard" in families else []
    asked += map(option, given.rated())
    if asked and len(classes) > 2:
        raise InputError(
            f"{asked[0]} needs two classes, good and bad, but there are {len(classes)}. "
            f"Train with {option('positive')} and {option('negative')} to form two"
        )


def rating_for(predictor: Predictor, given: RatingOptions) -> Rating:
    """A scorecard always has a scale."""
    return Rating(Scale() if isinstance(predictor.scorer, Points) else None).revised(given)


def revised_rating(predictor: Predictor, current: Rating, given: RatingOptions) -> Rating:
    refuse_without_two_classes(predictor.classes, given)
    revised = current.revised(given)
    if isinstance(predictor.scorer, Points) and revised.scale != current.scale:
        changed = next(name for name, value in given.scaling().items() if value != getattr(current.scale, name))
        raise InputError(
            "a scorecard's probabilities come from points that were rounded on its own scale, so "
            f"{option(changed)} cannot change them. Train again with it"
        )
    return revised
