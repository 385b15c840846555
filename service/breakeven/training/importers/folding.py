"""Fold what makes a model's inputs into the model, so that its scorer reads the raw columns.

Each input comes from one raw column: a `Column` with a number for each level, or a `InputCurve`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Feature, Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Binned, Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column
from breakeven.training.importers.contract import Exported, Foreign
from breakeven.training.importers.curves import InputCurve
from breakeven.training.importers.pieces import Pieces, additive_of
from breakeven.training.importers.steps import refusal

# In a table of levels by inputs, or by splits. As float64, that is 400 MB.
MOST_CELLS = 50_000_000


def fold_linear(
    coefficients: Floats, intercepts: Floats, schema: Schema, columns: Sequence[Column], rows: Floats
) -> Additive:
    """`coefficients` is inputs by outputs. An input that is missing counts as its mean over `rows`."""
    means = np.array([_mean(column.read(rows)) for column in columns])
    sources, terms = np.array([column.feature for column in columns]), []
    for at, feature in enumerate(schema.features):
        own = np.flatnonzero(sources == at)
        knots, values, slopes = _pieces(feature, [columns[place] for place in own.tolist()], rows[:, at])
        terms.append(Pieces(knots, np.nan_to_num(values - means[own]) @ coefficients[own], slopes @ coefficients[own]))
    return additive_of(intercepts + means @ coefficients, schema.features, terms)


def _mean(values: Floats) -> float:
    return 0.0 if np.isnan(values).all() else float(np.nanmean(values))


def _pieces(feature: Feature, columns: Sequence[Column], seen: Floats) -> Pieces:
    """With a column for each of one feature's inputs."""
    if feature.kind == "category":
        count = len(feature.levels) + 1
        values = np.roll(np.reshape([column.numbers for column in columns], (-1, count)).T, 1, axis=0)
        return Pieces(np.zeros(count), values, np.zeros_like(values))
    curves = [column if isinstance(column, InputCurve) else InputCurve(column.feature) for column in columns]
    starts, ends, slopes = np.reshape([curve.straight() for curve in curves], (-1, 3)).T
    knots = np.unique([_mean(seen), *starts, *ends])
    knots = knots[np.isfinite(knots)]
    knots = np.array([np.nan, np.nextafter(knots[0], -np.inf), *knots])
    values = np.reshape([curve.at(knots) for curve in curves], (-1, len(knots))).T
    return Pieces(np.nan_to_num(knots), values, slopes * ((starts <= knots[:, None]) & (knots[:, None] < ends)))


def fold_trees(model: Foreign, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
    """A split on an input becomes a set of its column's levels, or a threshold in its column's own units."""
    scorer = _on_inputs(model, schema, columns, rows)
    if isinstance(scorer, Votes):
        assert isinstance(scorer.shares, Trees)
        return replace(scorer, shares=_on_features(scorer.shares, schema, columns))
    assert isinstance(scorer, Trees)
    if not (edges := _edges(scorer, columns)):
        return _on_features(scorer, schema, columns)
    features = [
        Feature(feature.name, "category", tuple(map(str, range(len(edges[at]) + 1)))) if at in edges else feature
        for at, feature in enumerate(schema.features)
    ]
    by_bin = [
        Column(own.feature, own.at(np.array([*cuts, np.nextafter(cuts[-1], np.inf), np.nan])))
        if isinstance(own, InputCurve) and (cuts := edges.get(own.feature)) is not None
        else own
        for own in columns
    ]
    trees = fold_trees(model, Schema(tuple(features)), by_bin, rows)
    assert isinstance(trees, Trees)
    return Binned(_bins(schema, edges), trees)


def _on_inputs(model: Foreign, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
    """With a feature for each input, so that each node still says which it tests."""
    apart = Schema(tuple(schema.features[column.feature] for column in columns))
    return model.export(apart, [Column(at, column.numbers) for at, column in enumerate(columns)], rows)


def _on_features(trees: Trees, schema: Schema, columns: Sequence[Column]) -> Trees:
    if len(trees.sets) * trees.levels.max() > MOST_CELLS:
        raise refusal(
            f"its splits make {len(trees.sets):,} sets of up to {trees.levels.max():,} levels, "
            f"whose product may be at most {MOST_CELLS:,}",
            "Refit it with fewer levels, or with boosting on histograms",
        )
    threshold, missing_left = trees.threshold.copy(), trees.missing_left.copy()
    for curve, nodes in _splits(trees, columns):
        threshold[nodes] = curve.last_up_to(trees.threshold[nodes])
        if not np.isnan(curve.gap):
            missing_left[nodes] = curve.gap <= trees.threshold[nodes]
    return replace(
        trees,
        levels=np.array([len(feature.levels) for feature in schema.features]),
        feature=np.array([*(column.feature for column in columns), -1])[trees.feature],
        threshold=threshold,
        missing_left=missing_left,
    )


def _splits(trees: Trees, columns: Sequence[Column]) -> list[tuple[InputCurve, Ints]]:
    return [(own, np.flatnonzero(trees.feature == at)) for at, own in enumerate(columns) if isinstance(own, InputCurve)]


def _edges(trees: Trees, columns: Sequence[Column]) -> dict[int, Floats]:
    """For each number that needs bins, since a split sends its absent values away from their neighbours."""
    cuts: dict[int, list[float]] = {}
    broken = set()
    for curve, nodes in _splits(trees, columns):
        thresholds, left = trees.threshold[nodes], trees.missing_left[nodes]
        cuts.setdefault(curve.feature, []).extend(curve.last_up_to(np.append(thresholds, curve.absent)))
        for ends in curve.absent:
            low, high = curve.last_up_to(np.array(ends))
            if low < high and np.where(left, ends[1] > thresholds, ends[0] < thresholds).any():
                broken.add(curve.feature)
    # With 0 among them, there is at least one.
    return {at: np.unique(np.nan_to_num([0, *cuts[at]], posinf=0, neginf=0)) for at in broken}


def _bins(schema: Schema, edges: Mapping[int, Floats]) -> Additive:
    terms = []
    for at, feature in enumerate(schema.features):
        knots = np.append([0, 0], np.nextafter(edges[at], np.inf)) if at in edges else np.zeros(2)
        knots = np.zeros(len(feature.levels) + 1) if feature.levels else knots
        codes = np.append(np.nan, np.arange(len(knots) - 1))[:, None]
        terms.append(Pieces(knots, codes, np.full_like(codes, at not in edges and not feature.levels)))
    return additive_of(np.zeros(1), schema.features, terms)
