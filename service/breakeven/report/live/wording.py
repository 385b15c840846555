"""Phrases that the charts and the page share."""

from breakeven.evaluation.figures import Money
from breakeven.model.model import Model
from breakeven.monitoring.live.calendar import PeriodLength, in_words, moment_of
from breakeven.report.wording import figure, label_in_words


def money(amount: float | None) -> str:
    return figure(amount, 3)


def positive_class(model: Model) -> str:
    return f"“{label_in_words(model.classes[1], model.provenance.spec.target)}”"


def action_name(model: Model, action: str) -> str:
    """Name an action for a table. With two labels and no costs file, it is "Approved" or "Declined"."""
    if model.policy.costs.two_way and action in map(str, model.choices):
        return "Approved" if action == str(model.choices[model.policy.favourable]) else "Declined"
    return action


def period_name(start: int, by: PeriodLength) -> str:
    """Name a period in a table.

    >>> [period_name(1769850000, by) for by in ("hour", "week", "month")]
    ['31 Jan 2026, 09:00', '31 Jan 2026', 'Jan 2026']
    """
    return f"{moment_of(start):%b %Y}" if by == "month" else moment_in_words(start) if by == "hour" else in_words(start)


def moment_in_words(seconds: float) -> str:
    return f"{in_words(seconds)}, {moment_of(seconds):%H:%M}"


def best_single_choice(model: Model, cost: Money) -> str:
    """Describe in words the cheapest way to treat every case alike, such as "approving every case"."""
    totals = [total or 0 for total in cost["blankets"].values()]
    best = totals.index(min(totals))
    if model.policy.costs.two_way:
        return "approving every case" if best == model.policy.favourable else "declining every case"
    return f"deciding “{model.choices[best]}” for every case"
