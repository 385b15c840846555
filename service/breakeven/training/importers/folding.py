"""Fold a Pipeline's preprocessing into its model, so that the scorer reads the raw columns.

Each input comes from one raw column: a `Column` with a number for each level, or an `InputCurve`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Feature, Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Binned, Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column
from breakeven.training.importers.contract import Exported, Foreign
from breakeven.training.importers.curves import InputCurve
from breakeven.training.importers.steps import refusal

# The size limit for a table of levels by inputs, or of levels by splits. As float64, that is 400 MB.
MOST_CELLS = 50_000_000


class Pieces(NamedTuple):
    """One feature's piecewise-linear term in an `Additive` scorer. The first piece is for a missing value."""

    knots: Floats
    values: Floats
    slopes: Floats


def join_pieces(base: Floats, features: Sequence[Feature], terms: Sequence[Pieces]) -> Additive:
    """Join the features' piecewise-linear terms into one additive scorer."""
    knots, values, slopes = (np.ascontiguousarray(np.concatenate(a), np.float64) for a in zip(*terms, strict=True))
    categorical = np.array([feature.kind == "category" for feature in features])
    return Additive(base, categorical, np.cumsum([0, *(len(term.knots) for term in terms)]), knots, values, slopes)


def fold_linear(
    coefficients: Floats, intercepts: Floats, schema: Schema, columns: Sequence[Column], rows: Floats
) -> Additive:
    """Convert a linear model on preprocessed inputs to an additive scorer on the raw features.

    `coefficients` is inputs by outputs. A missing input counts as its mean over `rows`.
    """
    means = np.array([_mean_or_zero(column.read(rows)) for column in columns])
    sources, terms = np.array([column.feature for column in columns]), []
    for index, feature in enumerate(schema.features):
        ids = np.flatnonzero(sources == index)
        knots, values, slopes = _pieces(feature, [columns[i] for i in ids.tolist()], rows[:, index])
        terms.append(Pieces(knots, np.nan_to_num(values - means[ids]) @ coefficients[ids], slopes @ coefficients[ids]))
    return join_pieces(intercepts + means @ coefficients, schema.features, terms)


def _mean_or_zero(values: Floats) -> float:
    return 0.0 if np.isnan(values).all() else float(np.nanmean(values))


def _pieces(feature: Feature, columns: Sequence[Column], seen: Floats) -> Pieces:
    """Describe the inputs made from one feature as piecewise-linear functions of it, with an array column each."""
    if feature.kind == "category":
        count = len(feature.levels) + 1
        values = np.roll(np.reshape([column.numbers for column in columns], (-1, count)).T, 1, axis=0)
        return Pieces(np.zeros(count), values, np.zeros_like(values))
    curves = [column if isinstance(column, InputCurve) else InputCurve(column.feature) for column in columns]
    starts, ends, slopes = np.reshape([curve.linear_part() for curve in curves], (-1, 3)).T
    knots = np.unique([_mean_or_zero(seen), *starts, *ends])
    knots = knots[np.isfinite(knots)]
    knots = np.array([np.nan, np.nextafter(knots[0], -np.inf), *knots])
    values = np.reshape([curve.model_input(knots) for curve in curves], (-1, len(knots))).T
    return Pieces(np.nan_to_num(knots), values, slopes * ((starts <= knots[:, None]) & (knots[:, None] < ends)))


def fold_trees(model: Foreign, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
    """Export a tree model so that each split tests a raw column: a set of its levels, or a threshold in its units."""
    scorer = _export_on_inputs(model, schema, columns, rows)
    if isinstance(scorer, Votes):
        assert isinstance(scorer.shares, Trees)
        return replace(scorer, shares=_split_on_raw_columns(scorer.shares, schema, columns))
    assert isinstance(scorer, Trees)
    if not (edges := _bin_edges(scorer, columns)):
        return _split_on_raw_columns(scorer, schema, columns)
    features = [
        Feature(feature.name, "category", tuple(map(str, range(len(edges[i]) + 1)))) if i in edges else feature
        for i, feature in enumerate(schema.features)
    ]
    by_bin = [
        Column(column.feature, column.model_input(np.array([*cuts, np.nextafter(cuts[-1], np.inf), np.nan])))
        if isinstance(column, InputCurve) and (cuts := edges.get(column.feature)) is not None
        else column
        for column in columns
    ]
    trees = fold_trees(model, Schema(tuple(features)), by_bin, rows)
    assert isinstance(trees, Trees)
    return Binned(_binning_scorer(schema, edges), trees)


def _export_on_inputs(model: Foreign, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
    """Export the model with a separate feature for each input, so that each node still says which input it tests."""
    per_input = Schema(tuple(schema.features[column.feature] for column in columns))
    return model.export(per_input, [Column(i, column.numbers) for i, column in enumerate(columns)], rows)


def _split_on_raw_columns(trees: Trees, schema: Schema, columns: Sequence[Column]) -> Trees:
    """Rewrite trees that split on a Pipeline's transformed inputs to split on the raw columns."""
    if len(trees.sets) * trees.levels.max() > MOST_CELLS:
        raise refusal(
            f"its splits make {len(trees.sets):,} sets of up to {trees.levels.max():,} levels, "
            f"whose product may be at most {MOST_CELLS:,}",
            "Refit it with fewer levels, or with boosting on histograms",
        )
    threshold, missing_left = trees.threshold.copy(), trees.missing_left.copy()
    for curve, nodes in _nodes_by_curve(trees, columns):
        threshold[nodes] = curve.last_up_to(trees.threshold[nodes])
        if not np.isnan(curve.fill):
            missing_left[nodes] = curve.fill <= trees.threshold[nodes]
    return replace(
        trees,
        levels=np.array([len(feature.levels) for feature in schema.features]),
        feature=np.array([*(column.feature for column in columns), -1])[trees.feature],
        threshold=threshold,
        missing_left=missing_left,
    )


def _nodes_by_curve(trees: Trees, columns: Sequence[Column]) -> list[tuple[InputCurve, Ints]]:
    return [(col, np.flatnonzero(trees.feature == i)) for i, col in enumerate(columns) if isinstance(col, InputCurve)]


def _bin_edges(trees: Trees, columns: Sequence[Column]) -> dict[int, Floats]:
    """Find bin edges for each feature on which a split sends an `absent` interval away from the values around it."""
    cuts: dict[int, list[float]] = {}
    needs_bins = set()
    for curve, nodes in _nodes_by_curve(trees, columns):
        thresholds, left = trees.threshold[nodes], trees.missing_left[nodes]
        cuts.setdefault(curve.feature, []).extend(curve.last_up_to(np.append(thresholds, curve.absent)))
        for ends in curve.absent:
            low, high = curve.last_up_to(np.array(ends))
            if low < high and np.where(left, ends[1] > thresholds, ends[0] < thresholds).any():
                needs_bins.add(curve.feature)
    # Adding 0 ensures at least one edge.
    return {feature: np.unique(np.nan_to_num([0, *cuts[feature]], posinf=0, neginf=0)) for feature in needs_bins}


def _binning_scorer(schema: Schema, edges: Mapping[int, Floats]) -> Additive:
    """Build the scorer that maps each feature in `edges` to its bin number, and passes the others on unchanged."""
    terms = []
    for i, feature in enumerate(schema.features):
        knots = np.append([0, 0], np.nextafter(edges[i], np.inf)) if i in edges else np.zeros(2)
        knots = np.zeros(len(feature.levels) + 1) if feature.levels else knots
        codes = np.append(np.nan, np.arange(len(knots) - 1))[:, None]
        terms.append(Pieces(knots, codes, np.full_like(codes, i not in edges and not feature.levels)))
    return join_pieces(np.zeros(1), schema.features, terms)
