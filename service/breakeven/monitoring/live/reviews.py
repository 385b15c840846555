"""What reviews really cost, where that differs from the formula that the costs give for a review."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import polars as pl

from breakeven.monitoring.live.figures import ReviewEndings
from breakeven.monitoring.live.ledger import Addition, Tables, count, total
from breakeven.monitoring.live.pricing import PricedPage, of_choice


def review_terms(page: PricedPage) -> Iterator[Addition]:
    """Yield what the page's ended reviews add to the table `reviews`, if it has any."""
    if not page.cases["reviewed"].any():
        return
    page = page.where(pl.col("in_actual") & pl.col("reviewed") & ~pl.col("withdrawn"))
    actions, approved = page.choice_indices("action"), page.cases["approved"].to_numpy()
    charged, as_approval = of_choice(page.realised, actions), page.realised[:, page.model.policy.favourable]
    missed, unpriced = approved & (as_approval > charged), ~approved & (page.classes < 0)
    least = reduce(np.minimum, (of_choice(page.cost_if(actual), actions) for actual in range(len(page.model.classes))))
    sums = {
        "ended": actions >= 0,
        "missed": missed,
        "missed_charged": charged * missed,
        "missed_cost": as_approval * missed,
        "unpriced": unpriced,
        "unpriced_least_cost": least * unpriced,
    }
    yield Addition("reviews", page.cases.select("row").hstack(pl.DataFrame(sums)))


def review_endings(sums: Tables) -> ReviewEndings | None:
    if (table := sums.get("reviews")) is None or not count(table, "ended"):
        return None
    return {
        "missed": count(table, "missed"),
        "missed_charged": total(table, "missed_charged"),
        "missed_cost": total(table, "missed_cost"),
        "unpriced": count(table, "unpriced"),
        "unpriced_least_cost": total(table, "unpriced_least_cost"),
    }
