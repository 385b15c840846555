"""Decide which values training sees often enough to learn from, and the typical values that replace the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from breakeven.compiled import Floats, Ints
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.levels import level_codes
from breakeven.features.schema import FEWEST_WITH_A_LEVEL, MOST_TYPICAL, OTHER, Feature
from breakeven.features.text import MISSING, category_key
from breakeven.features.values import Codes

# A boosted tree's leaf holds this many rows, so with fewer, missing values only share whichever branch they fall in.
FEWEST_MISSING = 20
# In a tiny table, FEWEST_MISSING and FEWEST_WITH_A_LEVEL are lowered to this share of the cases (see `_min_count`).
_COMMON_SHARE = 0.1
# Each typical value costs one more scoring of a row, and features with many values are the ones most often unseen.
_STRATA = 16
# Enough to place the strata, and quick to sort.
_ROWS_FOR_STRATA = 50_000
# Levels kept however rare. They are not personal data, and a request's NA is missing unless NA is a level.
_ALWAYS_KEPT = MISSING | {"true", "false"}


class KnownValues:
    """Builds features from training columns, recording their common levels and their typical values.

    Values are counted by case, or by customer if rows are grouped, and unweighted: one explored case may weigh fifty.
    """

    def __init__(self, dataset: Dataset) -> None:
        rows, labelled = dataset.train.rows, dataset.train.labelled
        self._units = np.arange(len(rows)) if labelled.groups is None else labelled.groups[rows]
        self._fewest_missing = _min_count(FEWEST_MISSING, self._units)
        self._weights = labelled.population_weights(rows, dataset.spec.prevalence)
        classes = labelled.classes[rows]
        self._in_rarest_class = classes == np.bincount(classes).argmin()

    def number(self, column: pl.Series) -> Feature:
        """Build a numeric column's feature, with the typical values that stand in for a missing one."""
        values = column.cast(pl.Float64).to_numpy()
        known = np.flatnonzero(~np.isnan(values) & (self._weights > 0))
        known = known[:: len(known) // _ROWS_FOR_STRATA + 1]
        distinct, which = np.unique(values[known], return_inverse=True)
        weights = np.bincount(which, self._weights[known]).astype(np.float64)
        return self._with_typical(Feature(column.name, "number"), column, distinct, distinct, weights)

    def category(self, column: pl.Series, listed: Sequence[str] | None = None) -> Feature:
        """Build a categorical feature whose levels are the `listed` or else the common ones, and then `OTHER`."""
        names, codes = level_codes(column)
        if listed is not None:
            recoded = np.nan_to_num([*map(Codes(listed).code, names), -1], nan=-1).astype(np.int64)
            names, codes = list(listed), recoded[codes]
        keys = list(map(category_key, names))
        # "4.10" stays beside a common "4.1", or it would be read as that.
        kept_keys = (_ALWAYS_KEPT | {keys[code] for code in common_levels(codes, self._units)}) - {OTHER}
        kept = np.flatnonzero([key in kept_keys or listed is not None for key in keys])
        weights = np.bincount(codes + 1, self._weights, len(names) + 1)[1:][kept].astype(np.float64)
        hits = np.bincount(codes + 1, self._weights * self._in_rarest_class, len(names) + 1)[1:][kept]
        feature = Feature(column.name, "category", (*(names[code] for code in kept), OTHER), other=True)
        weighed = np.flatnonzero(weights)
        rates = hits[weighed] / weights[weighed]
        return self._with_typical(feature, column, weighed.astype(np.float64), rates, weights[weighed])

    def _with_typical(
        self, feature: Feature, column: pl.Series, values: Floats, keys: Floats, weights: Floats
    ) -> Feature:
        """Add typical `values`, stratified by `keys`. With no values, the model learns only whether there is one."""
        if not len(values):
            return feature
        chosen, weights = stratified(keys, weights)
        missing = pl.Series(self._units).filter(column.is_null()).n_unique()
        return replace(
            feature,
            typical=tuple(values[chosen].tolist()),
            typical_shares=tuple((weights / weights.sum()).tolist()),
            missing_learned=missing >= self._fewest_missing,
        )


def common_levels(codes: Ints, units: Ints) -> Ints:
    """Find the codes that enough `units` (cases or customers) share for their text to be stored. -1 is missing."""
    pairs = pl.DataFrame({"code": codes, "unit": units}).unique()["code"].to_numpy()
    return np.flatnonzero(np.bincount(pairs + 1)[1:] >= _min_count(FEWEST_WITH_A_LEVEL, units))


def _min_count(usual: int, units: Ints) -> int:
    """Return the `usual` minimum count, lowered in a tiny table to a tenth of its units, but not below 2."""
    return min(usual, max(math.ceil(_COMMON_SHARE * pl.Series(units).n_unique()), 2))


def stratified(keys: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """Pick a few representative items, and return their indices and the weight that each stands for.

    Few items stand for themselves. Many are sorted by key and cut into strata of about equal weight, and in each
    stratum the item nearest to its mean is chosen.

    >>> indices, weights = stratified(np.arange(48.0), np.ones(48))
    >>> indices[:3].tolist(), weights[:3].tolist()
    ([1, 4, 7], [3.0, 3.0, 3.0])
    """
    if len(keys) <= MOST_TYPICAL:
        return np.arange(len(keys)), weights
    order = np.argsort(keys, kind="stable")
    middles = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    strata = np.split(order, np.flatnonzero(np.diff(np.floor(middles * _STRATA))) + 1)
    means = (keys[stratum] @ (weights[stratum] / weights[stratum].sum()) for stratum in strata)
    chosen = [stratum[np.abs(keys[stratum] - mean).argmin()] for stratum, mean in zip(strata, means, strict=True)]
    return np.array(chosen), np.array([weights[stratum].sum() for stratum in strata])
