"""How decisions fall on each group of an audited column."""

from dataclasses import replace
from typing import cast

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.bootstrap import Resampled, Sums, interval, resample_actions
from breakeven.decisions.costs import Costs
from breakeven.decisions.figures import Audit, AuditedGroup
from breakeven.decisions.rates import class_rates, confusion, defined, ratio
from breakeven.decisions.scores import Scores

SMALL_GROUP = 30

_RATES = ("flag_rate", "false_positive_rate", "false_negative_rate", "zero_one_loss")


def audit(scores: Scores, column: str, actions: Ints, costs: Costs) -> Audit:
    """Each group's figures with their intervals.

    The adverse impact ratio is a group's share of the favourable choice over that of the group most favoured,
    leaving aside groups too small to be the reference. The favourable choice is the one that suits a negative.
    With more than two classes, calibration is that of each row's most probable class.
    """
    # A row of no weight stands for no case, and a group of only such rows has no figures.
    counted = np.flatnonzero(scores.weights > 0)
    names, members = np.unique(scores.audits[column][counted], return_inverse=True)
    classes, choices = costs.constants.shape
    judged = 1 if classes == 2 else scores.probabilities.argmax(axis=1)
    gaps = scores.probabilities.max(axis=1) - (scores.classes == judged)
    by_row = np.column_stack((scores.cost_of(actions=actions, costs=costs), gaps))
    negatives = np.zeros(len(scores), dtype=np.int64)
    favourable = int((scores.weights @ costs.of_rows(negatives, scores.values(costs.columns))).argmin())
    favourable = 0 if costs.two_way else favourable

    estimates, spreads = [], []
    for group in range(len(names)):
        rows = counted[members == group]
        groups = None if scores.groups is None else scores.groups[rows]
        own = replace(
            scores,
            probabilities=scores.probabilities[rows],
            classes=scores.classes[rows],
            weights=scores.weights[rows],
            groups=groups,
            fixed_shares=False,
        )
        matrix = confusion(own.classes, actions[rows], (classes, choices), own.weights)
        estimates.append(_figures(Sums(matrix, own.weights[None] @ by_row[rows]), costs, favourable))
        spreads.append(_figures(resample_actions(own, by_row[rows], actions[rows], costs, group), costs, favourable))

    sizes = np.bincount(members)
    reference = None
    if classes == 2:
        large = sizes >= min(SMALL_GROUP, sizes.max())
        reference = int(np.where(large, np.nan_to_num([e["favourable_rate"] for e in estimates]), -1).argmax())
        for figures in (estimates, spreads):
            for own_figures in figures:
                most = figures[reference]["favourable_rate"]
                own_figures["adverse_impact_ratio"] = ratio(own_figures["favourable_rate"], most)
    described = []
    for name, size, estimate, spread in zip(names.tolist(), sizes.tolist(), estimates, spreads, strict=True):
        values = {figure: defined(value) for figure, value in estimate.items()}
        intervals = {figure: interval(spread[figure], value) for figure, value in values.items()}
        entry = {"group": name, "rows": size, "small": size < SMALL_GROUP, **values, "intervals": intervals}
        described.append(cast(AuditedGroup, entry))
    if reference is None:
        return {"reference": None, "groups": described}
    return {"reference": str(names[reference]), "favourable_choice": favourable, "groups": described}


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
