"""Predicted against observed in bands of the test rows, such as grades, with a test of each band."""

from typing import TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.evaluation.figures import Figure, Interval
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.stats.rates import defined, ratio
from breakeven.stats.scores import Scores
from breakeven.stats.significance import binomial_test, effective_counts, wilson_interval

# The chance that a calibrated model has any band marked.
LEVEL = 0.05


class Backtest(TypedDict):
    """`rows` and `positives` are counts, and the rest is weighted. A band of very few rows is not tested."""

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
    tests = [_tested(scores, np.flatnonzero((bands == at) & (scores.weights > 0))) for at in range(count)]
    level = LEVEL / max(sum(p_value is not None for p_value, _ in tests), 1)
    return [
        {
            "rows": int((bands == at).sum()),
            "positives": int(scores.classes[bands == at].sum()),
            "share": float(weights[at] / weights.sum()),
            "predicted": defined(predicted[at]),
            "observed": defined(observed[at]),
            "interval": interval,
            "p_value": p_value,
            "marked": p_value is not None and p_value < level,
        }
        for at, (p_value, interval) in enumerate(tests)
    ]


def _tested(scores: Scores, rows: Ints) -> tuple[Figure, Interval]:
    """The p-value of these rows, and the interval of their observed rate.

    A hundred oversampled frauds say as much as a hundred cases do, however little they weigh. So the part of the
    weights that goes by class is taken out, of the odds as well, and put back into the interval.
    """
    if len(rows) < FEWEST_IN_BIN:
        return None, None
    means = np.bincount(scores.classes, scores.weights) / np.bincount(scores.classes, scores.weights > 0)
    positive, weights = scores.classes[rows] == 1, scores.weights[rows] / means[scores.classes[rows]]
    counts = effective_counts(positive, weights, None if scores.groups is None else scores.groups[rows])
    predicted = np.average(_at_odds(scores.probabilities[rows, 0], means[0] / means[1]), weights=weights)
    ends = wilson_interval(float(np.average(positive, weights=weights)), np.ones(max(sum(counts), 1)))
    return binomial_test(counts, float(predicted)), _at_odds(np.array(ends), means[1] / means[0]).tolist()


def _at_odds(probabilities: Floats, factor: float) -> Floats:
    return factor * probabilities / (factor * probabilities + 1 - probabilities)
