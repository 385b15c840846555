"""The fairness audit: decision rates, errors, costs and adverse impact for each group of a column."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.evaluation.figures import Audit, AuditedGroup
from breakeven.evaluation.resampling import resample_actions
from breakeven.features.labels import Label
from breakeven.policies.audited import NO_VALUE, Audited
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from breakeven.stats.bootstrap import Resampled, Sums, interval
from breakeven.stats.rates import class_rates, confusion, finite_or_none, ratio
from breakeven.stats.scores import Scores
from breakeven.stats.significance import Counts, effective_counts, fisher_less

SMALL_GROUP = 30
# A ratio of exactly four fifths passes, however its division rounds.
FOUR_FIFTHS = 0.8 - 1e-12
# The highest chance of marking any group of a column as adverse, when all are in fact treated alike.
FAMILYWISE_ERROR = 0.05

_RATES = ("flag_rate", "false_positive_rate", "false_negative_rate", "zero_one_loss")
# The figures that need no outcome, which are all that an audit can give if some outcomes are inferred.
_OF_DECISIONS = ("flag_rate", "favourable_rate", "mean_probability")


class GroupFigures(NamedTuple):
    """One group's rows, its effective counts of approvals and others, and its `group_rates` with their replicates."""

    size: int
    approvals: Counts
    estimate: dict[str, Floats]
    spread: dict[str, Floats]


def audits(scores: Scores, policy: Policy, classes: Sequence[Label]) -> dict[str, Audit]:
    """Audit the policy by each of the scores' audited columns."""
    actions = policy.decide_on(scores).actions
    results = {column: audit(scores, column, actions, policy) for column in scores.audits}
    if len(classes) == 2:
        for result in results.values():
            result["favourable"] = (policy.costs.actions or classes)[policy.favourable]
    return results


def audit(scores: Scores, column: str, actions: Ints, policy: Policy) -> Audit:
    """Audit one column: each group's figures with their intervals, and its test for adverse impact.

    With more than two classes, calibration is that of each row's most probable class.
    """
    costs, favourable = policy.costs, policy.favourable
    # A row of no weight stands for no case, and a group of only such rows has no figures.
    counted = np.flatnonzero(scores.weights > 0)
    values, groups = scores.audits[column][counted], {}
    for seed, name in enumerate(_in_order(np.unique(values).tolist(), policy.audited(column))):
        rows = counted[values == name]
        part = replace(scores.take(rows), fixed_shares=False)
        matrix = confusion(part.classes, actions[rows], (len(costs.cells), len(costs.cells[0])), part.weights)
        values_if = partial(_cost_and_gap, part, costs)
        groups[name] = GroupFigures(
            len(rows),
            effective_counts(actions[rows] == favourable, part.weights, part.groups),
            group_rates(Sums(matrix, part.weights[None] @ values_if(None, actions[rows])), costs, favourable),
            group_rates(resample_actions(part, values_if, actions[rows], costs, seed), costs, favourable),
        )
        if scores.inferred:
            for figures in (groups[name].estimate, groups[name].spread):
                figures.update({key: value * np.nan for key, value in figures.items() if key not in _OF_DECISIONS})
    return compare_groups(groups, column, policy)


def compare_groups(groups: Mapping[str, GroupFigures], column: str, policy: Policy) -> Audit:
    """Describe a column's groups, and test each for adverse impact.

    The adverse impact ratio is a group's share of the policy's favourable choice over that of the reference group.
    """
    audited, favourable, classes = policy.audited(column), policy.favourable, len(policy.costs.cells)
    names = _in_order(groups, audited)
    sizes, counts, estimates, spreads = zip(*map(groups.__getitem__, names), strict=True)
    if classes > 2:
        return {"reference": None, "groups": list(map(_group_entry, names, sizes, estimates, spreads))}

    large = [index for index, size in enumerate(sizes) if size >= min(SMALL_GROUP, max(sizes))]
    # The rows with no value are no group of people, so they are the reference only if there is no other.
    named = [index for index in large if names[index] != NO_VALUE] or large
    eligible = [names.index(audited.reference)] if audited.reference in names else named
    reference = max(eligible, key=lambda index: float(estimates[index]["favourable_rate"]))
    for figures in (estimates, spreads):
        for by_name in figures:
            reference_rate = figures[reference]["favourable_rate"]
            by_name["adverse_impact_ratio"] = ratio(by_name["favourable_rate"], reference_rate)
    # Bonferroni's bound over each pair that could have been compared: the best of many is partly the luckiest.
    # One reference counts as two, which makes its tests two-sided.
    level = FAMILYWISE_ERROR / (max(len(eligible), 2) * max(len(names) - 1, 1))
    described = list(map(_group_entry, names, sizes, estimates, spreads))
    for index, group in enumerate(described):
        group["p_value"] = p_value = None if index == reference else fisher_less(counts[index], counts[reference])
        impact = group["adverse_impact_ratio"]
        group["adverse"] = p_value is not None and impact is not None and p_value < level and impact < FOUR_FIFTHS
    return {
        "reference": names[reference],
        "favourable_choice": favourable,
        "significance_level": level,
        "groups": described,
    }


def _in_order(groups: Collection[str], audited: Audited) -> list[str]:
    """Sort groups: a number's bands from the lowest, and then the others by name."""
    return [name for name in dict.fromkeys((*audited.bands, *sorted(groups))) if name in groups]


def _cost_and_gap(scores: Scores, costs: Costs, actual: int | None, actions: Ints) -> Floats:
    """Each row's cost and calibration gap (probability minus outcome), for its true class or the class `actual`."""
    judged = 1 if scores.probabilities.shape[1] == 1 else scores.probabilities.argmax(axis=1)
    gaps = scores.probabilities.max(axis=1) - ((scores.classes if actual is None else actual) == judged)
    return np.column_stack((costs.of_scores(scores, actual)[np.arange(len(scores)), actions], gaps))


def _group_entry(name: str, size: int, estimate: dict[str, Floats], spread: dict[str, Floats]) -> AuditedGroup:
    values = {figure: finite_or_none(value) for figure, value in estimate.items()}
    intervals = {figure: interval(spread[figure], value) for figure, value in values.items()}
    entry = {"group": name, "rows": size, "small": size < SMALL_GROUP, "adverse": False}
    return cast(AuditedGroup, entry | values | {"intervals": intervals})


def group_rates(sums: Sums | Resampled, costs: Costs, favourable: int) -> dict[str, Floats]:
    """A group's rates, cost per row and calibration gap, from its confusion matrices and `_cost_and_gap` sums."""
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
