"""Penalised logistic regression on each feature's monotone steps, by Newton's method one feature at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.datasets.rows import Rows
from breakeven.training.families.bins import FineBins, bin_indices
from breakeven.training.families.coarsening import Term

_MOST_SWEEPS = 200
_PASSES = 4
# A sweep that gains less than this share of the rows' information is the last.
_TOLERANCE = 2e-5
# Prior precisions at a penalty of 1. The ridge on steps spreads a rise over several edges.
_STEP_RIDGE, _GAP_RIDGE = 4.0, 0.5


def step_path(
    rows: Rows, features: Sequence[FineBins], penalties: Sequence[float]
) -> Iterator[tuple[float, list[Term]]]:
    """Yield an intercept and terms for each penalty, which is how many standard errors a step needs to enter."""
    binnings = [fine.binning for fine in features]
    bins = np.empty((len(features), len(rows)), np.uint8)
    sizes = np.array([(binning.ordinary - 1, binning.size) for binning in binnings])
    shape = len(features), sizes[:, 1].max()
    bases, (weights, precisions, errors, ridges) = np.zeros((*shape, shape[1])), np.zeros((4, *shape))
    rate = (rows.weights @ rows.classes + 0.5) / (rows.weights.sum() + 1)
    for index, (fine, (steps, size)) in enumerate(zip(features, sizes, strict=True)):
        bins[index] = bin_indices(fine.binning, rows.matrix[:, index])
        weights[index] = np.bincount(bins[index], rows.weights, shape[1])
        information = rate * (1 - rate) * weights[index, :size] + 1e-12
        basis = bases[index, : size - 1, :size] = _step_basis(fine, information)
        centred = basis - (basis @ information / information.sum())[:, None]
        errors[index, : size - 1] = np.sqrt(centred**2 @ information)
        precisions[index, : steps + 1] = fine.precisions
        ridges[index, :steps], ridges[index, steps:] = 0 if fine.binning.groups else _STEP_RIDGE, _GAP_RIDGE
    intercept, (coefficients, values) = math.log(rate / (1 - rate)), np.zeros((2, *shape))
    odds, targets = np.full(len(rows), rate / (1 - rate)), rows.classes.astype(np.float64)
    for penalty in penalties:
        information, prior = np.zeros(shape), (bases, precisions, penalty * errors, penalty * ridges)
        for _ in range(_MOST_SWEEPS):
            shift, gain = _sweep(bins, targets, rows.weights, odds, sizes, *prior, coefficients, values, information)
            intercept += shift
            if gain < _TOLERANCE * information[0].sum():
                break
        terms = []
        for fine, fitted in zip(features, np.stack((values, weights, information), axis=1), strict=True):
            bin_values, bin_weights, bin_information = fitted[:, : fine.binning.size]
            terms.append(Term(fine.binning, bin_values, bin_weights, bin_information, fine.unlearned))
        yield intercept, terms


def _step_basis(fine: FineBins, information: Floats) -> Floats:
    """Build a feature's basis, columns by bins: a step at each edge, then an indicator for each code and missing.

    Steps average zero, so a code or missing value with little evidence of its own gets the average ordinary value.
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
    precisions: Floats,
    lassos: Floats,
    ridges: Floats,
    coefficients: Floats,
    values: Floats,
    information: Floats,
) -> tuple[float, float]:
    """Take a Newton step on each feature in turn. Return the intercept's shift and the rough gain in likelihood.

    `bins` is features by rows, and `sizes` holds each feature's number of steps and of bins. `lassos`, `ridges` and
    `coefficients` are by column of `bases`; `precisions`, `values` and `information` are by bin. Each row's `odds` are
    kept up to date by multiplying, which spares an exponential for each cell.
    """
    shift = gain = 0.0
    for feature in range(len(bins)):
        steps, size = sizes[feature]
        gradient, hessian, change = np.zeros(size), np.full(size, 1e-12), np.zeros(size)
        for row in range(len(odds)):
            good = 1 / (1 + odds[row])
            gradient[bins[feature, row]] += weights[row] * (targets[row] - 1 + good)
            hessian[bins[feature, row]] += weights[row] * good * (1 - good)
        moved = coefficients[feature].copy()
        total = hessian.sum()
        level = gradient.sum() / total
        for turn in range(_PASSES * (size - 1)):
            column = turn % (size - 1)
            # The intercept moves along with each column, so that the mean stays right.
            centre = 0.0
            for bin_ in range(size):
                centre += hessian[bin_] * bases[feature, column, bin_] / total
            descent, curvature = -ridges[feature, column] * moved[column], ridges[feature, column] + 1e-9
            for bin_ in range(size):
                x, precision = bases[feature, column, bin_], precisions[feature, bin_]
                descent += (x - centre) * (gradient[bin_] - hessian[bin_] * (change[bin_] + level))
                descent -= x * precision * (values[feature, bin_] + change[bin_])
                curvature += (x - centre) ** 2 * hessian[bin_] + x * x * precision
            free, lasso = moved[column] + descent / curvature, lassos[feature, column] / curvature
            step = max(free - lasso, 0.0) + (0.0 if column < steps else min(free + lasso, 0.0)) - moved[column]
            moved[column] += step
            level -= step * centre
            for bin_ in range(size):
                change[bin_] += step * bases[feature, column, bin_]
        # Newton's method overshoots from afar, so no bin moves by more than 1.
        farthest = 1.0
        for bin_ in range(size):
            farthest = max(farthest, abs(change[bin_] + level))
        for bin_ in range(size):
            coefficients[feature, bin_] += (moved[bin_] - coefficients[feature, bin_]) / farthest
            values[feature, bin_] += change[bin_] / farthest
            information[feature, bin_] = hessian[bin_]
            gain += hessian[bin_] * (change[bin_] + level) ** 2 / 2
            change[bin_] = math.exp((change[bin_] + level) / farthest)
        shift += level / farthest
        for row in range(len(odds)):
            odds[row] *= change[bins[feature, row]]
    return shift, gain
