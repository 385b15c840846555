"""The plain vote NN(k, L): positive when at least L of the k nearest training rows are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.dataset import read_dataset, split_dataset
from breakeven.datasets.screening import choose_features
from breakeven.errors import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.labels import Label
from breakeven.options.spec import Spec
from breakeven.stats.rates import finite_or_none
from breakeven.stats.sweep import sweep
from breakeven.training.families.knn import store_rows


class NeighbourVote:
    """A plain k-nearest-neighbour vote. It splits `data` as `train` does, and finds neighbours as `knn` does."""

    def __init__(
        self,
        data: Any,
        *,
        target: str,
        positive: Label,
        ignore: Sequence[str] = (),
        test_share: float = 0.25,
        seed: int = 0,
    ) -> None:
        spec = Spec.of("train", target=target, positive=positive, ignore=ignore, test_share=test_share, seed=seed)
        self._dataset = split_dataset(read_dataset(data, spec), None, replace(spec, cost_fp=1, cost_fn=1))
        self._rows, self._seed = self._dataset.rows(choose_features(self._dataset)[0]), seed

    def votes(self, frame: Any, k: int) -> Ints:
        """Count the positives among the k nearest training rows, for each row of a pandas or Polars frame."""
        return self._positive_votes(encode_frame(Encoder(self._rows.schema), frame).matrix, k)

    def predict(self, frame: Any, k: int, least: int) -> list[Label]:
        """Label a row positive if at least `least` of its `k` nearest training rows are, and else negative."""
        return [self._dataset.classes[int(votes >= least)] for votes in self.votes(frame, k)]

    def errors(self, ks: Sequence[int]) -> list[dict[str, float | None]]:
        """Return the test error and ROC point for each k, and each L from 0 (flag all) to k + 1 (flag none)."""
        test = self._dataset.test
        matrix, positive = test.matrix(self._rows.schema), test.labelled.classes[test.rows] == 1
        lines = []
        for k in ks:
            steps = sweep(self._positive_votes(matrix, k).astype(np.float64), positive, np.ones(len(matrix)))
            rates = steps.rates(steps.step_of(np.arange(k + 2.0)))
            shown = ("zero_one_loss", "false_positive_rate", "true_positive_rate")
            lines += [
                {"k": k, "L": least, **{name: finite_or_none(rates[name][least]) for name in shown}, "auc": steps.auc}
                for least in range(k + 2)
            ]
        return lines

    def _positive_votes(self, matrix: Floats, k: int) -> Ints:
        if not 1 <= k <= len(self._rows):
            raise InputError(f"k must be from 1 to the {len(self._rows):,} training rows")
        stored = store_rows(self._rows, k, self._seed)
        return np.asarray(stored.votes[stored.nearest(matrix), 0].sum(axis=1), dtype=np.int64)
