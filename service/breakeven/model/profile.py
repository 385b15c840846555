"""Feature importance and shapes: means of the contributions, taken while the rows are at hand."""

from dataclasses import replace
from typing import Any

import numpy as np

from breakeven.compiled import Floats
from breakeven.features.schema import Feature
from breakeven.model.model import Model

FEWEST_ROWS, MOST_ROWS = 100, 2000
WORK = 2 * 10**8
LEVELS_KEPT = 12

# A mean of fewer rows says little about the model and too much about those customers.
FEWEST_IN_BIN = 5


def with_profile(model: Model, matrix: Floats, weights: Floats | None = None) -> Model:
    """The model with `training["profile"]`, from a seeded sample of the encoded rows in `matrix`."""
    usable = np.arange(len(matrix)) if weights is None else np.flatnonzero(weights > 0)
    size = int(np.clip(WORK // max(model.explainer.work, 1), FEWEST_ROWS, MOST_ROWS))
    rows = np.random.default_rng(0).permutation(usable)[:size]
    matrix, weights = matrix[rows], np.ones(len(rows)) if weights is None else weights[rows]
    terms = model.explainer.terms(matrix)
    importance = np.average(np.abs(terms).mean(axis=2), axis=0, weights=weights)
    features = [
        {
            "name": model.schema.features[at].name,
            "importance": float(importance[at]),
            "shape": _shape(model.schema.features[at], matrix[:, at], terms[:, at], weights),
        }
        for at in np.argsort(-importance, kind="stable").tolist()
    ]
    return replace(model, training={**model.training, "profile": {"rows": len(rows), "features": features}})


def _shape(feature: Feature, values: Floats, terms: Floats, weights: Floats) -> list[dict[str, Any]]:
    """Mean contributions by `bin`: a level's code, a bin of the feature's histogram, or None for missing."""
    codes = values if feature.kind == "category" else np.searchsorted(feature.edges, values)
    bins = np.where(np.isnan(values), -1, codes).astype(np.int64)
    found, counts = np.unique(bins, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:LEVELS_KEPT]
    shape = []
    for own in sorted(found[commonest[counts[commonest] >= FEWEST_IN_BIN]].tolist()):
        inside = bins == own
        means = weights[inside] @ terms[inside] / weights[inside].sum()
        shape.append({"bin": None if own < 0 else own, "contributions": means.tolist()})
    return shape
