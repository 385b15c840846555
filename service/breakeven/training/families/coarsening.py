"""From a feature's many fine bins to the few that are printed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from breakeven.compiled import Floats
from breakeven.model.card import Binning
from breakeven.training.families.bins import joined

MOST_BINS = 8


@dataclass(frozen=True)
class Term:
    """A feature's bins, each with its value, its rows' weight, and their information (`weight * p * (1 - p)`).

    `unlearned` is as in `FineBins`.
    """

    binning: Binning
    values: Floats
    weights: Floats
    information: Floats
    unlearned: tuple[int, ...] = ()

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @property
    def worth(self) -> float:
        """Roughly the log-likelihood that would be lost without it."""
        return float(self.information @ (self.values - np.average(self.values, weights=self.information)) ** 2 / 2)

    def centred(self) -> "Term":
        """The average row gets 0."""
        return replace(self, values=self.values - self.mean)

    def averaged(self) -> "Term":
        """With the average of the known values in each bin that is unlearned or held no row."""
        learned = self.weights > 0
        learned[list(self.unlearned)] = False
        # The last bin is that of missing values, which are not known ones.
        weights = (self.weights * learned)[:-1]
        average = weights @ self.values[:-1] / (weights.sum() or 1)
        return replace(self, values=np.where(learned, self.values, average))

    def coarse(self, least: float) -> "Term":
        """Join the two neighbours that differ least (Ward), until there are few bins and each edge is worth `least`."""
        starts = list(range(self.binning.ordinary))
        values, sizes = self.values[starts].tolist(), self.information[starts].tolist()
        while len(starts) > 1:
            worth, at = min(
                ((values[at] - values[at - 1]) ** 2 / (2 / sizes[at] + 2 / sizes[at - 1]), at)
                for at in range(1, len(starts))
            )
            if worth >= least and len(starts) <= MOST_BINS:
                break
            sizes[at - 1] += sizes[at]
            values[at - 1] += (values[at] - values[at - 1]) * sizes[at] / sizes[at - 1]
            del starts[at], values[at], sizes[at]
        return self._joined(starts)

    def rounded(self) -> "Term":
        """To whole numbers, with the neighbours that are then equal joined. An average is rounded toward more risk."""
        whole = replace(self, values=np.rint(self.values))
        whole = whole._joined(np.flatnonzero(np.diff(whole.values[: self.binning.ordinary], prepend=np.inf)).tolist())
        whole = replace(whole, values=np.rint(whole.values)).averaged()
        return replace(whole, values=np.ceil(whole.values.round(9)) + 0.0)

    def _joined(self, starts: Sequence[int]) -> "Term":
        cuts = [*starts, *range(self.binning.ordinary, self.binning.size)]
        sums = np.add.reduceat([self.values * self.information, self.weights, self.information], cuts, axis=1)
        return Term(joined(self.binning, starts), sums[0] / sums[2], sums[1], sums[2], self.unlearned)
