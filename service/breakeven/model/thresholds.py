"""A policy's cutoffs and what they cost on scored rows: the answers of `/threshold` and its curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from breakeven.compiled import Floats
from breakeven.decisions.policy import Policy
from breakeven.decisions.rates import class_rates, confusion, defined
from breakeven.decisions.scores import Scores
from breakeven.decisions.sweep import Sweep, cheapest, plateau
from breakeven.errors import InputError
from breakeven.features.labels import Label

CURVE_RATES = ("flag_rate", "true_positive_rate", "false_positive_rate", "precision", "accuracy")


def analyse(scores: Scores, policy: Policy, classes: Sequence[Label]) -> dict[str, Any]:
    costs = policy.costs
    choices = costs.actions or classes
    values = scores.values(costs.columns)
    actions = policy.decide_on(scores).actions
    weighted = costs.of_rows(scores.classes, values) * scores.weights[:, None]
    matrix = confusion(scores.classes, actions, (len(classes), len(choices)), scores.weights)
    weight = matrix.sum()
    answer: dict[str, Any] = {
        "threshold": policy.threshold,
        "method": policy.method,
        "costs": costs.describe(classes),
        "limits": policy.limits.bounds(),
        "rows": len(scores),
        "cost_per_row": float(np.take_along_axis(weighted, actions[:, None], axis=1).sum() / weight),
    }
    if not costs.two_way:
        shares = dict(zip(map(str, choices), (matrix.sum(axis=0) / weight).tolist(), strict=True))
        return answer | {"flag_rate": None, "empirical": None, "bands": policy.bands(), "action_rates": shares}
    rates = {name: defined(rate) for name, rate in class_rates(matrix, 1).items()}
    if costs.columns and policy.method == "limit":
        answer["least_gain"] = policy.least_gain
    empirical = empirical_cutoff(scores.sweeps[0], weighted, step_costs(scores.sweeps[0], weighted))
    return answer | {"flag_rate": rates["flag_rate"], "rates": rates, "empirical": empirical}


def step_costs(steps: Sweep, weighted: Floats) -> Floats:
    """The cost per row at each step. `weighted` is what passing and what flagging each row costs."""
    total: Floats = weighted[:, 0].sum() + steps.running(weighted[:, 1] - weighted[:, 0])
    return total / float(steps.positives[-1] + steps.negatives[-1])


def empirical_cutoff(steps: Sweep, weighted: Floats, costs: Floats) -> dict[str, Any]:
    """The one cutoff that would have cost least on these rows, and the range that cannot be told from it.

    `costs` is from `step_costs`.
    """
    best = cheapest(costs)
    first, last = plateau(steps, weighted[:, 1] - weighted[:, 0], best)
    return {
        "threshold": float(steps.cutoffs[best]),
        "cost_per_row": float(costs[best]),
        "range": steps.cutoffs[[last, first]].tolist(),
    }


def curve(scores: Scores, policy: Policy) -> dict[str, Any]:
    """At every hundredth, at every percentile of the scores, and at the policy's own threshold."""
    if not policy.costs.two_way:
        raise InputError("cost by cutoff needs two classes and two labels; give cost_fp and cost_fn for one")
    steps = scores.sweeps[0]
    weighted = policy.costs.of_rows(scores.classes, scores.values(policy.costs.columns)) * scores.weights[:, None]
    own = [] if policy.threshold is None else [policy.threshold]
    cutoffs = np.unique(np.concatenate((np.arange(101) / 100, percentile_cutoffs(steps), own)))
    return {"threshold": policy.threshold, "points": curve_points(steps, step_costs(steps, weighted), cutoffs)}


def percentile_cutoffs(steps: Sweep) -> Floats:
    return steps.cutoffs[np.unique(np.searchsorted(steps.flagged, np.linspace(0, steps.flagged[-1], 101)))]


def curve_points(steps: Sweep, costs: Floats, cutoffs: Floats) -> list[dict[str, Any]]:
    at = steps.step_of(cutoffs)
    rates = steps.rates(at)
    columns = {"threshold": cutoffs, "cost_per_row": costs[at]}
    columns |= {name: rates[name] for name in CURVE_RATES}
    return [dict(zip(columns, map(defined, point), strict=True)) for point in zip(*columns.values(), strict=True)]
