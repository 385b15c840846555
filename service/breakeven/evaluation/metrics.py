"""How a policy does on labelled rows: the answer of `/metrics`."""

from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.evaluation.audit import audits
from breakeven.evaluation.figures import (
    ActionFigures,
    ConfusionMatrix,
    Evaluation,
    Figure,
    Interval,
    ModelFigures,
    Money,
    OptionalFigures,
)
from breakeven.evaluation.resampling import resample_actions
from breakeven.evaluation.rule_prices import rule_prices
from breakeven.features.labels import Label
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from breakeven.stats.bootstrap import Resampled, interval, long_tailed_interval, resample
from breakeven.stats.rates import brier, class_rates, confusion, finite_or_none, log_loss, ratio
from breakeven.stats.scores import Scores
from breakeven.stats.sweep import Sweep

ROC_POINTS = 1000
# With fewer cases of a class, the standard error of its AUC can pass 0.1, and one case moves a mean over the classes.
FEWEST_TO_RANK = 10
# The placement values of one prior case of each class, which keep a perfect AUC's interval from having zero width.
_RANKED_WRONG_OR_RIGHT = np.array([[[0.0], [1.0]]] * 2)


class RocPoint(TypedDict):
    threshold: float
    false_positive_rate: Figure
    true_positive_rate: Figure


class RocCurve(TypedDict, total=False):
    auc: Figure
    points: list[RocPoint]


class RocCurves(RocCurve, total=False):
    """The ROC curve of a model with two classes, or else one for each class against the rest."""

    by_class: dict[str, RocCurve]


def evaluate(scores: Scores, policy: Policy, classes: Sequence[Label]) -> Evaluation:
    """All the figures of a policy on labelled rows.

    `scores` must not be empty. Rates and costs are weighted. Every interval is a 95% bootstrap interval.
    """
    costs, ruled, actions = policy.costs, policy.ruled_actions(scores), policy.decide_on(scores).actions
    extras: OptionalFigures = {"rules": rule_prices(scores, policy)} if policy.rules else {}
    figures = measure_model(scores, actions, costs, classes, policy.threshold)
    if len(classes) == 2:
        extras["mean_probability"] = scores.mean_probability
    if costs.two_way:
        at_half = np.where(ruled < 0, scores.probabilities[:, 0] >= 0.5, ruled)
        figures["cost"]["at_half"] = float(scores.weights @ costs.paid(scores, at_half))
    if scores.audits:
        extras["audit"] = audits(scores, policy, classes)
    return {"rows": len(scores), **figures, **extras}


def measure_model(
    scores: Scores, actions: Ints, costs: Costs, classes: Sequence[Label], threshold: float | None
) -> ModelFigures:
    """The figures of `measure_actions`, plus the threshold, log loss and Brier score."""
    return {
        "threshold": threshold,
        **measure_actions(scores, actions, costs, classes, FEWEST_TO_RANK),
        "log_loss": log_loss(scores.probabilities, scores.classes, scores.weights),
        "brier": brier(scores.probabilities, scores.classes, scores.weights),
    }


def measure_actions(
    scores: Scores, actions: Ints, costs: Costs, classes: Sequence[Label], fewest_to_rank: int = 1
) -> ActionFigures:
    """The confusion matrix, rates, AUC and money of some actions. The scores need not be probabilities."""
    by_action, shape = cache(partial(costs.of_scores, scores)), (len(classes), len(costs.actions or classes))
    replicates = resample_actions(scores, lambda actual, taken: money_terms(by_action(actual), taken), actions, costs)
    totals = scores.weights @ money_terms(by_action(None), actions)
    counts, weighted = (confusion(scores.classes, actions, shape, weights) for weights in (None, scores.weights))
    return action_figures(
        counts, weighted, totals, replicates, area_under_curve(scores, fewest_to_rank), costs, classes
    )


def action_figures(
    counts: Ints,
    weighted: Floats,
    totals: Floats,
    replicates: Resampled,
    auc: tuple[Figure, Interval],
    costs: Costs,
    classes: Sequence[Label],
) -> ActionFigures:
    """The figures of some actions, from their confusion matrices, their summed `money_terms` and their replicates."""
    choices, width = costs.actions or classes, len(totals)
    rates = {name: finite_or_none(rate) for name, rate in rates_of(weighted, costs).items()}
    total, per_row, saved, savings = amounts = list(map(finite_or_none, money_of(totals)))
    total_interval, per_row_interval, saved_interval, savings_interval = money_intervals(
        amounts, replicates.values[..., :width].sum(axis=1), replicates.nudged[..., :width].sum(axis=1), costs
    )
    answer: ActionFigures = {
        "confusion_matrix": confusion_matrix(counts, weighted, costs, classes),
        "rates": rates,
        "rate_intervals": {
            name: interval(spread, rates[name]) for name, spread in rates_of(replicates.weights, costs).items()
        },
        "auc": auc[0],
        "auc_interval": auc[1],
        "cost": Money(
            total=total,
            per_row=per_row,
            saved=saved,
            savings=savings,
            total_interval=total_interval,
            per_row_interval=per_row_interval,
            saved_interval=saved_interval,
            savings_interval=savings_interval,
            blankets=dict(zip(map(str, choices), totals[3:].tolist(), strict=True)),
            perfect_foresight=float(totals[2]),
        ),
    }
    if not costs.two_way and not costs.actions:
        answer["by_class"] = {
            str(label): {name: finite_or_none(rate) for name, rate in class_rates(weighted, index).items()}
            for index, label in enumerate(classes)
        }
    return answer


def ranked_classes(scores: Scores, fewest: int = FEWEST_TO_RANK) -> dict[int, Sweep]:
    """The sweep of each class that counts in the AUC. With two classes, only the positive one counts.

    With more, a class needs `fewest` cases, and the other classes need as many between them.
    """
    if len(scores.sweeps) == 1:
        return {1: scores.sweeps[0]} if np.isfinite(scores.sweeps[0].auc) else {}
    counts = np.bincount(scores.classes[scores.weights > 0], minlength=len(scores.sweeps))
    enough = np.minimum(counts, counts.sum() - counts) >= fewest
    return {label: steps for label, steps in enumerate(scores.sweeps) if enough[label]}


def mean_auc(scores: Scores, fewest: int = FEWEST_TO_RANK) -> Figure:
    """The AUC. With more than two classes, it is the mean one-against-the-rest AUC of the `ranked_classes`."""
    ranked = ranked_classes(scores, fewest)
    return float(np.mean([steps.auc for steps in ranked.values()])) if ranked else None


def area_under_curve(scores: Scores, fewest: int = FEWEST_TO_RANK) -> tuple[Figure, Interval]:
    """The `mean_auc` and its 95% bootstrap interval."""
    if (auc := mean_auc(scores, fewest)) is None:
        return None, None
    spreads, one_cell = [], np.zeros(len(scores), np.int64)
    for label, steps in ranked_classes(scores, fewest).items():
        placements = steps.placements(scores.classes == label)[:, None]
        sums = resample(scores, placements, label=label, cells=one_cell, width=2, imagined=_RANKED_WRONG_OR_RIGHT)
        # To first order, a resample's AUC moves with each side's mean placement.
        spreads.append(ratio(sums.values[..., 0], sums.weights.sum(axis=2)).sum(axis=1) - steps.auc)
    return auc, interval(np.clip(np.mean(spreads, axis=0), 0, 1), auc)


def roc(scores: Scores, classes: Sequence[Label]) -> RocCurves:
    """The ROC curve, thinned evenly to at most `ROC_POINTS` points. With more than two classes, one per class."""
    curves: list[RocCurve] = []
    for steps in scores.sweeps:
        kept = np.unique(np.linspace(0, len(steps.cutoffs) - 1, ROC_POINTS).round().astype(np.int64))
        rates = steps.rates(kept)
        points: list[RocPoint] = [
            {"threshold": cutoff, "false_positive_rate": finite_or_none(x), "true_positive_rate": finite_or_none(y)}
            for cutoff, x, y in zip(
                steps.cutoffs[kept].tolist(), rates["false_positive_rate"], rates["true_positive_rate"], strict=True
            )
        ]
        curves.append({"auc": finite_or_none(steps.auc), "points": points})
    if len(curves) == 1:
        return {"auc": curves[0]["auc"], "points": curves[0]["points"]}
    return {"by_class": dict(zip(map(str, classes), curves, strict=True))}


def confusion_matrix(counts: Ints, weighted: Floats, costs: Costs, classes: Sequence[Label]) -> ConfusionMatrix:
    """Label the plain and `weighted` counts of rows by actual class and decision."""
    matrix: ConfusionMatrix = {
        "labels": list(classes),
        "rows": "actual",
        "columns": "action" if costs.actions else "predicted",
        "counts": counts.tolist(),
        "weighted_counts": weighted.tolist(),
    }
    if costs.actions:
        matrix["actions"] = list(costs.actions)
    if costs.two_way:
        matrix["tn"], matrix["fp"], matrix["fn"], matrix["tp"] = counts.ravel().tolist()
    return matrix


def rates_of(matrix: Floats, costs: Costs) -> dict[str, Floats]:
    """The rates that suit this kind of costs, from confusion matrices in the last two axes."""
    if costs.two_way:
        return class_rates(matrix, 1)
    total = matrix.sum(axis=(-1, -2))
    if costs.actions:
        return {f"{action}_rate": ratio(matrix[..., i].sum(axis=-1), total) for i, action in enumerate(costs.actions)}
    accuracy = ratio(np.trace(matrix, axis1=-2, axis2=-1), total)
    return {"accuracy": accuracy, "zero_one_loss": 1 - accuracy}


def money_terms(by_action: Floats, actions: Ints) -> Floats:
    """The columns to sum for `money_of`: 1, the cost paid, the cost with perfect foresight, each action's cost."""
    taken = by_action[np.arange(len(actions)), actions]
    return np.stack((np.ones(len(actions)), taken, reduce(np.minimum, by_action.T), *by_action.T)).T


def money_of(totals: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The total cost, cost per row, `saved = baseline - cost` and `savings = saved / (baseline - perfect)`."""
    weight, cost, perfect = totals[..., 0], totals[..., 1], totals[..., 2]
    baseline = totals[..., 3:].min(axis=-1)  # The best single choice. `totals` are weighted sums of `money_terms`.
    saved = baseline - cost
    return cost, cost / weight, saved, ratio(saved, baseline - perfect)


def money_intervals(
    amounts: Sequence[Figure], replicates: Floats, nudged: Floats, costs: Costs
) -> tuple[Interval, Interval, Interval, Interval]:
    """The 95% intervals of the four `amounts` from `money_of`, given the same sums for each bootstrap replicate."""
    spreads, pulls = money_of(replicates), money_of(nudged)
    ends = map(long_tailed_interval, spreads, pulls, amounts) if costs.columns else map(interval, spreads, amounts)
    total, per_row, saved, savings = ends
    return total, per_row, saved, savings and [min(end, 1.0) for end in savings]
