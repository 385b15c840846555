"""Fit the map from held-out margins to probabilities."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from breakeven.compiled import Floats, Ints
from breakeven.decisions.scores import prevalence_factors
from breakeven.scoring.calibration import Calibration


def fit_calibration(margins: Floats, classes: Ints, weights: Floats) -> Calibration:
    slopes, intercepts = fit_slopes([margins], classes, weights)
    return Calibration(float(slopes[0]), tuple(intercepts.tolist()))


def at_prevalence(calibration: Calibration, classes: Ints, weights: Floats, prevalence: float | None) -> Calibration:
    """Move a calibration that was fitted on a sample to a population with that share of positives."""
    if prevalence is None:
        return calibration
    negatives, positives = prevalence_factors(classes, weights, prevalence)
    return Calibration(calibration.slope, (calibration.intercepts[0] + math.log(positives / negatives),))


def fit_slopes(margins: Sequence[Floats], classes: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The slopes `a >= 0` and intercepts `b` of least log loss for `sum(a * margins) + b`.

    Targets are drawn in by one row a class (Platt), so that separable classes still give finite slopes.
    """
    outputs = margins[0].shape[1]
    count = max(outputs, 2)
    doubt = 1 / (np.bincount(classes, minlength=count)[classes] + 2)
    targets = np.where(classes[:, None] == np.arange(count), 1 - doubt[:, None], doubt[:, None] / (count - 1))
    targets = targets[:, -outputs:]
    share = (weights / weights.sum())[:, None]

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
    options = {"ftol": 1e-13, "gtol": 1e-9}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    slopes = best[:-outputs] / scales
    return slopes, best[-outputs:] - slopes @ centres
