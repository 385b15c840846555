"""Match an imported model's outputs to the labels of the held-out rows."""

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
_SIGNIFICANCE = 1e-4


def match_classes(
    model_classes: Sequence[Any], labels: Sequence[Label], margins: Floats, classes: Ints
) -> tuple[list[int], list[str]]:
    """Return the index of the model's class for each label, and remarks if it was inferred from the `margins`."""
    if len(model_classes) != len(labels):
        raise InputError(
            f"the model has {len(model_classes)} classes, but the target in {option('held_out')} has {len(labels)}"
        )
    if len(labels) == 2:
        margins = np.hstack((-margins, margins))
    finder = class_finder([str(label) for label in model_classes])
    order = [finder[label] for label in labels]
    if sorted(order) == list(range(len(labels))):
        by_name = [int(index) for index in order]
        _refuse_worse_than_chance(labels, margins[:, by_name], classes)
        return by_name, []
    if isinstance(model_classes[0], str):
        raise InputError(
            f"the model's classes are {', '.join(model_classes)}, but the target in {option('held_out')} holds "
            f"{', '.join(map(str, labels))}. Write the labels as the model was fitted on them"
        )
    # A model file knows its classes only by number. Each output is highest, on average, on the rows of its own class.
    means = np.array([margins[classes == label].mean(axis=0) for label in range(len(labels))])
    best: list[int] = linear_sum_assignment(means, maximize=True)[1].tolist()
    if len(labels) > 2 and best != np.argsort(np.argsort(labels)).tolist():
        raise InputError(
            "the model knows its classes only by number, and its answers do not fit the labels in sorted order. "
            f"Write the target in {option('held_out')} as {', '.join(map(str, model_classes))}"
        )
    pairs = ", ".join(f"{model_classes[index]} is {label}" for index, label in sorted(zip(best, labels, strict=True)))
    return best, [f"the model knows its classes only by number; by its answers on the calibration rows, {pairs}"]


def reorder_outputs(scorer: Exported, order: Sequence[int]) -> Exported:
    """Put the scorer's outputs in the labels' order. Two classes have one output, which is for the second."""
    if list(order) == sorted(order):
        return scorer
    if isinstance(scorer, Additive):
        sign, outputs = (-1, [0]) if len(order) == 2 else (1, order)
        base, values, slopes = (sign * a.take(outputs, axis=-1) for a in (scorer.base, scorer.values, scorer.slopes))
        return replace(scorer, base=base, values=values, slopes=slopes)
    if isinstance(scorer, Votes):
        assert isinstance(scorer.shares, Trees)
        return replace(scorer, shares=_reorder_trees(scorer.shares, order, total=1))
    if isinstance(scorer, Binned):
        return replace(scorer, trees=_reorder_trees(scorer.trees, order, total=0))
    return _reorder_trees(scorer, order, total=0)


def _reorder_trees(trees: Trees, order: Sequence[int], total: float) -> Trees:
    """Reorder the trees' outputs. With two classes the single output `x` becomes `total - x`."""
    if len(order) == 2:
        return replace(trees, base=total - trees.base, value=-trees.value)
    return replace(trees, base=trees.base.take(order), outputs=np.argsort(order)[trees.outputs])


def _refuse_worse_than_chance(labels: Sequence[Label], margins: Floats, classes: Ints) -> None:
    for i, label in enumerate(labels):
        if mannwhitneyu(margins[classes == i, i], margins[classes != i, i], alternative="less")[1] < _SIGNIFICANCE:
            raise InputError(
                f"the model ranks the rows of class {label} in {option('held_out')} worse than chance. "
                "Check that the target is coded, and the columns are ordered, as they were for fitting"
            )
