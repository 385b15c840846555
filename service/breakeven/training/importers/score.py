"""The learner of `import --score`: any other model's score, as the one feature."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit

from breakeven.compiled import Floats
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import Feature, Schema
from breakeven.model.provenance import Choice, ColumnUse, Imported
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Votes
from breakeven.stats.sweep import sweep
from breakeven.training.calibrate import fit_slopes
from breakeven.training.fit import Learned
from breakeven.training.importers.calibration import calibrated
from breakeven.training.importers.contract import OWN_SHARES, no_calibration
from breakeven.training.importers.inputs import schema_and_uses
from breakeven.training.importers.pieces import Pieces, additive_of

# The quantiles at which the curve is stored. They are closer in the tails, where it bends most.
_KNOTS = np.array([0, *expit(np.linspace(-9, 9, 91)), 1])
# The rate among rows without a score is drawn to the overall rate, as by this many rows more.
_PRIOR_ROWS = 10


class ScoreImporter:
    def __init__(self, column: str) -> None:
        self._column = column

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        table, spec = dataset.train.table, dataset.spec
        name = table.find(self._column, option("score"))
        if name == table.find(spec.target, option("target")):
            raise InputError(f"{option('score', name)} is the target; name another column")
        if len(dataset.classes) > 2:
            count = len(dataset.classes)
            raise InputError(f"one score separates two classes, but {option('target', spec.target)} holds {count}")
        if not table.strictly(name).dtype.is_numeric():
            raise InputError(
                f"{option('score', name)} must hold numbers, but it was read as a {table.kinds[name]}. "
                f"If a word in it stands for no score, give {option('missing', 'WORD')}"
            )
        return schema_and_uses(dataset, [Feature(name, "number")])

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        name, gaps = rows.schema.names[0], np.isnan(rows.matrix[:, 0])
        scored = rows.take(np.flatnonzero(~gaps & (rows.weights > 0)))
        scores = scored.matrix[:, 0]
        if len(np.unique(scored.classes)) < 2 or not np.ptp(scores):
            raise InputError(
                f"{option('score', name)} needs different scores, and some of each class, in the rows that calibrate"
            )
        rising = sweep(scores, scored.classes == 1, scored.weights).auc >= 0.5
        overall = np.average(rows.classes, weights=rows.weights)
        unscored = (rows.weights[gaps] @ rows.classes[gaps] + _PRIOR_ROWS * overall) / (
            rows.weights[gaps].sum() + _PRIOR_ROWS
        )
        scorer: Additive | Votes
        if dataset.spec.calibrate:
            knots = np.unique(np.quantile(scores, _KNOTS, method="inverted_cdf"))
            scorer = _line(rows, knots, _log_odds(scored, knots, 1 if rising else -1), logit(unscored))
        elif rising and scores.min() >= 0 and scores.max() <= 1:
            scorer = Votes(_line(rows, np.array([0.0, 1.0]), np.array([0.0, 1.0]), unscored), OWN_SHARES)
        else:
            raise InputError(
                f"with {no_calibration()}, {option('score', name)} must be the probability of {dataset.classes[1]}, "
                "from 0 to 1. Let it be calibrated"
            )
        remarks = [
            f"requests carry {name}; the {'higher' if rising else 'lower'} it is, the likelier is {dataset.classes[1]}",
            "a case without a score gets "
            + (f"the rate of the {gaps.sum():,} such rows that calibrate" if gaps.any() else "the overall rate"),
        ]
        imported = Imported("a score", dataset.spec.calibrate, 0.0)
        return calibrated(dataset, rows, scorer, Choice(chosen="score", imported=imported, remarks=remarks))


def _log_odds(rows: Rows, knots: Floats, direction: int) -> Floats:
    """At each knot. Points are linear in the log-odds, while a probability or a rank, on any scale, bends at its ends.

    So this fits a line plus the two logarithms of beta calibration, none of which can turn the order round.
    """
    # The ends of the score's scale are not known. They are put as far beyond its range as the nearest knots are within.
    low, high = knots[1] - knots[0], knots[-1] - knots[-2]
    along = (knots - knots[0]) / np.ptp(knots)
    shapes = direction * np.array([along, np.log(knots - knots[0] + low), -np.log(knots[-1] - knots + high)])
    margins = [np.interp(rows.matrix, knots, shape) for shape in shapes]
    slopes, intercepts = fit_slopes(margins, rows.classes, rows.weights)
    return np.asarray(slopes @ shapes + intercepts)


def _line(rows: Rows, knots: Floats, heights: Floats, gap: float) -> Additive:
    """Through the points, and level beyond them, where no row says what a score means."""
    centre = np.average(np.nan_to_num(np.interp(rows.matrix[:, 0], knots, heights), nan=gap), weights=rows.weights)
    values = np.array([gap, heights[0], *heights]) - centre
    slopes = np.array([0, 0, *(np.diff(heights) / np.diff(knots)), 0])
    pieces = Pieces(np.array([0, knots[0], *knots]), values[:, None], slopes[:, None])
    return additive_of(np.array([centre]), rows.schema.features, [pieces])
