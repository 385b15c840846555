"""Predicted against observed, by band of probability."""

from itertools import pairwise

import numpy as np

from breakeven.compiled import Bools
from breakeven.model.model import Model
from breakeven.monitoring.live.figures import ProbabilityBand
from breakeven.monitoring.live.priced import Priced
from breakeven.stats.rates import every_class
from breakeven.stats.significance import wilson_interval
from breakeven.stats.weights import decile_edges


def probability_bands(model: Model, cases: Priced, known: Bools) -> list[ProbabilityBand]:
    """The bands are the test rows' deciles, so they stay put. Past two classes, they are of the most probable one.

    Both figures are of the same cases, so they can be compared even where few of a band's have an outcome.
    """
    test = model.evidence.test
    edges = np.unique(decile_edges(test.probabilities.max(axis=1), test.weights))
    predicted = cases.probabilities.max(axis=1)
    came_true = cases.classes == (1 if len(model.classes) == 2 else every_class(cases.probabilities).argmax(axis=1))
    places = np.searchsorted(edges, predicted, side="right")
    bands: list[ProbabilityBand] = []
    for at, (low, high) in enumerate(pairwise([0.0, *edges.tolist(), 1.0])):
        rows = np.flatnonzero((places == at) & known)
        weights = cases.weights[rows]
        mean, observed = (
            float(np.average(x[rows], weights=weights)) if len(rows) else None for x in (predicted, came_true)
        )
        bands.append(
            {
                "from": low,
                "to": high,
                "decisions": int((places == at).sum()),
                "rows": len(rows),
                "predicted": mean,
                "observed": observed,
                "observed_interval": None if observed is None else wilson_interval(observed, weights),
            }
        )
    return bands
