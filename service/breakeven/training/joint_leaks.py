"""Detect target leaks that no single column reveals, such as the principal repaid beside the amount lent.

A quick model is fitted with all the features, and again without those that it relies on most. If it is near perfect
with them and ordinary without one or two, those were probably recorded after the outcome.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.leaks import FEWEST_IN_A_CLASS, leak_error, sample_by_class
from breakeven.datasets.rows import Rows
from breakeven.scoring.calibration import uncalibrated
from breakeven.stats.rates import brier, log_loss
from breakeven.stats.scores import Scores
from breakeven.training.calibrate import fit_calibration
from breakeven.training.families.additive import Logistic
from breakeven.training.families.boosting import Boosting
from breakeven.training.families.contract import Fit

# With rare positives an honest model can have an AUC of 0.99 and still be wrong about most of what it flags. So the
# limits are also on Brier skill: the share of the labels' variance that the probabilities explain.
NEAR_PERFECT_AUC, NEAR_PERFECT_SKILL = 0.98, 0.82
ORDINARY_AUC, ORDINARY_SKILL = 0.9, 0.5

_FITTED_PER_CLASS, _SCORED_PER_CLASS, _BOOSTING_ROUNDS = 2000, 50_000, 100
# How many of a model's most important features are tried for removal.
_SUSPECTS = 2


class _Probe(NamedTuple):
    """A quick model's AUC and Brier skill on held-out rows, and its most important features."""

    auc: float
    skill: float
    top_features: list[str]

    @property
    def is_ordinary(self) -> bool:
        """Whether the model's AUC and skill are low enough to be believable without a leak."""
        return self.auc < ORDINARY_AUC and self.skill < ORDINARY_SKILL


def refuse_joint_leak(rows: Rows, kept: Collection[str]) -> None:
    """Raise `InputError` if one or two features make the model near perfect, unless the user has `kept` one."""
    halves = rows.parts(2, seed=0)
    counts = np.bincount(2 * rows.classes + halves, minlength=2 * len(rows.labels))
    if counts.min() < FEWEST_IN_A_CLASS / 2 or set(rows.schema.names) <= set(kept):
        return
    full = _probe(rows, halves, ())
    if full.auc < NEAR_PERFECT_AUC or full.skill < NEAR_PERFECT_SKILL:
        return
    # A table of two features that needs both is no sign of a leak, so two must remain.
    removable = len(rows.schema.features) - 2
    singles = {name: _probe(rows, halves, (name,)) for name in full.top_features if removable >= 1}
    ordinary_without = {name for name, probe in singles.items() if probe.is_ordinary}
    pairs = {frozenset((first, second)) for first, probe in singles.items() for second in probe.top_features}
    tried: dict[tuple[str, ...], _Probe] = {(name,): probe for name, probe in singles.items()}
    if removable >= 2:
        tried |= {tuple(sorted(pair)): _probe(rows, halves, pair) for pair in pairs if not pair & ordinary_without}
    ordinary = {names: probe for names, probe in tried.items() if probe.is_ordinary}
    if not ordinary:
        return
    # Without the amount lent, the principal repaid still tells something. Removing the leak leaves the least skill.
    names = min(ordinary, key=lambda names: (ordinary[names].skill, names))
    if not set(names) & set(kept):
        them = "it" if len(names) == 1 else "them"
        evidence = f"a model has an AUC of {full.auc:.3f} with {them}, and {ordinary[names].auc:.2f} without"
        raise leak_error(names, evidence)


def _probe(rows: Rows, halves: Ints, without: Collection[str]) -> _Probe:
    """Measure the better of a linear model and boosted trees, by two-fold cross-validation, `without` some features."""
    columns = [index for index, name in enumerate(rows.schema.names) if name not in without]
    schema = replace(rows.schema, features=tuple(rows.schema.features[index] for index in columns))
    sides = [np.flatnonzero(halves == half) for half in (0, 1)]

    def sample(side: Ints, size: int) -> Rows:
        drawn = rows.take(side[sample_by_class(rows.classes[side], size)])
        # Each row stands for those of its class that were not drawn.
        factors = np.bincount(rows.classes[side]) / np.bincount(drawn.classes)
        weights = drawn.weights * factors[drawn.classes]
        return replace(drawn, schema=schema, matrix=drawn.matrix[:, columns], weights=weights, codes={})

    fitted = [sample(side, _FITTED_PER_CLASS) for side in sides]
    scored = [sample(side, _SCORED_PER_CLASS) for side in reversed(sides)]
    classes, weights = (np.concatenate([getattr(part, name) for part in scored]) for name in ("classes", "weights"))
    results = []
    for first, second in zip(*map(_fit_linear_and_trees, fitted), strict=True):
        margins = np.concatenate((first.margins(scored[0].matrix), second.margins(scored[1].matrix)))
        probabilities = fit_calibration(margins, classes, weights, floor=False).probabilities(margins)
        results.append((brier(probabilities, classes, weights), probabilities, first))
    error, probabilities, fit = min(results, key=lambda result: result[0])
    shares = np.bincount(classes, weights)[-rows.outputs :] / weights.sum()
    auc = float(np.mean([steps.auc for steps in Scores(probabilities, classes, weights).sweeps]))
    return _Probe(auc, 1 - error / float(shares @ (1 - shares)), _most_important_features(fit, fitted[1]))


def _fit_linear_and_trees(rows: Rows) -> tuple[Fit, Fit]:
    rows = replace(rows, weights=np.ones(len(rows)))
    linear, trees = Logistic(rows), Boosting(rows, 0, {}, deep=True)
    return linear.fit(rows, len(linear.settings) - 1), trees.fit_rounds(rows, _BOOSTING_ROUNDS)


def _most_important_features(fit: Fit, held_out: Rows) -> list[str]:
    """Name the `_SUSPECTS` features of highest permutation importance."""
    order, scorer = np.random.default_rng(0).permutation(len(held_out)), fit.export()

    def loss_when_shuffled(column: int) -> float:
        matrix: Floats = held_out.matrix.copy()
        matrix[:, column] = matrix[order, column]
        probabilities = uncalibrated(held_out.outputs).probabilities(scorer.margins(matrix))
        return log_loss(probabilities, held_out.classes, np.ones(len(held_out)))

    ranked = sorted(range(held_out.matrix.shape[1]), key=loss_when_shuffled, reverse=True)
    return [held_out.schema.names[column] for column in ranked[:_SUSPECTS]]
