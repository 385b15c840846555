"""Calibration tests: predicted against observed rates in bands of the test rows, such as grades."""

from typing import TypedDict

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.evaluation.figures import Figure, Interval
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.stats.rates import finite_or_none, ratio
from breakeven.stats.scores import Scores
from breakeven.stats.significance import binomial_test, effective_counts, wilson_interval

# The chance that a calibrated model has any band marked.
LEVEL = 0.05


class Backtest(TypedDict):
    """One band's calibration test. `rows` and `positives` are counts, and the other figures are weighted."""

    rows: int
    positives: int
    share: float
    predicted: Figure
    observed: Figure
    interval: Interval
    p_value: Figure  # None if the band has too few rows to test.
    marked: bool  # Whether the gap is significant, after a Bonferroni correction.


def backtest(scores: Scores, bands: Ints, count: int) -> list[Backtest]:
    """Test a two-class model's calibration in each band. `bands` holds each row's band, from 0 to `count - 1`."""
    weights = np.bincount(bands, scores.weights, count)
    predicted, observed = (
        ratio(np.bincount(bands, scores.weights * values, count), weights)
        for values in (scores.probabilities[:, 0], scores.classes)
    )
    tests = [_test_band(scores, np.flatnonzero((bands == band) & (scores.weights > 0))) for band in range(count)]
    level = LEVEL / max(sum(p_value is not None for p_value, _ in tests), 1)
    return [
        {
            "rows": int((bands == band).sum()),
            "positives": int(scores.classes[bands == band].sum()),
            "share": float(weights[band] / weights.sum()),
            "predicted": finite_or_none(predicted[band]),
            "observed": finite_or_none(observed[band]),
            "interval": interval,
            "p_value": p_value,
            "marked": p_value is not None and p_value < level,
        }
        for band, (p_value, interval) in enumerate(tests)
    ]


def _test_band(scores: Scores, rows: Ints) -> tuple[Figure, Interval]:
    """Return the binomial p-value of these rows, and the Wilson interval of their observed rate.

    A hundred oversampled frauds are as much evidence as any hundred cases, however little they weigh. So each class's
    mean weight is divided out of the weights and the predicted odds, and then applied to the interval.
    """
    if len(rows) < FEWEST_IN_BIN:
        return None, None
    means = np.bincount(scores.classes, scores.weights) / np.bincount(scores.classes, scores.weights > 0)
    positive, weights = scores.classes[rows] == 1, scores.weights[rows] / means[scores.classes[rows]]
    counts = effective_counts(positive, weights, None if scores.groups is None else scores.groups[rows])
    predicted = np.average(_scale_odds(scores.probabilities[rows, 0], means[0] / means[1]), weights=weights)
    ends = wilson_interval(float(np.average(positive, weights=weights)), max(sum(counts), 1))
    return binomial_test(counts, float(predicted)), _scale_odds(np.array(ends), means[1] / means[0]).tolist()


def _scale_odds(probabilities: Floats, factor: float) -> Floats:
    return factor * probabilities / (factor * probabilities + 1 - probabilities)
