"""A customer's cases are alike, so twenty from each of 150 customers say less about drift than 3,000 strangers' do."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Feature

FEWEST_CUSTOMERS = 20
# A customer's own measurement settles the bin of some other feature at least this well.
_SETTLED = 0.8


class Customers:
    """`keys` has a code for each case's customer, or 0 if that is not known."""

    def __init__(self, keys: Ints) -> None:
        self._keys = keys

    @cached_property
    def _codes(self) -> Ints:
        units = units_of(self._keys)
        return np.arange(len(self._keys)) if units is None else np.unique(units, return_inverse=True)[1]

    def likeness(self, bins: Ints) -> float:
        """How often two cases of one customer share a bin, from 0 (as often as any two do) to 1 (always)."""
        pairs, by_chance = _pairs(self._codes), _pairs(bins) / (len(bins) * (len(bins) - 1))
        if not pairs or by_chance == 1:
            return 0.0
        return max((_pairs(self._codes * (int(bins.max()) + 1) + bins) / pairs - by_chance) / (1 - by_chance), 0.0)

    def design_effects(self, bins: Ints, stored_groups: Ints | None) -> tuple[float, float]:
        """How many rows are worth one independent row (Kish): among stored rows with these groups, and here."""
        likeness = self.likeness(bins)
        others = 0 if stored_groups is None else _pairs(stored_groups) / len(stored_groups)
        return 1 + likeness * others, 1 + likeness * _pairs(self._codes) / len(bins)


def customer_column(features: Sequence[Feature], matrix: Floats, bins: Sequence[Ints]) -> int | None:
    """The finest number that stands in for a customer's id, such as an income, if there is one.

    Its values recur, and with them some other feature's. A number with few values by nature, such as a rate that sets
    a grade, does that too; but then they are training's values, which its quantiles are a sample of.
    """
    found = []
    for at, (feature, values) in enumerate(zip(features, matrix.T, strict=True)):
        distinct = np.unique(values[~np.isnan(values)])
        if feature.kind != "number" or not feature.edges or not FEWEST_CUSTOMERS <= len(distinct) < 0.75 * len(values):
            continue
        if np.isin(np.array(feature.edges, np.float32), distinct.astype(np.float32)).all():
            continue
        customers = Customers(np.nan_to_num(values).view(np.int64))
        if any(customers.likeness(own) >= _SETTLED for other, own in enumerate(bins) if other != at):
            found.append((len(distinct), at))
    return max(found)[1] if found else None


def units_of(groups: Ints) -> Ints | None:
    """From codes in which 0 is none. A case with no group is one by itself."""
    return np.where(groups == 0, np.arange(len(groups)), groups) if groups.any() else None


def _pairs(codes: Ints) -> float:
    sizes = np.unique(codes, return_counts=True)[1]
    return float(sizes @ (sizes - 1))
