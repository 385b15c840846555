"""Split rows into training and test sets, and into cross-validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.labels import Label
from breakeven.stats.weights import group_indices

VALIDATION_SHARE = 0.25

# For each fold, the rows that fit and the rows that are scored.
Folds = Sequence[tuple[Ints, Ints]]


@dataclass(frozen=True)
class Splitter:
    """Splits rows in order of `times`, or else at random, stratified by class, with each of `groups` on one side.

    In a split by time a group may be on both sides, since a model in use also meets customers who come back.
    """

    labels: Sequence[Label]
    classes: Ints
    weights: Floats
    groups: Ints | None
    times: Ints | None
    seed: int
    grouped_by: str

    def hold_out(self, share: float) -> tuple[Ints, Ints]:
        """Return the indices of the training rows and of the test rows, which are about this `share` of all."""
        everything = np.arange(len(self.classes))
        parts = self._assign_parts(everything, np.array([1 - share]))
        train, test = everything[parts == 0], everything[parts == 1]
        self._require_each_class(train, 2, "training")
        late = f". If the latest rows' outcomes have not come in, leave them out with {option('label_delay')}"
        self._require_each_class(test, 1, "test", late if self.times is not None else "")
        return train, test

    def folds(self, train: Ints, count: int) -> Folds:
        """Make `count` folds, or for 1 a single validation split. With `times`, each fits on earlier rows only."""
        fewer_folds = f", or lower {option('folds')} from {count}" if count > 2 else ""
        self._require_each_class(train, max(count, 2), "training", fewer_folds)
        blocks = count + (self.times is not None)
        cuts = np.array([1 - VALIDATION_SHARE]) if count == 1 else np.arange(1, blocks) / blocks
        parts = self._assign_parts(train, cuts)
        folds = []
        first_scored = 1 if self.times is not None or count == 1 else 0
        for part in range(first_scored, len(cuts) + 1):
            fit = train[parts != part if self.times is None else parts < part]
            scored = train[parts == part]
            if self._class_counts(scored).any() and self._class_counts(fit).all():
                folds.append((fit, scored))
        self._require_each_class(np.concatenate([train[:0], *(scored for _, scored in folds)]), 1, "validation")
        return folds

    def _assign_parts(self, rows: Ints, cuts: Floats) -> Ints:
        """Give each row its part of a split at the shares `cuts`: by time, or else stratified with groups whole."""
        if self.times is not None:
            return _split_by_time(self.times[rows], cuts)
        units = group_indices(None if self.groups is None else self.groups[rows], len(rows))
        return _split_stratified(units, self.classes[rows], cuts, np.random.default_rng([self.seed, len(rows)]))

    def _class_counts(self, rows: Ints) -> Ints:
        """Count the rows of each class. A row of zero weight stands for no case, and does not count."""
        return np.bincount(self.classes[rows[self.weights[rows] > 0]], minlength=len(self.labels))

    def _require_each_class(self, rows: Ints, least: int, part: str, way_out: str = "") -> None:
        counts = self._class_counts(rows)
        if counts.min() >= least:
            return
        rarest = int(counts.argmin())
        rule = option("time") if self.times is not None else self.grouped_by if self.groups is not None else None
        split = f" when split by {rule}" if rule else ""
        total = self._class_counts(np.arange(len(self.classes)))[rarest]
        weighed = "" if self.weights.all() else " with a weight above 0"
        raise InputError(
            f"the class {self.labels[rarest]} has {total:,} row(s){weighed}, which leaves "
            f"{counts[rarest]} for {part}{split}, where {least} or more are needed. Add rows of that class, "
            f"or merge it with another{way_out}"
        )


def _split_stratified(units: Ints, classes: Ints, cuts: Floats, random: np.random.Generator) -> Ints:
    """Assign each row a random part, keeping `units` whole and stratifying them by the rarest class in each."""
    sizes = np.bincount(units)
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, units, rarity[classes])
    parts = np.empty(len(sizes), dtype=np.int64)
    for stratum in np.unique(strata):
        members = random.permutation(np.flatnonzero(strata == stratum))
        ends = np.cumsum(sizes[members])
        parts[members] = np.searchsorted(cuts, (ends - sizes[members] / 2) / ends[-1], side="right")
    return parts[units]


def _split_by_time(times: Ints, cuts: Floats) -> Ints:
    """Assign each row a part by time. Each cut moves to the nearest change of time, so that ties stay together."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        raise InputError(f"{option('time')} needs three or more different values: to fit, to validate and to test")
    before = np.cumsum(counts)[:-1] / len(times)
    starts = moments[1:][[np.abs(before - cut).argmin() for cut in cuts]]
    return np.searchsorted(starts, times, side="right")
