"""How decisions fall on each group of an audited column."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.evaluation.figures import Audit, AuditedGroup
from breakeven.evaluation.resampling import resample_actions
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from breakeven.stats.bootstrap import Resampled, Sums, interval
from breakeven.stats.rates import class_rates, confusion, defined, ratio
from breakeven.stats.scores import Scores
from breakeven.stats.significance import effective_counts, fisher_less

SMALL_GROUP = 30
# A ratio of exactly four fifths passes, however its division rounds.
FOUR_FIFTHS = 0.8 - 1e-12
# The chance that any group of a column is marked, where all are treated alike, is at most this.
FALSE_MARKS = 0.05

_RATES = ("flag_rate", "false_positive_rate", "false_negative_rate", "zero_one_loss")


def audit(scores: Scores, column: str, actions: Ints, policy: Policy) -> Audit:
    """Each group's figures with their intervals.

    The adverse impact ratio is a group's share of the policy's favourable choice over that of the reference group.
    With more than two classes, calibration is that of each row's most probable class.
    """
    costs, favourable = policy.costs, policy.favourable
    audited = policy.audited(column)
    # A row of no weight stands for no case, and a group of only such rows has no figures.
    counted = np.flatnonzero(scores.weights > 0)
    values = scores.audits[column][counted]
    present = np.unique(values).tolist()
    names = [name for name in dict.fromkeys((*audited.bands, *present)) if name in present]
    classes, choices = costs.constants.shape

    estimates, spreads, counts, sizes = [], [], [], []
    for seed, name in enumerate(names):
        rows = counted[values == name]
        own = replace(scores.take(rows), fixed_shares=False)
        matrix = confusion(own.classes, actions[rows], (classes, choices), own.weights)
        values_if = partial(_cost_and_gap, own, costs)
        estimates.append(_figures(Sums(matrix, own.weights[None] @ values_if(None, actions[rows])), costs, favourable))
        spreads.append(_figures(resample_actions(own, values_if, actions[rows], costs, seed), costs, favourable))
        counts.append(effective_counts(actions[rows] == favourable, own.weights, own.groups))
        sizes.append(len(rows))
    if classes > 2:
        return {"reference": None, "groups": list(map(_described, names, sizes, estimates, spreads))}

    large = [at for at, size in enumerate(sizes) if size >= min(SMALL_GROUP, max(sizes))]
    eligible = [names.index(audited.reference)] if audited.reference in names else large
    reference = max(eligible, key=lambda at: float(estimates[at]["favourable_rate"]))
    for figures in (estimates, spreads):
        for own_figures in figures:
            most = figures[reference]["favourable_rate"]
            own_figures["adverse_impact_ratio"] = ratio(own_figures["favourable_rate"], most)
    # Bonferroni's bound over each pair that could have been compared: the best of many is partly the luckiest.
    # One reference counts as two, which makes its tests two-sided.
    level = FALSE_MARKS / (max(len(eligible), 2) * max(len(names) - 1, 1))
    described = list(map(_described, names, sizes, estimates, spreads))
    for at, group in enumerate(described):
        group["p_value"] = chance = None if at == reference else fisher_less(counts[at], counts[reference])
        impact = group["adverse_impact_ratio"]
        group["adverse"] = chance is not None and impact is not None and chance < level and impact < FOUR_FIFTHS
    return {
        "reference": names[reference],
        "favourable_choice": favourable,
        "significance_level": level,
        "groups": described,
    }


def _cost_and_gap(scores: Scores, costs: Costs, actual: int | None, actions: Ints) -> Floats:
    """By row, the action's cost and the probability less the outcome, if the class were `actual` or else its own."""
    judged = 1 if scores.probabilities.shape[1] == 1 else scores.probabilities.argmax(axis=1)
    gaps = scores.probabilities.max(axis=1) - ((scores.classes if actual is None else actual) == judged)
    return np.column_stack((costs.of_scores(scores, actual)[np.arange(len(scores)), actions], gaps))


def _described(name: str, size: int, estimate: dict[str, Floats], spread: dict[str, Floats]) -> AuditedGroup:
    values = {figure: defined(value) for figure, value in estimate.items()}
    intervals = {figure: interval(spread[figure], value) for figure, value in values.items()}
    entry = {"group": name, "rows": size, "small": size < SMALL_GROUP, "adverse": False}
    return cast(AuditedGroup, entry | values | {"intervals": intervals})


def _figures(sums: Sums | Resampled, costs: Costs, favourable: int) -> dict[str, Floats]:
    """From confusion matrices, and sums of the cost and of the probability less the outcome."""
    matrix, totals = sums.weights, sums.values.sum(axis=-2)
    weight = matrix.sum(axis=(-1, -2))
    figures = {"cost_per_row": ratio(totals[..., 0], weight), "calibration_gap": ratio(totals[..., 1], weight)}
    if costs.two_way:
        rates = class_rates(matrix, 1)
        figures |= {name: rates[name] for name in _RATES}
    elif not costs.actions:
        figures["zero_one_loss"] = 1 - ratio(np.trace(matrix, axis1=-2, axis2=-1), weight)
    if matrix.shape[-2] == 2:
        figures["prevalence"] = ratio(matrix[..., 1, :].sum(axis=-1), weight)
        figures["mean_probability"] = figures["prevalence"] + figures["calibration_gap"]
        figures["favourable_rate"] = ratio(matrix[..., favourable].sum(axis=-1), weight)
    return figures
