"""Which of a model's outputs is for which of the held-out labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import mannwhitneyu

from breakeven.compiled import Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.labels import Label, class_finder
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Binned, Votes
from breakeven.scoring.trees import Trees
from breakeven.training.importers.contract import Exported

# The chance of refusing a model that is merely no better than chance.
_FALSE_ALARM = 1e-4


def match_classes(
    theirs: Sequence[Any], labels: Sequence[Label], margins: Floats, classes: Ints
) -> tuple[list[int], list[str]]:
    """The model's class for each label, and what to tell of how it was found. The rows are those that calibrate."""
    if len(theirs) != len(labels):
        raise InputError(
            f"the model has {len(theirs)} classes, but the target in {option('held_out')} has {len(labels)}"
        )
    if len(labels) == 2:
        margins = np.hstack((-margins, margins))
    finder = class_finder([str(label) for label in theirs])
    order = [finder[label] for label in labels]
    if sorted(order) == list(range(len(labels))):
        named = [int(place) for place in order]
        _refuse_backwards(labels, margins[:, named], classes)
        return named, []
    if isinstance(theirs[0], str):
        raise InputError(
            f"the model's classes are {', '.join(theirs)}, but the target in {option('held_out')} holds "
            f"{', '.join(map(str, labels))}. Write the labels as the model was fitted on them"
        )
    # A model file knows its classes only by number. Each output is highest, on average, on the rows of its own class.
    means = np.array([margins[classes == label].mean(axis=0) for label in range(len(labels))])
    best: list[int] = linear_sum_assignment(means, maximize=True)[1].tolist()
    if len(labels) > 2 and best != np.argsort(np.argsort(labels)).tolist():
        raise InputError(
            "the model knows its classes only by number, and its answers do not fit the labels in sorted order. "
            f"Write the target in {option('held_out')} as {', '.join(map(str, theirs))}"
        )
    pairs = ", ".join(f"{theirs[place]} is {label}" for place, label in sorted(zip(best, labels, strict=True)))
    return best, [f"the model knows its classes only by number; by its answers on the calibration rows, {pairs}"]


def in_order(scorer: Exported, order: Sequence[int]) -> Exported:
    """The scorer with its outputs in the labels' order. Of two classes there is one output, for the second."""
    if list(order) == sorted(order):
        return scorer
    if isinstance(scorer, Additive):
        sign, outputs = (-1, [0]) if len(order) == 2 else (1, order)
        base, values, slopes = (sign * a.take(outputs, axis=-1) for a in (scorer.base, scorer.values, scorer.slopes))
        return replace(scorer, base=base, values=values, slopes=slopes)
    if isinstance(scorer, Votes):
        assert isinstance(scorer.shares, Trees)
        return replace(scorer, shares=_trees_in_order(scorer.shares, order, total=1))
    if isinstance(scorer, Binned):
        return replace(scorer, trees=_trees_in_order(scorer.trees, order, total=0))
    return _trees_in_order(scorer, order, total=0)


def _trees_in_order(trees: Trees, order: Sequence[int], total: float) -> Trees:
    """`total` is what the scores of two classes add up to."""
    if len(order) == 2:
        return replace(trees, base=total - trees.base, value=-trees.value)
    return replace(trees, base=trees.base.take(order), outputs=np.argsort(order)[trees.outputs])


def _refuse_backwards(labels: Sequence[Label], margins: Floats, classes: Ints) -> None:
    for at, label in enumerate(labels):
        if mannwhitneyu(margins[classes == at, at], margins[classes != at, at], alternative="less")[1] < _FALSE_ALARM:
            raise InputError(
                f"the model ranks the rows of class {label} in {option('held_out')} worse than chance. "
                "Check that the target is coded, and the columns are ordered, as they were for fitting"
            )
