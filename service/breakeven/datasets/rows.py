"""Encoded training rows, in the form that every model family is fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Schema
from breakeven.stats.weights import group_indices


class Census(NamedTuple):
    """Totals of the full data behind a downsample: each level's weight, with missing last, by feature index."""

    sampled_class: int
    weights: Mapping[int, Floats]


@dataclass(frozen=True)
class Rows:
    """Encoded rows to fit on. Weights average 1, and every class is present.

    `codes` holds the special codes of each numeric feature that has any, by its index in the matrix.
    A sample has a `census`, and its weights are those of the rows that it stands for.
    Rows that share a code in `groups` are not independent. `times` orders the rows of a table that is split by time.
    `imputed` holds declined cases with soft labels. Models are fitted on them too, but never judged on them.
    """

    schema: Schema
    labels: tuple[str, ...]
    matrix: Floats
    classes: Ints
    weights: Floats
    codes: Mapping[int, Floats] = field(default_factory=dict)
    census: Census | None = None
    groups: Ints | None = None
    times: Ints | None = None
    imputed: "Rows | None" = None

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: Ints, census: Census | None = None) -> "Rows":
        matrix, classes, weights = self.matrix[rows], self.classes[rows], self.weights[rows]
        groups, times = (None if codes is None else codes[rows] for codes in (self.groups, self.times))
        return replace(self, matrix=matrix, classes=classes, weights=weights, groups=groups, times=times, census=census)

    def with_imputed(self) -> "Rows":
        """Return the rows to fit a model on: these, and the `imputed` ones that are no later than the last of them."""
        if self.imputed is None or self.imputed.times is None or self.times is None:
            return self
        extra = self.imputed.take(np.flatnonzero(self.imputed.times <= self.times.max()))
        names = ["matrix", "classes", "weights", "times", *([] if self.groups is None else ["groups"])]
        joined: dict[str, Any] = {name: np.concatenate((getattr(self, name), getattr(extra, name))) for name in names}
        return replace(self, **joined, imputed=None)

    def parts(self, count: int, seed: int) -> Ints:
        """Assign each row to one of `count` parts: consecutive periods, or else at random with each group whole."""
        if self.times is not None:
            return np.searchsorted(np.quantile(self.times, np.arange(1, count) / count), self.times)
        units = group_indices(self.groups, len(self))
        return np.asarray(np.random.default_rng(seed).permutation(units.max() + 1)[units] % count)

    def slots(self, index: int) -> Ints:
        """Return each row's level code for a categorical feature. Missing gets the code after the last level."""
        return np.nan_to_num(self.matrix[:, index], nan=len(self.schema.features[index].levels)).astype(np.int64)

    def ordinary(self, index: int) -> Floats:
        """Return a feature's values that are neither missing nor a special code."""
        x = self.matrix[:, index]
        return x[~np.isnan(x) & ~np.isin(x, self.codes.get(index, ()))]

    @property
    def outputs(self) -> int:
        return 1 if len(self.labels) == 2 else len(self.labels)

    @property
    def targets(self) -> Floats:
        """One-hot classes, as rows by outputs. Two classes have one output, which is for the positive class."""
        return np.eye(len(self.labels))[self.classes, -self.outputs :]
