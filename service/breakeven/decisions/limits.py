"""The cheapest cutoff that holds the limits."""

import numpy as np

from breakeven.compiled import Bools, Floats
from breakeven.decisions.costs import Costs
from breakeven.decisions.policy import Policy
from breakeven.decisions.rates import class_rates, confusion
from breakeven.decisions.scores import Scores
from breakeven.decisions.sweep import Sweep, cheapest, sweep
from breakeven.errors import InputError, option
from breakeven.options.terms import Limits

_ROUNDING = 1e-12


def limited_policy(costs: Costs, limits: Limits, scores: Scores) -> Policy:
    """The costs' own cutoff if it holds the limits on `scores`, else the one of least expected cost that does."""
    values = scores.values(costs.columns)
    actions = Policy(costs).decide_on(scores).actions
    rates = class_rates(confusion(scores.classes, actions, (2, 2), scores.weights), 1)
    if all(_holds(name, bound, rates) for name, bound in limits.bounds().items()):
        return Policy(costs, "limit", limits)

    negative, positive = (costs.of_rows(np.full(len(scores), actual), values) for actual in (0, 1))
    false_alarm, miss = negative[:, 1] - negative[:, 0], positive[:, 0] - positive[:, 1]
    probability = scores.probabilities[:, 0]
    gain = probability * miss - (1 - probability) * false_alarm
    if not costs.columns:
        steps = scores.sweeps[0]
        best = cheapest_within(limits, steps, -steps.running(gain * scores.weights))
        return Policy(costs, "limit", limits, cutoff=float(steps.cutoffs[best]))

    # Where gain does not rise with the probability, no threshold can follow it; the row's worst case stands in.
    steps = sweep(np.where(false_alarm + miss > 0, gain, miss), scores.classes == 1, scores.weights)
    best = cheapest_within(limits, steps, -steps.running(gain * scores.weights))
    # Halfway to the next row, so that rounding in each row's threshold cannot move a row across.
    gains = steps.cutoffs[1:]
    edges = np.concatenate(([gains[0] + abs(gains[0]) + 1], gains, [gains[-1] - abs(gains[-1]) - 1]))
    return Policy(costs, "limit", limits, least_gain=float(edges[best] + edges[best + 1]) / 2)


def cheapest_within(limits: Limits, steps: Sweep, totals: Floats) -> int:
    """The step of least total among those that hold the limits. If none does, the error says what can be had."""
    given = limits.bounds()
    rates = steps.rates() if given else {}
    allowed = np.ones(len(totals), dtype=bool)
    held: list[str] = []
    for name, bound in given.items():
        limit = f"{option(name)} {bound:g}"
        narrowed = allowed & _holds(name, bound, rates)
        if not narrowed.any():
            # A maximum alone is always met, by flagging none, and maxima come first: so this is a minimum.
            rate = name.removeprefix("min_")
            best = np.nan_to_num(rates[rate][allowed]).max()
            beside = f" together with {' and '.join(held)}" if held else ""
            raise InputError(
                f"{limit} cannot be met{beside}: the highest {rate} to be had is {np.floor(best * 1e4) / 1e4:g}"
            )
        allowed = narrowed
        held.append(limit)
    return cheapest(np.where(allowed, totals, np.inf))


def _holds(name: str, bound: float, rates: dict[str, Floats]) -> Bools:
    side, rate = name.split("_", 1)
    return rates[rate] <= bound + _ROUNDING if side == "max" else rates[rate] >= bound - _ROUNDING
