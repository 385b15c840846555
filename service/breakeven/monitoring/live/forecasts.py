"""What the probabilities predict of the logged cases, and how the outcomes and the actions departed from that."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.evaluation.metrics import money_of, money_terms, rates_of
from breakeven.model.model import Model
from breakeven.monitoring.live.estimates import Counted, by_choice, matrix_of, numbered
from breakeven.monitoring.live.figures import Departures, Expected, ProbabilityBand
from breakeven.monitoring.live.ledger import Addition, Tables, count, total
from breakeven.monitoring.live.pricing import PricedPage, of_choice
from breakeven.stats.rates import every_class, finite_or_none
from breakeven.stats.significance import wilson_interval


def forecast_terms(page: PricedPage, deciles: Floats) -> Iterator[Addition]:
    """Yield what a page's cases add to the tables `forecasts` and `bands`."""
    counted, (by_action, foresight) = Counted.of(page), page.expected
    (predicted, came_true), went_ahead = page.calibration, ~page.cases["withdrawn"].to_numpy()
    money = money_terms(by_action, counted.choices)
    money[:, 2] = foresight
    sums = {"choice": counted.choices, **numbered("money", money * went_ahead[:, None])}
    sums |= numbered("chance", every_class(page.probabilities) * went_ahead[:, None])
    if page.costs.two_way:
        ruled = page.cases["prediction"].str.contains('"rule":"', literal=True).to_numpy()
        sums["at_half"] = counted.weights * of_choice(page.realised, np.where(ruled, counted.choices, predicted >= 0.5))
    yield Addition("forecasts", page.cases.select("row").hstack(pl.DataFrame(sums)), ("choice",))

    sums = {"band": deciles.searchsorted(predicted, side="right"), "decisions": np.ones(len(page))}
    sums |= {"rows": counted.labelled * 1.0, "weight": counted.weights, "weight_squared": counted.weights**2}
    sums |= {"predicted": counted.weights * predicted, "observed": counted.weights * came_true}
    yield Addition("bands", page.cases.select("row", "approved").hstack(pl.DataFrame(sums)), ("band", "approved"))


def departure_terms(page: PricedPage) -> Iterator[Addition]:
    """Yield what a page adds to the tables `exploration` and `overrides`. Nothing here is weighted."""
    for table, role, columns in (
        ("exploration", "in_estimates", ("chosen", "choice")),
        ("overrides", "in_actual", ("choice", "override")),
    ):
        departed = page.where(pl.col(role) & (pl.col(columns[0]) != pl.col(columns[1])).fill_null(False))
        before, after = map(departed.choice_indices, columns)
        realised, expected = (
            of_choice(cost, after) - of_choice(cost, before) for cost in (departed.realised, departed.expected[0])
        )
        known, went_ahead = (
            (departed.classes >= 0) & departed.cases["mature"].to_numpy(),
            ~departed.cases["withdrawn"].to_numpy(),
        )
        sums = {
            "cases": after >= 0,
            "labelled": known,
            "cost": realised * known,
            "expected_cost": expected * went_ahead,
        }
        yield Addition(table, departed.cases.select("row").hstack(pl.DataFrame(sums)))


def expected_figures(sums: Tables, model: Model) -> Expected:
    """Compute the cost and rates that the cases' probabilities predict, with no use of outcomes."""
    table = by_choice(sums["forecasts"], len(model.choices))
    money = matrix_of(table, "money").sum(axis=0)
    with np.errstate(invalid="ignore"):
        cost, per_row, saved, savings = (finite_or_none(amount) if money[0] else None for amount in money_of(money))
    rates = rates_of(matrix_of(table, "chance").T, model.policy.costs)
    return {
        "rows": round(money[0]),
        "cost": {"total": cost, "per_row": per_row, "saved": saved, "savings": savings},
        "rates": {name: finite_or_none(rate) for name, rate in rates.items()},
    }


def departures(table: pl.DataFrame) -> Departures:
    """Sum the explored cases or the overridden ones, and the cost that they added."""
    return {
        "cases": count(table, "cases"),
        "labelled": count(table, "labelled"),
        "cost": total(table, "cost"),
        "expected_cost": total(table, "expected_cost"),
    }


def probability_bands(sums: Tables, deciles: Floats, *, approved_only: bool) -> Iterator[ProbabilityBand]:
    """Compare predicted and observed rates by decile. Both cover the same cases, so few outcomes bias neither."""
    for band, (low, high) in enumerate(pairwise([0.0, *deciles.tolist(), 1.0])):
        cases = sums["bands"].filter(band=band)
        known = cases.filter("approved") if approved_only else cases
        weight = total(known, "weight")
        predicted, observed = (total(known, name) / weight if weight else None for name in ("predicted", "observed"))
        yield {
            "from": low,
            "to": high,
            "decisions": count(cases, "decisions"),
            "rows": count(known, "rows"),
            "predicted": predicted,
            "observed": observed,
            "observed_interval": None
            if observed is None
            else wilson_interval(observed, weight**2 / total(known, "weight_squared")),
        }
