"""Feature importances and effect shapes: mean contributions, computed while the training rows are available."""

import numpy as np

from breakeven.compiled import Floats
from breakeven.features.schema import Feature
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import FeatureProfile, Profile, ShapePoint

FEWEST_ROWS, MOST_ROWS = 100, 2000
WORK = 2 * 10**8  # The time budget, roughly in nanoseconds.
LEVELS_KEPT = 12

# A mean of fewer rows says little about the model and too much about those customers.
FEWEST_IN_BIN = 5


def profile_of(predictor: Predictor, matrix: Floats, weights: Floats) -> Profile:
    """Each feature's importance (mean absolute contribution) and shape, on a seeded sample of the encoded rows."""
    size = int(np.clip(WORK // max(predictor.explainer.work, 1), FEWEST_ROWS, MOST_ROWS))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights > 0))[:size]
    matrix, weights = matrix[rows], weights[rows]
    terms = predictor.explainer.terms(matrix)
    importance = np.average(np.abs(terms).mean(axis=2), axis=0, weights=weights)
    features = [
        FeatureProfile(feature.name, float(importance[i]), _mean_by_bin(feature, matrix[:, i], terms[:, i], weights))
        for i, feature in enumerate(predictor.schema.features)
    ]
    return Profile(len(rows), sorted(features, key=lambda feature: -feature.importance))


def _mean_by_bin(feature: Feature, values: Floats, terms: Floats, weights: Floats) -> list[ShapePoint]:
    """Average a feature's contributions within each of its commonest bins, leaving out small ones."""
    bins = feature.bins(values)
    present, counts = np.unique(bins[~np.isin(bins, feature.rare)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:LEVELS_KEPT]
    shape = []
    for code in sorted(present[commonest[counts[commonest] >= FEWEST_IN_BIN]].tolist()):
        inside = bins == code
        means = weights[inside] @ terms[inside] / weights[inside].sum()
        shape.append(ShapePoint(None if code < 0 else code, means.tolist()))
    return shape
