"""A policy's cutoffs and what they cost on scored rows: the answers of `/threshold` and its curve."""

from collections.abc import Sequence
from typing import Annotated, NotRequired, TypedDict, cast

import numpy as np
from msgspec import Meta

from breakeven.compiled import Floats
from breakeven.errors import InputError, option
from breakeven.evaluation.figures import EmpiricalCutoff, Figure, PolicyAnalysis, Rates
from breakeven.features.labels import Label
from breakeven.policies.policy import Policy
from breakeven.policies.rating import points_at_cutoff
from breakeven.stats.rates import class_rates, confusion, finite_or_none
from breakeven.stats.scores import Scores
from breakeven.stats.sweep import Sweep, cheapest, plateau


class CurvePoint(TypedDict):
    threshold: float
    cost_per_row: Figure
    flag_rate: Figure
    true_positive_rate: Figure
    false_positive_rate: Figure
    precision: Figure
    accuracy: Figure
    approval_rate: Figure
    bad_rate: Annotated[Figure, Meta(description="The share of the approved rows that are of the other class")]
    points: NotRequired[Annotated[int | None, Meta(description="The most points at which a row is flagged")]]


class CostCurve(TypedDict):
    """The cost and rates at a range of cutoffs, with the policy's own cutoff."""

    threshold: Figure
    points: list[CurvePoint]
    inferred_rows: NotRequired[int]


def analyse_policy(scores: Scores, policy: Policy, classes: Sequence[Label]) -> PolicyAnalysis:
    """Describe a policy and its cost and rates on scored rows, as `/threshold` answers."""
    costs = policy.costs
    choices = costs.actions or classes
    actions = policy.decide_on(scores).actions
    matrix = confusion(scores.classes, actions, (len(classes), len(choices)), scores.weights)
    weight = matrix.sum()
    answer: PolicyAnalysis = {
        "threshold": policy.threshold,
        "method": policy.method,
        "costs": costs.describe(classes),
        "limits": policy.limits.bounds(),
        "rows": len(scores),
        "cost_per_row": float((costs.paid(scores, actions) * scores.weights).sum() / weight),
        "flag_rate": None,
        "empirical": None,
    }
    if scores.inferred:
        answer["inferred_rows"] = scores.inferred
    if not costs.two_way:
        shares: Rates = dict(zip(map(str, choices), (matrix.sum(axis=0) / weight).tolist(), strict=True))
        answer["bands"], answer["action_rates"] = policy.bands(), shares
        if policy.caps:
            answer["max_rate"] = {
                str(choices[cap.action]): {"share": cap.share, "worth_of_one_more": cap.price} for cap in policy.caps
            }
        return answer
    rates = {name: finite_or_none(rate) for name, rate in class_rates(matrix, 1).items()}
    if costs.columns and policy.method == "limit":
        answer["least_gain"] = policy.least_gain
    if policy.threshold is None:
        answer["threshold_range"] = threshold_range(scores, policy)
    steps, weighted = cutoff_sweep(scores, policy)
    empirical = empirical_cutoff(steps, weighted, step_costs(steps, weighted))
    return answer | {"flag_rate": rates["flag_rate"], "rates": rates, "empirical": empirical}


def threshold_range(scores: Scores, policy: Policy) -> list[float]:
    """The lowest and highest threshold among rows with anything at stake."""
    at_stake = sum(np.ptp(policy.costs.of_scores(scores, actual), axis=1) for actual in (0, 1))
    thresholds = policy.decide_on(scores).thresholds[(at_stake > 0) | ~np.any(at_stake)]
    low, high = thresholds.min(), thresholds.max()
    # Rounded to four digits, so that proportional costs give equal ends.
    return [float(f"{end:.4g}") for end in (low, low if np.isclose(low, high, rtol=1e-9, atol=0) else high)]


def cutoff_sweep(scores: Scores, policy: Policy) -> tuple[Sweep, Floats]:
    """The sweep over shared cutoffs, and each row's weighted cost if passed and if flagged. Rules still apply."""
    weighted = policy.costs.of_scores(scores) * scores.weights[:, None]
    ruled = policy.ruled_actions(scores)
    rows = np.flatnonzero(ruled >= 0)
    weighted[rows] = weighted[rows, ruled[rows], None]
    return scores.sweeps[0].overruled(ruled, scores.classes == 1, scores.weights), weighted


def step_costs(steps: Sweep, weighted: Floats) -> Floats:
    """The cost per row at each step. `weighted` is what passing and what flagging each row costs."""
    total: Floats = weighted[:, 0].sum() + steps.running(weighted[:, 1] - weighted[:, 0])
    return total / sum(steps.totals)


def empirical_cutoff(steps: Sweep, weighted: Floats, costs: Floats) -> EmpiricalCutoff:
    """The cheapest cutoff in hindsight, and the range that is not significantly worse, given the `step_costs`."""
    best = cheapest(costs)
    first, last = plateau(steps, weighted[:, 1] - weighted[:, 0], best)
    return {
        "threshold": float(steps.cutoffs[best]),
        "cost_per_row": float(costs[best]),
        "range": steps.cutoffs[[last, first]].tolist(),
    }


def curve(scores: Scores, policy: Policy, cutoffs: Floats | None = None) -> CostCurve:
    """Cost and rates at `cutoffs`: by default every hundredth, every percentile of the scores and the policy's own."""
    if not policy.costs.two_way:
        raise InputError(
            f"cost by cutoff needs two classes and two labels; give {option('cost_fp')} and {option('cost_fn')} for one"
        )
    steps, weighted = cutoff_sweep(scores, policy)
    if cutoffs is None:
        current = [] if policy.threshold is None else [policy.threshold]
        cutoffs = np.unique(np.concatenate((np.arange(101) / 100, percentile_cutoffs(steps), current)))
    points = curve_points(steps, step_costs(steps, weighted), cutoffs, policy.favourable)
    if scale := policy.rating.scale:
        for point in points:
            point["points"] = points_at_cutoff(scale, point["threshold"])
    answer: CostCurve = {"threshold": policy.threshold, "points": points}
    return answer | {"inferred_rows": scores.inferred} if scores.inferred else answer


def percentile_cutoffs(steps: Sweep) -> Floats:
    """The distinct cutoffs that flag about 0%, 1%, ..., 100% of the rows."""
    return steps.cutoffs[np.unique(np.searchsorted(steps.flagged, np.linspace(0, steps.flagged[-1], 101)))]


def curve_points(steps: Sweep, costs: Floats, cutoffs: Floats, favourable: int = 0) -> list[CurvePoint]:
    indices = steps.step_of(cutoffs)
    columns = {"threshold": cutoffs, "cost_per_row": costs[indices], **steps.rates(indices)}
    columns["approval_rate"] = columns["flag_rate"] if favourable else 1 - columns["flag_rate"]
    columns["bad_rate"] = columns["false_discovery_rate" if favourable else "false_omission_rate"]
    names = [name for name in CurvePoint.__annotations__ if name in columns]
    return [
        cast(CurvePoint, {name: finite_or_none(columns[name][point]) for name in names})
        for point in range(len(cutoffs))
    ]
