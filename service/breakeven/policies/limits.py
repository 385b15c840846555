"""Finds the cheapest cutoff that meets limits on rates, such as a minimum recall."""

from dataclasses import replace

import numpy as np

from breakeven.compiled import Bools, Floats
from breakeven.errors import InputError, OverrunError, option
from breakeven.options.terms import Limits
from breakeven.policies.policy import Policy
from breakeven.stats.rates import class_rates, confusion
from breakeven.stats.scores import Scores
from breakeven.stats.sweep import Sweep, cheapest, sweep

_ROUNDING = 1e-12


def limited_policy(policy: Policy, limits: Limits, scores: Scores) -> Policy:
    """The policy with the cutoff of least expected cost that meets the limits on `scores`.

    The cost-optimal cutoff is kept if it already meets them. Rows that a rule decides count towards the limits.
    """
    costs, policy = policy.costs, replace(policy, method="limit", limits=limits)
    ruled = policy.ruled_actions(scores)
    rates = class_rates(confusion(scores.classes, policy.decide_on(scores).actions, (2, 2), scores.weights), 1)
    if all(meets_limit(name, bound, rates) for name, bound in limits.bounds().items()):
        return policy

    negative, positive = (costs.of_scores(scores, actual) for actual in (0, 1))
    false_alarm, miss = negative[:, 1] - negative[:, 0], positive[:, 0] - positive[:, 1]
    probability = scores.probabilities[:, 0]
    gain = probability * miss - (1 - probability) * false_alarm
    # Where gain does not rise with the probability, no threshold can follow it; the row's worst case stands in.
    order = np.where(false_alarm + miss > 0, gain, miss)
    steps = sweep(order, scores.classes == 1, scores.weights) if costs.columns else scores.sweeps[0]
    steps = steps.overruled(ruled, scores.classes == 1, scores.weights)
    best = cheapest_within(limits, steps, -steps.running(gain * scores.weights * (ruled < 0)))
    if not costs.columns:
        return replace(policy, cutoff=float(steps.cutoffs[best]))
    # Halfway to the next row, so that rounding in each row's threshold cannot move a row across.
    gains = steps.cutoffs[1:]
    edges = np.concatenate(([gains[0] + abs(gains[0]) + 1], gains, [gains[-1] - abs(gains[-1]) - 1]))
    return replace(policy, least_gain=float(edges[best] + edges[best + 1]) / 2)


def cheapest_within(limits: Limits, steps: Sweep, totals: Floats) -> int:
    """The sweep step with the least of `totals` that meets the limits. If none does, raise with the best rate."""
    bounds = limits.bounds()
    rates = steps.rates() if bounds else {}
    allowed = np.ones(len(totals), dtype=bool)
    met: list[str] = []
    for name, bound in bounds.items():
        limit = f"{option(name)} {bound:g}"
        narrowed = allowed & meets_limit(name, bound, rates)
        if not narrowed.any():
            side, rate = name.split("_", 1)
            # Maxima come first, and are met by flagging no row that a rule does not.
            if side == "max":
                raise OverrunError(f"{limit} cannot be met: the rules alone give a {rate} of {rates[rate][0]:.4g}")
            best = np.nan_to_num(rates[rate][allowed]).max()
            beside = f" together with {' and '.join(met)}" if met else ""
            raise InputError(
                f"{limit} cannot be met{beside}: the highest possible {rate} is {np.floor(best * 1e4) / 1e4:g}"
            )
        allowed = narrowed
        met.append(limit)
    return cheapest(np.where(allowed, totals, np.inf))


def meets_limit(name: str, bound: float, rates: dict[str, Floats]) -> Bools:
    side, rate = name.split("_", 1)
    return rates[rate] <= bound + _ROUNDING if side == "max" else rates[rate] >= bound - _ROUNDING
