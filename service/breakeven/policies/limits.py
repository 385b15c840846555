"""Finds the cheapest cutoff that meets limits on rates, such as a minimum recall."""

from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

import numpy as np

from breakeven.compiled import Bools, Floats
from breakeven.errors import InputError, LimitError, OverrunError, option
from breakeven.options.terms import Limits
from breakeven.policies.policy import Policy
from breakeven.stats.rates import class_rates, confusion
from breakeven.stats.scores import Scores
from breakeven.stats.sweep import Sweep, cheapest, sweep

_ROUNDING = 1e-12
# A limit is named for its rate, except this one: of the rows that are not flagged, the share that are positive.
_RATES = {"bad_rate": "false_omission_rate"}


def limited_policy(policy: Policy, limits: Limits, scores: Scores) -> Policy:
    """The policy with the cutoff of least expected cost that meets the limits on `scores`.

    The cost-optimal cutoff is kept if it already meets them. Rows that a rule decides count towards the limits.
    """
    costs, policy = policy.costs, replace(policy, method="limit", limits=limits)
    decisions = policy.decide_on(scores)
    rates = class_rates(confusion(scores.classes, decisions.actions, (2, 2), scores.weights), 1)
    if all(meets_limit(name, bound, rates) for name, bound in limits.bounds().items()):
        return policy
    if not costs.columns or limits.max_bad_rate is None:
        return _cheapest_cutoff(policy, scores, shared=not costs.columns)[1]
    # A cutoff on the gain declines small loans first, however safe. So cases that share a cutoff go on sharing one, and
    # others get whichever kind costs less.
    thresholds = decisions.thresholds[decisions.thresholds < 1]
    if np.allclose(thresholds, thresholds[:1]):
        return _cheapest_cutoff(policy, scores, shared=True)[1]
    found = [_cheapest_cutoff(policy, scores, shared=True)]
    with suppress(InputError):
        found.append(_cheapest_cutoff(policy, scores, shared=False))
    return min(found, key=itemgetter(0))[1]


def _cheapest_cutoff(policy: Policy, scores: Scores, *, shared: bool) -> tuple[float, Policy]:
    """Meet the policy's limits with a `shared` cutoff, or one on each row's gain. Also return the change in cost."""
    costs, ruled = policy.costs, policy.ruled_actions(scores)
    negative, positive = (costs.of_scores(scores, actual) for actual in (0, 1))
    false_alarm, miss = negative[:, 1] - negative[:, 0], positive[:, 0] - positive[:, 1]
    probability = scores.probabilities[:, 0]
    gain = probability * miss - (1 - probability) * false_alarm
    # Where gain does not rise with the probability, no threshold can follow it; the row's worst case stands in.
    order = np.where(false_alarm + miss > 0, gain, miss)
    steps = scores.sweeps[0] if shared else sweep(order, scores.classes == 1, scores.weights)
    steps = steps.overruled(ruled, scores.classes == 1, scores.weights)
    totals = -steps.running(gain * scores.weights * (ruled < 0))
    best = cheapest_within(policy.limits, steps, totals)
    if shared:
        return totals[best], replace(policy, cutoff=float(steps.cutoffs[best]))
    # Halfway to the next row, so that rounding in each row's threshold cannot move a row across.
    gains = steps.cutoffs[1:]
    edges = np.concatenate(([gains[0] + abs(gains[0]) + 1], gains, [gains[-1] - abs(gains[-1]) - 1]))
    return totals[best], replace(policy, least_gain=float(edges[best] + edges[best + 1]) / 2)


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
            # These maxima come first, and are met by flagging no row that a rule does not.
            if side == "max" and rate not in _RATES:
                raise OverrunError(f"{limit} cannot be met: the rules alone give a {rate} of {rates[rate][0]:.4g}")
            reached = np.nan_to_num(rates[_RATES.get(rate, rate)][allowed], nan=side == "max") * 1e4
            extreme, best = (
                ("lowest", np.ceil(reached.min())) if side == "max" else ("highest", np.floor(reached.max()))
            )
            beside = f" together with {' and '.join(met)}" if met else ""
            raise LimitError(f"{limit} cannot be met{beside}: the {extreme} possible {rate} is {best / 1e4:g}")
        allowed = narrowed
        met.append(limit)
    return cheapest(np.where(allowed, totals, np.inf))


def meets_limit(name: str, bound: float, rates: dict[str, Floats]) -> Bools:
    side, rate = name.split("_", 1)
    values = rates[_RATES.get(rate, rate)]
    return values <= bound + _ROUNDING if side == "max" else values >= bound - _ROUNDING
