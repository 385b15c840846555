"""Which points and grades a predictor may have."""

from collections.abc import Sequence

from breakeven.decisions.rating import Rating
from breakeven.errors import InputError, option
from breakeven.features.labels import Label, class_finder
from breakeven.model.predictor import Predictor
from breakeven.options.rating import RatingOptions, Scale
from breakeven.options.spec import Spec
from breakeven.scoring.additive import Points


def flags_the_good(spec: Spec) -> bool:
    """Whether the positive class is the one to let through. Points would then be higher for the riskier."""
    return spec.favourable is not None and bool(class_finder(spec.positive)[spec.favourable] >= 0)


def check_rating(classes: Sequence[Label], spec: Spec, *, card: bool) -> None:
    scaled = [option("model", "scorecard")] * card + list(map(option, spec.scaling()))
    if (asked := [*scaled, *map(option, spec.rated())]) and len(classes) > 2:
        raise InputError(
            f"{asked[0]} needs two classes, good and bad, but there are {len(classes)}. "
            f"Train with {option('positive')} and {option('negative')} to form two"
        )
    if scaled and flags_the_good(spec):
        raise InputError(
            f"{scaled[0]} gives fewer points as {classes[1]} grows likelier, but {option('favourable')} says that it "
            f"is the good outcome. Train with {option('positive', classes[0])}, and swap the costs"
        )


def rating_for(predictor: Predictor, given: RatingOptions) -> Rating:
    """A scorecard always has a scale."""
    return Rating(Scale() if isinstance(predictor.scorer, Points) else None).revised(given)


def revised_rating(predictor: Predictor, current: Rating, given: Spec) -> Rating:
    card, revised = isinstance(predictor.scorer, Points), current.revised(given)
    check_rating(predictor.classes, given, card=card)
    if card and revised.scale != current.scale:
        changed = next(name for name, value in given.scaling().items() if value != getattr(current.scale, name))
        raise InputError(
            "a scorecard's probabilities come from points that were rounded on its own scale, so "
            f"{option(changed)} cannot change them. Train again with it"
        )
    return revised
