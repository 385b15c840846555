"""Reject inference: how declined cases, which have no outcome, take part in training without counting as evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from breakeven.compiled import Bools, Floats
from breakeven.datasets.dataset import Dataset, Part
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.model.predictor import Predictor
from breakeven.stats.scores import Scores


@dataclass(frozen=True)
class Declined:
    """The rows of a table that have no outcome. Their labels in it are placeholders, and are never learned or tested.

    `impute` takes the booked training rows, and returns a probability of the positive class for each row of the table.
    """

    rows: Bools
    impute: Callable[[Part], Floats]

    def booked(self, applicants: Dataset) -> Dataset:
        """The dataset with only the rows that have real outcomes."""
        train, test = (
            replace(part, rows=part.rows[~self._among(part)]) for part in (applicants.train, applicants.test)
        )
        for name, part in (("training", train), ("test", test)):
            if len(np.unique(part.labelled.classes[part.rows])) < 2:
                raise InputError(
                    f"the {len(part.rows):,} booked {name} cases do not have both outcomes. Record more, or if only "
                    f"bad ones are reported, give `policy` {option('label_delay')} and {option('assume')}"
                )
        return replace(applicants, train=train, test=test)

    def training_rows(self, applicants: Dataset, everyone: Rows) -> Rows:
        """The booked rows of `everyone`. `imputed` has each declined row once per class, weighted by probability."""
        train, declined = applicants.train, self._among(applicants.train)
        probabilities = self.impute(self.booked(applicants).train)[train.labelled.positions[train.rows[declined]]]
        twice = everyone.take(np.tile(np.flatnonzero(declined), 2))
        classes, shares = np.repeat([0, 1], len(probabilities)), np.concatenate((1 - probabilities, probabilities))
        imputed = replace(twice, classes=classes, weights=twice.weights * shares)
        return replace(everyone.take(np.flatnonzero(~declined)), imputed=imputed)

    def scores(self, applicants: Dataset, predictor: Predictor, out_of_fold: Scores) -> Scores | None:
        """Score the declined training rows of the period that `out_of_fold` covers. The table is in order of time."""
        train = applicants.train
        assert out_of_fold.positions is not None
        covered = train.labelled.positions[train.rows] >= out_of_fold.positions.min()
        part = replace(train, rows=train.rows[self._among(train) & covered])
        if not len(part.rows):
            return None
        return parcelled(part.scores(predictor.probabilities(part.matrix(predictor.schema)), None))

    def _among(self, part: Part) -> Bools:
        return self.rows[part.labelled.positions[part.rows]]


def parcelled(scores: Scores) -> Scores:
    """Infer the rows' classes, so that the number of positives above any cutoff is about the sum of the probabilities.

    >>> parcelled(Scores(np.full((4, 1), 0.5), np.zeros(4, np.int64), np.ones(4))).classes.tolist()
    [1, 0, 1, 0]
    """
    order, classes = np.argsort(scores.probabilities[:, 0], kind="stable"), np.empty(len(scores), np.int64)
    classes[order] = np.diff(np.floor(scores.probabilities[order, 0].cumsum() + 0.5), prepend=0)
    return replace(scores, classes=classes)
