"""From the options of the live loop to a policy's `Feedback`, and back to what a version shows of it."""

from collections.abc import Sequence
from typing import TypedDict

from breakeven.decisions.costs import read_cost
from breakeven.decisions.feedback import Feedback
from breakeven.decisions.rules import or_probability
from breakeven.errors import InputError, option
from breakeven.features.formulas.checking import Finder
from breakeven.features.labels import Label, class_finder
from breakeven.options.spec import Spec


class FeedbackOptions(TypedDict):
    label_delay: str | None
    assume: Label | None
    explore: float | str | None


def read_feedback(spec: Spec, classes: Sequence[Label], find: Finder) -> Feedback:
    for name in ("assume", "explore"):
        if getattr(spec, name) is not None and len(classes) > 2:
            raise InputError(f"{option(name)} needs two classes, but there are {len(classes)}")
    return Feedback(spec.label_delay, assumed_class(spec, classes), _read_share(spec.explore, find))


def assumed_class(spec: Spec, classes: Sequence[Label]) -> int | None:
    if spec.assume is None:
        return None
    if not (code := class_finder(classes, spec.negative, spec.positive)[spec.assume]) >= 0:
        raise InputError(f"{option('assume', spec.assume)} is not a class; give one of: {', '.join(map(str, classes))}")
    return int(code)


def options_of(feedback: Feedback, classes: Sequence[Label]) -> FeedbackOptions:
    assumed = None if feedback.assume is None else classes[feedback.assume]
    return {"label_delay": feedback.label_delay, "assume": assumed, "explore": feedback.explore}


def _read_share(given: float | str | None, find: Finder) -> float | str | None:
    if given is None:
        return None
    share = read_cost(given, option("explore"), or_probability(find))
    if not (isinstance(share, str) or 0 <= share <= 1):
        raise InputError(f"{option('explore')} must be a share from 0 to 1, such as 0.02 for 2%, or a formula for one")
    return share or None
