"""Predicted against observed in bands of the test rows, such as grades, with a test of each band."""

from typing import TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.bootstrap import interval, resample
from breakeven.decisions.figures import Figure, Interval
from breakeven.decisions.rates import defined, ratio
from breakeven.decisions.scores import Scores
from breakeven.decisions.significance import binomial_test, effective_counts
from breakeven.model.profile import FEWEST_IN_BIN

# The chance that a calibrated model has any band marked.
LEVEL = 0.05


class Backtest(TypedDict):
    """`rows` and `positives` are counts, and the rest is weighted. A band of very few rows has no `p_value`."""

    rows: int
    positives: int
    share: float
    predicted: Figure
    observed: Figure
    interval: Interval
    p_value: Figure
    marked: bool


def backtest(scores: Scores, bands: Ints, count: int) -> list[Backtest]:
    """Of two classes. `bands` holds each row's, from 0 to below `count`."""
    weights = np.bincount(bands, scores.weights, count)
    predicted, observed = (
        ratio(np.bincount(bands, scores.weights * own, count), weights)
        for own in (scores.probabilities[:, 0], scores.classes)
    )
    replicates = resample(scores, cells=bands, width=count).weights
    spreads = ratio(replicates[:, 1], replicates.sum(axis=1))
    p_values = _p_values(scores, bands, count)
    level = LEVEL / max(count - p_values.count(None), 1)
    return [
        {
            "rows": int((bands == at).sum()),
            "positives": int(scores.classes[bands == at].sum()),
            "share": float(weights[at] / weights.sum()),
            "predicted": defined(predicted[at]),
            "observed": defined(observed[at]),
            "interval": interval(spreads[:, at], defined(observed[at])),
            "p_value": p_value,
            "marked": p_value is not None and p_value < level,
        }
        for at, p_value in enumerate(p_values)
    ]


def _p_values(scores: Scores, bands: Ints, count: int) -> list[float | None]:
    probabilities, weights = _as_drawn(scores)
    found: list[float | None] = []
    for at in range(count):
        rows = np.flatnonzero((bands == at) & (weights > 0))
        if len(rows) < FEWEST_IN_BIN:
            found.append(None)
            continue
        groups = None if scores.groups is None else scores.groups[rows]
        counts = effective_counts(scores.classes[rows] == 1, weights[rows], groups)
        found.append(binomial_test(counts, float(np.average(probabilities[rows], weights=weights[rows]))))
    return found


def _as_drawn(scores: Scores) -> tuple[Floats, Floats]:
    """The probabilities and weights of the sample itself, without the part of the weights that goes by class.

    A hundred oversampled frauds say as much as a hundred cases do, however little they weigh.
    """
    means = np.bincount(scores.classes, scores.weights) / np.bincount(scores.classes, scores.weights > 0)
    positive = scores.probabilities[:, 0] / means[1]
    return positive / (positive + (1 - scores.probabilities[:, 0]) / means[0]), scores.weights / means[scores.classes]
