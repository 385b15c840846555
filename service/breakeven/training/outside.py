"""The cost-optimal cutoff for scores that came from some other model."""

from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, Unpack

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.costs import Costs
from breakeven.decisions.limits import cheapest_within
from breakeven.decisions.policy import Limits, Policy
from breakeven.decisions.sweep import Sweep, cheapest_bands
from breakeven.errors import InputError
from breakeven.features.labels import Label
from breakeven.model.evaluation import measure_actions
from breakeven.model.terms import Terms, read_costs, read_limits
from breakeven.model.thresholds import curve_points, empirical_cutoff, percentile_cutoffs, step_costs
from breakeven.scoring.calibration import LEAST
from breakeven.tables import ReadOptions, read_table
from breakeven.training.labelled import Roles, check_prevalence, number_column, read_classes, read_labelled


def threshold(
    data: Any,
    *,
    score: str,
    target: str,
    positive: Label | None = None,
    high_is_good: bool | None = None,
    weight: str | None = None,
    prevalence: float | None = None,
    reading: ReadOptions = ReadOptions(),  # noqa: B008  It is frozen.
    **terms: Unpack[Terms],
) -> dict[str, Any]:
    """The cutoff of least cost on these rows, among all that there are, with what it gives.

    Rows are flagged at `score >= threshold`, or at `score <= threshold` where high is good. Unless
    `high_is_good` says, scores from 0 to 1 are probabilities of `positive`, and other scores point the way
    that ranks the rows better than chance.
    """
    roles = Roles(target=target, weight=weight)
    table = read_table(data, reading, expect=[score, target], unused=None)
    classes = read_classes(table, target, positive)
    if len(classes) > 2:
        raise InputError(f"one score separates two classes, but --target {target} holds {len(classes)}")
    check_prevalence(prevalence, classes)
    costs = read_costs(terms, classes, table.find)
    values = number_column(table, score, "--score")
    scores = read_labelled(table, roles, classes, costs).scores(np.arange(len(values)), values[:, None], prevalence)
    probabilities = bool(values.min() >= 0 and values.max() <= 1 and not high_is_good)
    if high_is_good is None:
        high_is_good = not probabilities and scores.sweeps[0].auc < 0.5
    sign = -1.0 if high_is_good else 1.0
    scores = replace(scores, probabilities=-scores.probabilities) if high_is_good else scores
    steps = scores.sweeps[0]

    cost_values = scores.values(costs.columns)
    weighted = costs.of_rows(scores.classes, cost_values) * scores.weights[:, None]
    limits = read_limits(terms, costs)
    if costs.two_way:
        answer, actions = _one_cutoff(steps, weighted, limits, terms.get("threshold"), sign)
    else:
        answer, actions = _bands(steps, weighted, costs, cost_values.mean(axis=0), sign)
    answer = {"flag_when": "score <= threshold" if high_is_good else "score >= threshold", **answer}
    answer |= {"costs": costs.describe(classes), "rows": len(scores)}
    answer |= measure_actions(scores, actions, costs, classes)
    answer |= {"cost_per_row": answer["cost"]["per_row"], "flag_rate": answer["rates"].get("flag_rate"), "bayes": None}
    if probabilities:
        policy = Policy(costs)
        chosen = policy.choose(np.clip(scores.probabilities, LEAST, 1 - LEAST), cost_values)[0]
        cost = np.take_along_axis(weighted, chosen[:, None], axis=1).sum() / scores.weights.sum()
        answer["bayes"] = {"threshold": policy.threshold, "bands": policy.bands(), "cost_per_row": float(cost)}
    return answer


def _one_cutoff(
    steps: Sweep, weighted: Floats, limits: Limits, fixed: float | None, sign: float
) -> tuple[dict[str, Any], Ints]:
    empirical = empirical_cutoff(steps, weighted)
    if fixed is not None:
        if not np.isfinite(fixed):
            raise InputError("--threshold must be a finite number")
        method, cutoff = "fixed", sign * fixed
    elif limits.given():
        method, cutoff = "limit", steps.cutoffs[cheapest_within(limits, steps, step_costs(steps, weighted))]
    else:
        method, cutoff = "empirical", empirical["threshold"]
    actions = np.zeros(len(weighted), dtype=np.int64)
    actions[steps.order[: steps.flagged[steps.step_of(cutoff)]]] = 1
    empirical |= {"threshold": sign * empirical["threshold"], "range": sorted(sign * c for c in empirical["range"])}
    points = curve_points(steps, weighted, percentile_cutoffs(steps))
    return {
        "threshold": float(sign * cutoff),
        "method": method,
        "limits": limits.given(),
        "empirical": empirical,
        "curve": [point | {"threshold": sign * point["threshold"]} for point in points],
    }, actions


def _bands(steps: Sweep, weighted: Floats, costs: Costs, typical: Floats, sign: float) -> tuple[dict[str, Any], Ints]:
    """`typical` holds the cost columns' means. The action that suits positives best takes the riskiest scores."""
    negative, positive = costs.of_rows(np.arange(2), np.tile(typical, (2, 1)))
    order = np.argsort(positive - negative, kind="stable")
    edges = [0, *cheapest_bands(steps, weighted[:, order]), len(steps.cutoffs) - 1]
    actions, bands = np.empty(len(weighted), dtype=np.int64), []
    for action, (first, last) in zip(order.tolist(), pairwise(edges), strict=True):
        if last > first:
            actions[steps.order[steps.flagged[first] : steps.flagged[last]]] = action
            low, high = sorted((sign * steps.cutoffs[[first + 1, last]]).tolist())
            bands.append({"action": (costs.actions or ())[action], "from": low, "through": high})
    return {"threshold": None, "method": "empirical", "bands": sorted(bands, key=itemgetter("from"))}, actions
