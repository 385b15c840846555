"""Fit the calibration: the map from held-out margins to probabilities."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq, minimize

from breakeven.compiled import Floats, Ints
from breakeven.scoring.calibration import Calibration
from breakeven.stats.rates import log_loss
from breakeven.stats.scores import Scores, prevalence_factors
from breakeven.stats.weights import effective_size

# The likelihood-ratio statistic that a floor must exceed. With no true floor, about 2 tables in 1,000 do by chance.
LEAST_FLOOR_EVIDENCE = 10

_TIGHT = {"ftol": 1e-13, "gtol": 1e-9}


def fit_calibration(margins: Floats, classes: Ints, weights: Floats, *, floor: bool = True) -> Calibration:
    """Fit Platt scaling, adding a probability floor (two classes only) if it underrates the safest rows' risk."""
    slopes, intercepts = fit_slopes([margins], classes, weights)
    line = Calibration(float(slopes[0]), tuple(intercepts.tolist()))
    if not floor or margins.shape[1] > 1 or not line.slope:
        return line
    floored = _fit_with_floor(line, margins, classes, weights)
    # Compare with the same slope and no floor too: on separable classes the gain comes only from a steeper slope.
    fits = floored, line, replace(floored, least_odds=0.0)
    loss, *unfloored = (log_loss(fit.probabilities(margins), classes, weights) for fit in fits)
    return floored if 2 * _effective_rows(classes, weights) * (min(unfloored) - loss) > LEAST_FLOOR_EVIDENCE else line


def at_prevalence(calibration: Calibration, classes: Ints, weights: Floats, prevalence: float | None) -> Calibration:
    """Move a calibration that was fitted on a sample to a population with that share of positives."""
    if prevalence is None:
        return calibration
    negatives, positives = prevalence_factors(classes, weights, prevalence).tolist()
    intercept = calibration.intercepts[0] + math.log(positives / negatives)
    return Calibration(calibration.slope, (intercept,), calibration.least_odds * positives / negatives)


def at_mean(calibration: Calibration, margins: Floats, weights: Floats, mean: float) -> Calibration:
    """Move the intercept of a two-class calibration, so that these margins' probabilities have this weighted mean."""

    def excess(intercept: float) -> float:
        probabilities = replace(calibration, intercepts=(intercept,)).probabilities(margins)
        return float(np.average(probabilities[:, 0], weights=weights)) - mean

    reach = np.abs(calibration.slope * margins).max() + 100
    if excess(-reach) * excess(reach) >= 0:
        return calibration
    return replace(calibration, intercepts=(brentq(excess, -reach, reach),))


def as_served(out_of_fold: Scores, served: Floats) -> Scores:
    """Keep the rows' out-of-fold ranking, but give them the distribution of their `served` probabilities.

    A cutoff then approves the share that it will in service, while its bad rate still rests on held-out scores.
    """
    weights, probabilities = out_of_fold.weights, np.empty_like(served)
    ranked, wanted = (np.argsort(scores[:, 0], kind="stable") for scores in (out_of_fold.probabilities, served))
    places = np.searchsorted(weights[wanted].cumsum(), weights[ranked].cumsum() - weights[ranked] / 2)
    probabilities[ranked] = served[wanted[np.minimum(places, len(wanted) - 1)]]
    return replace(out_of_fold, probabilities=probabilities)


def fit_slopes(margins: Sequence[Floats], classes: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """Find the slopes `a >= 0` and intercepts `b` that minimise the log loss of `sum(a * margins) + b`."""
    outputs = margins[0].shape[1]
    targets, share = _platt_targets(classes, weights, outputs), (weights / weights.sum())[:, None]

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


def _fit_with_floor(line: Calibration, margins: Floats, classes: Ints, weights: Floats) -> Calibration:
    """Fit a slope, an intercept and a probability floor that minimise log loss, starting from `line`."""
    targets, share = _platt_targets(classes, weights, 1)[:, 0], weights / weights.sum()
    centre = float(np.median(margins))
    steps = np.clip(line.slope * (margins[:, 0] - centre), -50, 50)
    rate = float(share @ targets)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        rising, least_odds = np.exp(np.clip(parameters[0] * steps + parameters[1], -300, 300)), math.exp(parameters[2])
        odds = rising + least_odds
        residuals = share * (1 / (1 + odds) - targets / odds) / rate
        value = share @ (np.log1p(odds) - targets * np.log(odds)) / rate
        return float(value), np.array([residuals @ (rising * steps), residuals @ rising, residuals.sum() * least_odds])

    average = math.log(rate / (1 - rate))
    start = [1.0, line.slope * centre + line.intercepts[0], average - 3]
    bounds = [(0, None), (None, None), (average - 20, average)]
    steeper, middle, log_floor = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
    return Calibration(steeper * line.slope, (middle - steeper * line.slope * centre,), math.exp(log_floor))


def _platt_targets(classes: Ints, weights: Floats, outputs: int) -> Floats:
    """Smooth the 0/1 targets by one pseudo-row per class (Platt), so that separable classes give finite slopes."""
    count = max(outputs, 2)
    # A sampled row stands for many.
    rows = np.maximum(np.bincount(classes, minlength=count), np.bincount(classes, weights, count))
    slack = 1 / (rows[classes, None] + 2)
    return np.asarray(np.where(classes[:, None] == np.arange(count)[-outputs:], 1 - slack, slack / (count - 1)))


def _effective_rows(classes: Ints, weights: Floats) -> float:
    """Return the total weight scaled by the positives' effective size, so a few large weights count as few rows."""
    positives = weights[classes == 1]
    return effective_size(positives) * float(weights.sum() / positives.sum())
