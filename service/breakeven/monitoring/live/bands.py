"""Live calibration: predicted against observed rates, by band of probability."""

from itertools import pairwise

import numpy as np

from breakeven.compiled import Bools
from breakeven.model.model import Model
from breakeven.monitoring.live.figures import ProbabilityBand
from breakeven.monitoring.live.priced import PricedCases
from breakeven.stats.rates import every_class
from breakeven.stats.significance import wilson_interval
from breakeven.stats.weights import decile_edges


def probability_bands(model: Model, cases: PricedCases, known: Bools) -> list[ProbabilityBand]:
    """Compare predicted and observed rates in the test rows' deciles, which stay fixed over time."""
    test = model.evidence.test
    edges = np.unique(decile_edges(test.probabilities.max(axis=1), test.weights))
    # With more than two classes, the rates are those of the most probable class.
    predicted = cases.probabilities.max(axis=1)
    came_true = cases.classes == (1 if len(model.classes) == 2 else every_class(cases.probabilities).argmax(axis=1))
    band_of = np.searchsorted(edges, predicted, side="right")
    bands: list[ProbabilityBand] = []
    for band, (low, high) in enumerate(pairwise([0.0, *edges.tolist(), 1.0])):
        # Both rates cover the same cases, so they are comparable even where few have an outcome.
        rows = np.flatnonzero((band_of == band) & known)
        weights = cases.weights[rows]
        mean, observed = (
            float(np.average(x[rows], weights=weights)) if len(rows) else None for x in (predicted, came_true)
        )
        bands.append(
            {
                "from": low,
                "to": high,
                "decisions": int((band_of == band).sum()),
                "rows": len(rows),
                "predicted": mean,
                "observed": observed,
                "observed_interval": None if observed is None else wilson_interval(observed, weights),
            }
        )
    return bands
