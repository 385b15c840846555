"""What happened: every case at the action really taken, with every known outcome. Nothing is weighted or withheld."""

import polars as pl

from breakeven.log.versions import VersionTerms
from breakeven.monitoring.live.figures import Actual, ActualTotals
from breakeven.monitoring.live.ledger import Addition, count, total
from breakeven.monitoring.live.pricing import PricedPage, of_choice


def actual_terms(page: PricedPage, version: VersionTerms) -> Addition:
    """Return what a page's cases add to the table `actual`."""
    page = page.where(pl.col("in_actual"))
    actions, chosen = page.choice_indices("action"), page.choice_indices("chosen")
    # Only an override from another version's decision of the case can be unknown to this one.
    actions[actions < 0] = chosen[actions < 0]
    known, went_ahead = page.classes >= 0, ~page.cases["withdrawn"].to_numpy()
    # A declined case rarely gets an outcome, so none is due. That includes a case declined after a review.
    declined = pl.col("action").eq_missing(version.declining) | (pl.col("reviewed") & ~pl.col("approved"))
    observable = went_ahead & ~page.cases.select(declined).to_series().to_numpy()
    mature, expected = page.cases["mature"].to_numpy(), of_choice(page.expected[0], actions)
    sums = {
        "cases": actions >= 0,
        "with_outcome": known,
        "assumed": known & page.cases["assumed"].to_numpy(),
        "positives": (page.classes == 1) & (len(version.classes) == 2),
        "withdrawn": ~went_ahead,
        "young": observable & ~mature & ~known,
        "due": observable & mature,
        "awaited": observable & mature & ~known,
        "cost": of_choice(page.realised, actions),
        "expected_cost": expected * (known | observable),
        "unobserved_cost": expected * (went_ahead & ~known & ~observable),
    }
    keys = ("version", "day", "action")
    return Addition("actual", page.cases.select("row", *keys).hstack(pl.DataFrame(sums)), keys)


def actual_figures(table: pl.DataFrame, subject: VersionTerms) -> Actual:
    """Sum rows of the table `actual`, in total and by action. The actions of `subject` are listed even if unused."""
    by_action = {str(action): rows for (action,), rows in table.partition_by("action", as_dict=True).items()}
    actions = dict.fromkeys([*subject.choices, *sorted(by_action)])
    return {
        **actual_totals(table, subject),
        "by_action": {action: actual_totals(by_action.get(action, table.clear()), subject) for action in actions},
    }


def actual_totals(table: pl.DataFrame, subject: VersionTerms) -> ActualTotals:
    """Sum rows of the table `actual`."""
    return {
        "cases": count(table, "cases"),
        "with_outcome": count(table, "with_outcome"),
        "assumed": count(table, "assumed"),
        "positives": count(table, "positives") if len(subject.classes) == 2 else None,
        "cost": total(table, "cost"),
        "expected_cost": total(table, "expected_cost"),
        "unobserved_cost": total(table, "unobserved_cost"),
        "young": count(table, "young"),
        "awaited": count(table, "awaited"),
        "withdrawn": count(table, "withdrawn"),
    }
