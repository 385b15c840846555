"""Decision regions for costs that depend on one amount: the probabilities at which each choice is made."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats
from breakeven.model.model import Model
from breakeven.options.terms import Band
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Cap

# The percentiles of the amount that are drawn, and those that are spelled out.
DRAWN, LISTED = np.arange(1.0, 100), np.array([10.0, 50, 90])


class Regions(NamedTuple):
    """Each choice's band of probability at each of `amounts`, ignoring rules. `listed` holds a few for a table."""

    column: str
    amounts: Floats
    bands: list[list[Band]]
    listed: dict[float, list[Band]]


def regions(model: Model) -> Regions | None:
    """Compute the decision regions. None unless there are two classes, and one numeric column moves the bands."""
    policy, costs, scores = model.policy, model.policy.costs, model.applicants
    if len(model.classes) > 2 or len(costs.columns) != 1 or policy.cutoff is not None:
        return None
    if model.schema.variable(column := costs.columns[0]).kind != "number":
        return None

    def amounts_at(percentiles: Floats) -> Floats:
        amounts = np.percentile(scores.columns[column], percentiles, weights=scores.weights, method="inverted_cdf")
        # Rounded to two digits, so as not to reveal a customer's amount.
        return np.unique([float(f"{amount:.2g}") for amount in amounts])

    listed = amounts_at(LISTED)
    drawn = amounts_at(DRAWN)
    # A limit acts as a price of `least_gain` on each flag, so it is drawn as a cap with that price.
    priced = replace(policy, rules=(), caps=(Cap(1, 1, policy.least_gain),) if costs.two_way else policy.caps)
    cells = np.stack([costs.if_class(actual, drawn[:, None]) for actual in (0, 1)], axis=1)
    names = tuple(map(str, model.choices))
    bands = {
        amount: [
            band
            for band in replace(priced, costs=Costs(tuple(map(tuple, matrix.tolist())), names)).bands() or ()
            if band["from"] < band["to"]
        ]
        for amount, matrix in zip(drawn.tolist(), cells, strict=True)
        if np.isfinite(matrix).all()
    }
    if len({tuple(round(band["from"], 9) for band in row) for row in bands.values()}) < 2:
        return None
    return Regions(column, np.array(list(bands)), list(bands.values()), {a: bands[a] for a in bands if a in listed})
