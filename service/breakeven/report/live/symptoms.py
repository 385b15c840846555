"""Signs in the outcomes that a version no longer performs as expected."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from breakeven.report.live.facts import Account
from breakeven.report.live.wording import best_single_choice, money, named, when
from breakeven.report.wording import between, percent

# To be reported, a gap must be significant and also exceed this share of the expected figure.
LEAST_GAP = 0.1
STANDARD_ERRORS = 3


class Symptom(NamedTuple):
    """A sign that a model performs badly. `unreported` is true if unsent outcomes would look the same."""

    title: str
    text: str
    unreported: bool = False


def worst_symptom(accounts: Sequence[Account]) -> Symptom | None:
    """Return the gravest sign of trouble in any account: a cost overrun, then a loss, then miscalibration."""
    worst_first = (_cost_overrun, _loss_against_baseline, _miscalibration)
    return next(filter(None, (check(account) for check in worst_first for account in accounts)), None)


def _cost_overrun(account: Account) -> Symptom | None:
    """Report a realised cost that is significantly and materially above the expected one."""
    cost, expected = account.figures["cost"], account.expected
    realised, spread = cost["per_row"], cost["per_row_interval"]
    if account.withheld or expected is None or realised is None or spread is None:
        return None
    if spread[0] <= expected or realised - expected <= LEAST_GAP * abs(expected):
        return None
    text = f"a case has cost {money(realised)} ({between(spread, money)}), where it expected {money(expected)}."
    return Symptom("the decisions cost more than the model expects", f"{when(account)}, {text}")


def _loss_against_baseline(account: Account) -> Symptom | None:
    """Report a cost that is significantly above that of the best single choice."""
    cost = account.figures["cost"]
    if account.withheld or (spread := cost["saved_interval"]) is None or spread[1] >= 0:
        return None
    text = f"{when(account)}, it has cost {money(-(cost['saved'] or 0))} more than {best_single_choice(account)}."
    return Symptom("the model is losing money", text, unreported=_may_be_underreported(account))


def _miscalibration(account: Account) -> Symptom | None:
    if (rates := _diverging_rates(account)) is None:
        return None
    model, (predicted, observed) = account.model, rates
    event = named(model, model.classes[1]) if len(model.classes) == 2 else "of their most probable class"
    text = f"{percent(observed)} of the cases with an outcome were {event}, against {percent(predicted)} predicted."
    return Symptom("the probabilities are off", f"{when(account)}, {text}", unreported=_may_be_underreported(account))


def _may_be_underreported(account: Account) -> bool:
    """Whether the class that is assumed turned up more often than predicted."""
    rates, assumed = _diverging_rates(account), account.model.policy.feedback.assume
    return rates is not None and assumed == int(rates[1] > rates[0])


def _diverging_rates(account: Account) -> tuple[float, float] | None:
    """Return the predicted and observed rates if they differ. Bands are pooled, to avoid multiple testing."""
    rows = predicted = observed = variance = 0.0
    for band in account.bands:
        (low, high), chance = band["observed_interval"] or (0, 1), band["predicted"] or 0
        rows += band["rows"]
        predicted += band["rows"] * chance
        observed += band["rows"] * (band["observed"] or 0)
        # The interval allows for weights, but is too narrow where few turned up by luck.
        variance += max((band["rows"] * (high - low) / (2 * 1.96)) ** 2, band["rows"] * chance * (1 - chance))
    least = max(STANDARD_ERRORS * math.sqrt(variance), LEAST_GAP * min(predicted, rows - predicted))
    return (predicted / rows, observed / rows) if abs(observed - predicted) > least else None
