"""Penalised logistic regression on each feature's monotone steps, by Newton's method one feature at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.datasets.rows import Rows
from breakeven.training.families.bins import FineBins, places
from breakeven.training.families.coarsening import Term

_MOST_SWEEPS = 200
_PASSES = 4
# A sweep that gains less than this share of the rows' information is the last.
_TOLERANCE = 2e-5
# Prior precisions at a penalty of 1. That of the steps spreads a rise over several edges.
_STEP_RIDGE, _GAP_RIDGE = 4.0, 0.5


def step_path(
    rows: Rows, features: Sequence[FineBins], penalties: Sequence[float]
) -> Iterator[tuple[float, list[Term]]]:
    """An intercept and terms for each penalty, which is the standard errors of evidence that a step needs."""
    binnings = [own.binning for own in features]
    bins = np.empty((len(features), len(rows)), np.uint8)
    sizes = np.array([(own.ordinary - 1, own.size) for own in binnings])
    shape = len(features), sizes[:, 1].max()
    bases, (weights, pulls, errors, ridges) = np.zeros((*shape, shape[1])), np.zeros((4, *shape))
    rate = (rows.weights @ rows.classes + 0.5) / (rows.weights.sum() + 1)
    for at, (own, (steps, size)) in enumerate(zip(features, sizes, strict=True)):
        bins[at] = places(own.binning, rows.matrix[:, at])
        weights[at] = np.bincount(bins[at], rows.weights, shape[1])
        information = rate * (1 - rate) * weights[at, :size] + 1e-12
        basis = bases[at, : size - 1, :size] = _basis(own, information)
        errors[at, : size - 1] = np.sqrt(
            (basis - (basis @ information / information.sum())[:, None]) ** 2 @ information
        )
        pulls[at, : steps + 1] = own.pulls
        ridges[at, :steps], ridges[at, steps:] = 0 if own.binning.groups else _STEP_RIDGE, _GAP_RIDGE
    intercept, (coefficients, values) = math.log(rate / (1 - rate)), np.zeros((2, *shape))
    odds, targets = np.full(len(rows), rate / (1 - rate)), rows.classes.astype(np.float64)
    for penalty in penalties:
        information, prior = np.zeros(shape), (bases, pulls, penalty * errors, penalty * ridges)
        for _ in range(_MOST_SWEEPS):
            shift, gain = _sweep(bins, targets, rows.weights, odds, sizes, *prior, coefficients, values, information)
            intercept += shift
            if gain < _TOLERANCE * information[0].sum():
                break
        fitted = np.stack((values, weights, information), axis=1)
        yield intercept, [_term(fine, fitted[at]) for at, fine in enumerate(features)]


def _term(fine: FineBins, fitted: Floats) -> Term:
    values, weights, information = fitted[:, : fine.binning.size]
    return Term(fine.binning, values, weights, information, fine.unlearned)


def _basis(fine: FineBins, information: Floats) -> Floats:
    """Columns by bins: a step at each edge, then one for each code and for missing.

    Steps average zero, so a code or a gap that has little evidence of its own gets the average ordinary value.
    """
    ordinary, basis = fine.binning.ordinary, np.eye(len(information))[1:]
    steps = 1 - np.tri(ordinary - 1, ordinary)
    centres = steps @ information[:ordinary] / information[:ordinary].sum()
    basis[: ordinary - 1, :ordinary] = fine.direction * (steps - centres[:, None])
    return basis


@kernel
def _sweep(
    bins: Bytes,
    targets: Floats,
    weights: Floats,
    odds: Floats,
    sizes: Ints,
    bases: Floats,
    pulls: Floats,
    lassos: Floats,
    ridges: Floats,
    coefficients: Floats,
    values: Floats,
    information: Floats,
) -> tuple[float, float]:
    """Move each feature in turn, and return how far the intercept moved and roughly what was gained.

    `bins` is features by rows, and `sizes` holds each feature's number of steps and of bins. `lassos`, `ridges` and
    `coefficients` are by column of `bases`; `pulls`, `values` and `information` are by bin. Each row's `odds` are
    kept up to date by multiplying, which spares an exponential for each cell.
    """
    shift = gain = 0.0
    for at in range(len(bins)):
        steps, size = sizes[at]
        slope, curve, change = np.zeros(size), np.full(size, 1e-12), np.zeros(size)
        for row in range(len(odds)):
            good = 1 / (1 + odds[row])
            slope[bins[at, row]] += weights[row] * (targets[row] - 1 + good)
            curve[bins[at, row]] += weights[row] * good * (1 - good)
        moved = coefficients[at].copy()
        total = curve.sum()
        level = slope.sum() / total
        for turn in range(_PASSES * (size - 1)):
            column = turn % (size - 1)
            # The intercept moves along with each column, so that the mean stays right.
            centre = 0.0
            for own in range(size):
                centre += curve[own] * bases[at, column, own] / total
            rise, bend = -ridges[at, column] * moved[column], ridges[at, column] + 1e-9
            for own in range(size):
                x, pull = bases[at, column, own], pulls[at, own]
                rise += (x - centre) * (slope[own] - curve[own] * (change[own] + level))
                rise -= x * pull * (values[at, own] + change[own])
                bend += (x - centre) ** 2 * curve[own] + x * x * pull
            free, lasso = moved[column] + rise / bend, lassos[at, column] / bend
            step = max(free - lasso, 0.0) + (0.0 if column < steps else min(free + lasso, 0.0)) - moved[column]
            moved[column] += step
            level -= step * centre
            for own in range(size):
                change[own] += step * bases[at, column, own]
        # Newton's method overshoots from afar, so no bin moves by more than 1.
        farthest = 1.0
        for own in range(size):
            farthest = max(farthest, abs(change[own] + level))
        for own in range(size):
            coefficients[at, own] += (moved[own] - coefficients[at, own]) / farthest
            values[at, own] += change[own] / farthest
            information[at, own] = curve[own]
            gain += curve[own] * (change[own] + level) ** 2 / 2
            change[own] = math.exp((change[own] + level) / farthest)
        shift += level / farthest
        for row in range(len(odds)):
            odds[row] *= change[bins[at, row]]
    return shift, gain
