"""What training sees often enough to learn from, and the typical values that stand in for everything else."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from breakeven.compiled import Floats, Ints
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.levels import level_codes
from breakeven.features.schema import FEWEST_WITH_A_LEVEL, MOST_TYPICAL, OTHER, Feature
from breakeven.features.text import MISSING, category_key

# A boosted tree's leaf holds this many rows, so with fewer, missing values only share whichever branch they fall in.
FEWEST_MISSING = 20
# In a tiny table, what a tenth of the cases share is common, so both thresholds shrink to that, though never to one.
_COMMON_SHARE = 0.1
# Each typical value costs one more scoring of a row, and features with many values are the ones most often unseen.
_STRATA = 16
# Enough to place the strata, and quick to sort.
_ROWS_FOR_STRATA = 50_000
# These are no one's data, and reading a request depends on them: NA as a level is not a missing value.
_ALWAYS_KEPT = MISSING | {"true", "false"}


class KnownValues:
    """Counts values among a dataset's training rows: by case, or by customer where rows are grouped.

    Weights do not count, since one explored case may weigh as much as fifty.
    """

    def __init__(self, dataset: Dataset) -> None:
        rows, labelled = dataset.train.rows, dataset.train.labelled
        self._units = np.arange(len(rows)) if labelled.groups is None else labelled.groups[rows]
        self._fewest_missing = _fewest(FEWEST_MISSING, self._units)
        self._weights = labelled.population_weights(rows, dataset.spec.prevalence)
        classes = labelled.classes[rows]
        self._in_rarest_class = classes == np.bincount(classes).argmin()

    def number(self, column: pl.Series) -> Feature:
        values = column.cast(pl.Float64).to_numpy()
        known = np.flatnonzero(~np.isnan(values) & (self._weights > 0))
        known = known[:: len(known) // _ROWS_FOR_STRATA + 1]
        distinct, which = np.unique(values[known], return_inverse=True)
        weights = np.bincount(which, self._weights[known]).astype(np.float64)
        return self._described(Feature(column.name, "number"), column, distinct, distinct, weights)

    def category(self, column: pl.Series) -> Feature:
        """The feature's levels are the common ones, and then `OTHER` for the rest."""
        names, codes = level_codes(column)
        keys = list(map(category_key, names))
        # "4.10" stays beside a common "4.1", or it would be read as that.
        kept_keys = (_ALWAYS_KEPT | {keys[code] for code in common_levels(codes, self._units)}) - {OTHER}
        kept = np.flatnonzero([key in kept_keys for key in keys])
        weights = np.bincount(codes + 1, self._weights)[1:][kept].astype(np.float64)
        hits = np.bincount(codes + 1, self._weights * self._in_rarest_class)[1:][kept]
        feature = Feature(column.name, "category", (*(names[code] for code in kept), OTHER), other=True)
        weighed = np.flatnonzero(weights)
        rates = hits[weighed] / weights[weighed]
        return self._described(feature, column, weighed.astype(np.float64), rates, weights[weighed])

    def _described(
        self, feature: Feature, column: pl.Series, values: Floats, order: Floats, weights: Floats
    ) -> Feature:
        """With the typical ones of its known `values`. Where it has none, having a value at all is what is learned."""
        if not len(values):
            return feature
        chosen, weights = stratified(order, weights)
        missing = pl.Series(self._units).filter(column.is_null()).n_unique()
        return replace(
            feature,
            typical=tuple(values[chosen].tolist()),
            typical_shares=tuple((weights / weights.sum()).tolist()),
            missing_learned=missing >= self._fewest_missing,
        )


def common_levels(codes: Ints, units: Ints) -> Ints:
    """The codes that enough cases or customers share for their text to be stored. By row, with -1 for missing."""
    pairs = pl.DataFrame({"code": codes, "unit": units}).unique()["code"].to_numpy()
    return np.flatnonzero(np.bincount(pairs + 1)[1:] >= _fewest(FEWEST_WITH_A_LEVEL, units))


def _fewest(usual: int, units: Ints) -> int:
    return min(usual, max(math.ceil(_COMMON_SHARE * pl.Series(units).n_unique()), 2))


def stratified(keys: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """The places of a few items that stand for all, and the weight that each stands for.

    Few items stand for themselves. Many are sorted by key and cut into strata of about equal weight, and in each
    stratum the item nearest to its mean is chosen.

    >>> places, weights = stratified(np.arange(48.0), np.ones(48))
    >>> places[:3].tolist(), weights[:3].tolist()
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
