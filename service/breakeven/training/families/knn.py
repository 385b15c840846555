"""k nearest neighbours on standardised features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.compiled import Floats
from breakeven.datasets.rows import Rows
from breakeven.model.provenance import FitSummary, Tuning
from breakeven.scoring.additive import MAX_MAGNITUDE
from breakeven.scoring.neighbours import Neighbours, Space
from breakeven.scoring.scorers import Votes, smoothed_log_odds
from breakeven.training.families.contract import Candidate

SIZES = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 95, 141)


@dataclass(frozen=True)
class KnnFit:
    """A fitted k-nearest-neighbour model: the stored training rows."""

    stored: Neighbours

    def margins(self, matrix: Floats) -> Floats:
        """Score rows by exhaustive search in NumPy. scikit-learn's search breaks ties differently in each batch."""
        stored = self.stored
        by_feature = np.ascontiguousarray(stored.points.T)
        shares = np.empty((len(matrix), stored.votes.shape[1]))
        for row, point in enumerate(stored.space.place(matrix)):
            distances = np.zeros(len(stored.points))
            for others, x, cap in zip(by_feature, point, stored.space.caps, strict=True):
                distances += np.minimum((others - x) ** 2, cap)
            near = np.flatnonzero(distances <= np.partition(distances, stored.k - 1)[stored.k - 1])
            near = near[np.argsort(distances[near], kind="stable")[: stored.k]]
            shares[row] = np.average(stored.votes[near], axis=0, weights=stored.weights[near])
        return smoothed_log_odds(shares, _smoothing(stored.k))

    def export(self) -> Votes:
        return Votes(self.stored, _smoothing(self.stored.k))

    def describe(self, rows: Rows) -> FitSummary:
        return {"stored_rows": len(rows)}


class Knn(Candidate):
    """The k-nearest-neighbour candidate, tuned on k."""

    name = family = "knn"
    setting = "k"
    settings: Sequence[int]

    def __init__(self, fewest_rows: int, seed: int) -> None:
        self.settings = [k for k in reversed(SIZES) if k <= max(1, fewest_rows // 2)]
        self._seed = seed

    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Return the margins of `scored` for each k, from their neighbours in `fit`."""
        shares = store_rows(fit, max(self.settings), self._seed).shares(scored.matrix, list(self.settings))
        return np.stack([smoothed_log_odds(s, _smoothing(k)) for s, k in zip(shares, self.settings, strict=True)])

    def fit(self, rows: Rows, setting: int) -> KnnFit:
        return KnnFit(store_rows(rows, self.settings[setting], self._seed))

    def describe(self, trace: Floats, scored: Rows, fold_losses: Floats, best: int, survey: Any) -> Tuning:
        """Report the majority vote's held-out error for each k."""
        majority = trace[..., 0] >= 0 if scored.outputs == 1 else trace.argmax(axis=2)
        errors = np.average(majority != scored.classes, axis=1, weights=scored.weights)
        return {"by_k": {"k": list(self.settings)[::-1], "zero_one_loss": errors[::-1].tolist()}}


def store_rows(rows: Rows, k: int, seed: int) -> Neighbours:
    """Standardise and store the rows, shuffled so that ties (won by the earlier row) do not favour a file's top."""
    centres, scales, caps = [], [], []
    for index, (feature, x) in enumerate(zip(rows.schema.features, rows.matrix.T, strict=True)):
        if feature.kind == "number":
            present = rows.ordinary(index)
            varies = len(present) > 0 and np.ptp(present) > 1 / MAX_MAGNITUDE
            centres.append(present.mean() if varies else 0.0)
            scales.append(1 / present.std() if varies else 0.0)
            # A special code is as far from every ordinary value as the least of those is from the greatest.
            caps.append((np.ptp(present) * scales[-1]) ** 2 if varies and index in rows.codes else np.inf)
        else:
            # As for a standardised number, two rows at random are a squared distance of 2 apart on average.
            unlike = 1 - ((np.unique(x, return_counts=True)[1] / len(x)) ** 2).sum()
            centres.append(-1.0)
            caps.append(2 / unlike if unlike else 0.0)
            scales.append(2 * np.sqrt(caps[-1]))
    space = Space(np.array(centres), np.array(scales), np.array(caps))
    shuffled = rows.take(np.random.default_rng(seed).permutation(len(rows)))
    votes = np.ascontiguousarray(shuffled.targets)
    return Neighbours(space, space.place(shuffled.matrix), votes, np.maximum(shuffled.weights, 1e-12), k)


def _smoothing(k: int) -> float:
    """Return the share to add to each class's vote: half of one neighbour's."""
    return 0.5 / k
