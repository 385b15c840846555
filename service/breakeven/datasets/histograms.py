"""Each feature's distribution in the training rows, which warnings, the report and drift compare with."""

from dataclasses import replace

import numpy as np

from breakeven.compiled import Floats
from breakeven.errors import InputError, option
from breakeven.features.schema import Feature, Schema
from breakeven.stats.weights import decile_edges

LARGEST_NUMBER = 1e100


def with_histograms(schema: Schema, matrix: Floats, weights: Floats) -> Schema:
    """Add each feature's distribution to the schema. Population `weights` give an oversampled class its true share."""
    features = (_with_histogram(f, values, weights) for f, values in zip(schema.features, matrix.T, strict=True))
    return replace(schema, features=tuple(features))


def _with_histogram(feature: Feature, values: Floats, weights: Floats) -> Feature:
    """Add to a feature its training distribution: bins or levels with their shares, and the share missing."""
    is_missing = np.isnan(values)
    feature = replace(feature, complete=not is_missing.any())
    missing = float(weights[is_missing].sum() / weights.sum())
    values, weights = values[~is_missing], weights[~is_missing]
    if not weights.any():
        weights = np.ones(len(values))
    if feature.kind == "category":
        shares = np.bincount(values.astype(np.int64), weights, len(feature.levels)) / (weights.sum() or 1)
        commonest = feature.levels[shares[: len(feature.known_levels) or 1].argmax()]
        return replace(feature, shares=tuple(shares.tolist()), missing=missing, example=commonest)
    if not len(values):
        return replace(feature, shares=(0.0,), missing=missing)
    low, high = float(values.min()), float(values.max())
    if max(-low, high) > LARGEST_NUMBER:
        raise InputError(f"column {feature.name} has a number beyond {LARGEST_NUMBER:g}; fix or {option('ignore')} it")
    inner = decile_edges(values, weights).tolist()
    edges = sorted({edge for edge in inner if edge < high}) or ([low] if low < high else [])
    feature = replace(feature, low=low, high=high, edges=tuple(edges), missing=missing, example=inner[len(inner) // 2])
    shares = np.bincount(feature.bins(values), weights, len(edges) + 1) / weights.sum()
    return replace(feature, shares=tuple(shares.tolist()))
