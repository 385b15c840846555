"""Phrases that the findings, the charts and the page share."""

from breakeven.features.labels import Label
from breakeven.model.model import Model
from breakeven.report.live.calendar import in_words
from breakeven.report.live.facts import Account
from breakeven.report.wording import figure


def money(amount: float | None) -> str:
    return figure(amount, 3)


def when(account: Account) -> str:
    """Return the phrase that opens a sentence about an account's time span."""
    return f"Since {in_words(account.since)}" if account.since else "So far"


def named(model: Model, label: Label) -> str:
    """Quote a label for a sentence, adding the target's name to a bare number or boolean."""
    return f"“{label}”" if isinstance(label, str) else f"“{model.provenance.spec.target}={label}”"


def best_single_choice(account: Account) -> str:
    """Describe in words the cheapest way to treat every case alike, such as "approving every case"."""
    model, totals = account.model, [total or 0 for total in account.figures["cost"]["blankets"].values()]
    best = totals.index(min(totals))
    if model.policy.costs.two_way:
        return "approving every case" if best == model.policy.favourable else "declining every case"
    return f"deciding {named(model, model.choices[best])} for every case"
