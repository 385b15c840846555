"""Coarse classing: merge a feature's many fine bins into the few that a scorecard prints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from breakeven.compiled import Floats
from breakeven.model.card import Binning
from breakeven.training.families.bins import merge_bins

MOST_BINS = 8


@dataclass(frozen=True)
class Term:
    """One feature of a scorecard: its bins, each with a value, a weight and an information (`weight * p * (1 - p)`).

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
        """Roughly the log-likelihood that the model would lose without this term."""
        return float(self.information @ (self.values - np.average(self.values, weights=self.information)) ** 2 / 2)

    def centred(self) -> "Term":
        return replace(self, values=self.values - self.mean)

    def averaged(self) -> "Term":
        """Give each unlearned or empty bin the average value of the known bins."""
        learned = self.weights > 0
        learned[list(self.unlearned)] = False
        # The last bin is that of missing values, which are not known ones.
        weights = (self.weights * learned)[:-1]
        average = weights @ self.values[:-1] / (weights.sum() or 1)
        return replace(self, values=np.where(learned, self.values, average))

    def coarse(self, least: float) -> "Term":
        """Merge the most similar adjacent bins (Ward), until at most `MOST_BINS` remain and each edge gains `least`."""
        starts = list(range(self.binning.ordinary))
        values, sizes = self.values[starts].tolist(), self.information[starts].tolist()
        while len(starts) > 1:
            worth, right = min(
                ((values[right] - values[right - 1]) ** 2 / (2 / sizes[right] + 2 / sizes[right - 1]), right)
                for right in range(1, len(starts))
            )
            if worth >= least and len(starts) <= MOST_BINS:
                break
            sizes[right - 1] += sizes[right]
            values[right - 1] += (values[right] - values[right - 1]) * sizes[right] / sizes[right - 1]
            del starts[right], values[right], sizes[right]
        return self._merged(starts)

    def rounded(self) -> "Term":
        """Round to whole numbers and merge adjacent bins that become equal. An average is rounded toward more risk."""
        whole = replace(self, values=np.rint(self.values))
        whole = whole._merged(np.flatnonzero(np.diff(whole.values[: self.binning.ordinary], prepend=np.inf)).tolist())
        whole = replace(whole, values=np.rint(whole.values)).averaged()
        return replace(whole, values=np.ceil(whole.values.round(9)) + 0.0)

    def _merged(self, starts: Sequence[int]) -> "Term":
        """Merge adjacent bins into runs that begin at `starts`, averaging their values by information."""
        cuts = [*starts, *range(self.binning.ordinary, self.binning.size)]
        sums = np.add.reduceat([self.values * self.information, self.weights, self.information], cuts, axis=1)
        return Term(merge_bins(self.binning, starts), sums[0] / sums[2], sums[1], sums[2], self.unlearned)
