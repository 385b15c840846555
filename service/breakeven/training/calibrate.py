"""Fit the map from held-out margins to probabilities."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from breakeven.compiled import Floats, Ints
from breakeven.scoring.calibration import Calibration
from breakeven.stats.rates import log_loss
from breakeven.stats.scores import prevalence_factors
from breakeven.stats.weights import effective_size

# Twice the log-likelihood that a floor must gain. Where there is none, chance gives this about twice in 1,000 tables.
LEAST_FLOOR_EVIDENCE = 10

_TIGHT = {"ftol": 1e-13, "gtol": 1e-9}


def fit_calibration(margins: Floats, classes: Ints, weights: Floats, *, floor: bool = True) -> Calibration:
    """Of two classes, it has a floor if the rows that look safest are positive more often than a line allows."""
    slopes, intercepts = fit_slopes([margins], classes, weights)
    line = Calibration(float(slopes[0]), tuple(intercepts.tolist()))
    if not floor or margins.shape[1] > 1 or not line.slope:
        return line
    floored = _with_floor(line, margins, classes, weights)
    # The gain must be the floor's own. On separable classes it only frees the slope from Platt's doubt.
    rivals = floored, line, replace(floored, least_odds=0.0)
    own, *others = (log_loss(each.probabilities(margins), classes, weights) for each in rivals)
    return floored if 2 * _effective_rows(classes, weights) * (min(others) - own) > LEAST_FLOOR_EVIDENCE else line


def at_prevalence(calibration: Calibration, classes: Ints, weights: Floats, prevalence: float | None) -> Calibration:
    """Move a calibration that was fitted on a sample to a population with that share of positives."""
    if prevalence is None:
        return calibration
    negatives, positives = prevalence_factors(classes, weights, prevalence).tolist()
    intercept = calibration.intercepts[0] + math.log(positives / negatives)
    return Calibration(calibration.slope, (intercept,), calibration.least_odds * positives / negatives)


def fit_slopes(margins: Sequence[Floats], classes: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The slopes `a >= 0` and intercepts `b` of least log loss for `sum(a * margins) + b`."""
    outputs = margins[0].shape[1]
    targets, share = _targets(classes, weights, outputs), (weights / weights.sum())[:, None]

    # A few wild margins, as a linear model gives far from its data, would otherwise flatten the slope for all.
    stacked = np.stack(margins)
    centres = np.median(stacked, axis=1)
    stacked = np.clip(stacked - centres[:, None], -50, 50)
    scales = stacked.std(axis=(1, 2))
    scales[scales < 1e-9] = np.inf
    stacked /= scales[:, None, None]

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = np.tensordot(parameters[:-outputs], stacked, axes=1) + parameters[-outputs:]
        top = np.maximum(logits, 0) if outputs == 1 else logits.max(axis=1, keepdims=True)
        odds = np.exp(logits - top)
        total = odds + np.exp(-top) if outputs == 1 else odds.sum(axis=1, keepdims=True)
        residuals = share * (odds / total - targets)
        value = (share * (np.log(total) + top)).sum() - (share * targets * logits).sum()
        return float(value), np.concatenate((np.tensordot(stacked, residuals, axes=2), residuals.sum(axis=0)))

    bounds = [(0, None)] * len(margins) + [(None, None)] * outputs
    start = np.zeros(len(bounds))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=_TIGHT).x
    slopes = best[:-outputs] / scales
    return slopes, best[-outputs:] - slopes @ centres


def _with_floor(line: Calibration, margins: Floats, classes: Ints, weights: Floats) -> Calibration:
    """The slope, intercept and floor of least log loss, sought from the line's."""
    targets, share = _targets(classes, weights, 1)[:, 0], weights / weights.sum()
    centre = float(np.median(margins))
    steps = np.clip(line.slope * (margins[:, 0] - centre), -50, 50)
    rate = float(share @ targets)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        rising, least = np.exp(np.clip(parameters[0] * steps + parameters[1], -300, 300)), math.exp(parameters[2])
        odds = rising + least
        pulls = share * (1 / (1 + odds) - targets / odds) / rate
        value = share @ (np.log1p(odds) - targets * np.log(odds)) / rate
        return float(value), np.array([pulls @ (rising * steps), pulls @ rising, pulls.sum() * least])

    average = math.log(rate / (1 - rate))
    start = [1.0, line.slope * centre + line.intercepts[0], average - 3]
    bounds = [(0, None), (None, None), (average - 20, average)]
    steeper, middle, least = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
    return Calibration(steeper * line.slope, (middle - steeper * line.slope * centre,), math.exp(least))


def _targets(classes: Ints, weights: Floats, outputs: int) -> Floats:
    """Drawn in by one row a class (Platt), so that separable classes still give finite slopes."""
    count = max(outputs, 2)
    # A sampled row stands for many.
    rows = np.maximum(np.bincount(classes, minlength=count), np.bincount(classes, weights, count))
    doubt = 1 / (rows[classes, None] + 2)
    return np.asarray(np.where(classes[:, None] == np.arange(count)[-outputs:], 1 - doubt, doubt / (count - 1)))


def _effective_rows(classes: Ints, weights: Floats) -> float:
    """The total weight, in units of a positive row's, so that a few heavy positives are not taken for many."""
    positives = weights[classes == 1]
    return effective_size(positives) * float(weights.sum() / positives.sum())
