"""Correct drift tests for repeat customers, whose correlated cases are less evidence than independent ones."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Feature
from breakeven.stats.weights import group_indices

FEWEST_CUSTOMERS = 20
# A column can stand in for a customer id if it determines some other feature's bin with this much agreement.
_LEAST_AGREEMENT = 0.8


class Customers:
    """The clustering of cases by customer. `keys` has a code for each case's customer, or 0 if that is unknown."""

    def __init__(self, keys: Ints) -> None:
        self._keys = keys

    @cached_property
    def _customer_indices(self) -> Ints:
        return group_indices(cluster_codes(self._keys), len(self._keys))

    def agreement(self, bins: Ints) -> float:
        """Measure how often two cases of one customer share a bin, from 0 (as often as any two do) to 1 (always)."""
        pairs, by_chance = _equal_pairs(self._customer_indices), _equal_pairs(bins) / (len(bins) * (len(bins) - 1))
        if not pairs or by_chance == 1:
            return 0.0
        observed = _equal_pairs(self._customer_indices * (int(bins.max()) + 1) + bins) / pairs
        return max((observed - by_chance) / (1 - by_chance), 0.0)

    def design_effects(self, bins: Ints, stored_groups: Ints | None) -> tuple[float, float]:
        """Return Kish's design effect (rows per independent row) for the stored reference rows and for these cases."""
        agreement = self.agreement(bins)
        others = 0 if stored_groups is None else _equal_pairs(stored_groups) / len(stored_groups)
        return 1 + agreement * others, 1 + agreement * _equal_pairs(self._customer_indices) / len(bins)


def customer_column(features: Sequence[Feature], matrix: Floats, bins: Sequence[Ints]) -> int | None:
    """Find the numeric feature with the most distinct values that can stand in for a customer id, such as an income.

    Its values recur, and determine some other feature's bin. A number with few possible values, such as a rate that
    sets a grade, does that too. It is ruled out because training's quantiles are then all among its values.
    """
    candidates = []
    for index, (feature, values) in enumerate(zip(features, matrix.T, strict=True)):
        distinct = np.unique(values[~np.isnan(values)])
        if feature.kind != "number" or not feature.edges or not FEWEST_CUSTOMERS <= len(distinct) < 0.75 * len(values):
            continue
        if np.isin(np.array(feature.edges, np.float32), distinct.astype(np.float32)).all():
            continue
        customers = Customers(np.nan_to_num(values).view(np.int64))
        if any(customers.agreement(bins[other]) >= _LEAST_AGREEMENT for other in range(len(bins)) if other != index):
            candidates.append((len(distinct), index))
    return max(candidates)[1] if candidates else None


def cluster_codes(groups: Ints) -> Ints | None:
    """Return a cluster code for each case, or None if none has a group. A case in group 0 is a cluster by itself."""
    return np.where(groups == 0, np.arange(len(groups)), groups) if groups.any() else None


def _equal_pairs(codes: Ints) -> float:
    """Count the ordered pairs of different rows that have the same code."""
    sizes = np.unique(codes, return_counts=True)[1]
    return float(sizes @ (sizes - 1))
