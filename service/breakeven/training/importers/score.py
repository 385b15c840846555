"""`import --score`: a version whose only feature is another model's score, mapped to a probability."""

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
from breakeven.training.importers.contract import NO_SMOOTHING, no_calibrate_option
from breakeven.training.importers.folding import Pieces, join_pieces
from breakeven.training.importers.inputs import schema_and_uses

# The quantiles at which the curve is stored. They are closer in the tails, where it bends most.
_KNOTS = np.array([0, *expit(np.linspace(-9, 9, 91)), 1])
# The positive rate of rows without a score is shrunk toward the overall rate, by a prior worth this many rows.
_PRIOR_ROWS = 10


class ScoreImporter:
    """The learner that `fit` runs for `import --score`. It fits a monotone curve from the score to a probability."""

    def __init__(self, column: str) -> None:
        self._column = column

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        """Take the score column as the only feature. It must be numeric, with two classes."""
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
        """Build a predictor that maps the existing score to a probability, with its own rate for a missing score."""
        name, missing = rows.schema.names[0], np.isnan(rows.matrix[:, 0])
        scored = rows.take(np.flatnonzero(~missing & (rows.weights > 0)))
        scores = scored.matrix[:, 0]
        if len(np.unique(scored.classes)) < 2 or not np.ptp(scores):
            raise InputError(
                f"{option('score', name)} needs different scores, and some of each class, in the rows that calibrate"
            )
        rising = sweep(scores, scored.classes == 1, scored.weights).auc >= 0.5
        overall = np.average(rows.classes, weights=rows.weights)
        positives, total = rows.weights[missing] @ rows.classes[missing], rows.weights[missing].sum()
        unscored = (positives + _PRIOR_ROWS * overall) / (total + _PRIOR_ROWS)
        scorer: Additive | Votes
        if dataset.spec.calibrate:
            knots = np.unique(np.quantile(scores, _KNOTS, method="inverted_cdf"))
            scorer = _piecewise_linear(rows, knots, _log_odds(scored, knots, 1 if rising else -1), logit(unscored))
        elif rising and scores.min() >= 0 and scores.max() <= 1:
            scorer = Votes(_piecewise_linear(rows, np.array([0.0, 1.0]), np.array([0.0, 1.0]), unscored), NO_SMOOTHING)
        else:
            raise InputError(
                f"with {no_calibrate_option()}, {option('score', name)} must be the probability of "
                f"{dataset.classes[1]}, from 0 to 1. Let it be calibrated"
            )
        remarks = [
            f"requests carry {name}; the {'higher' if rising else 'lower'} it is, the likelier is {dataset.classes[1]}",
            "a case without a score gets "
            + (f"the rate of the {missing.sum():,} such rows that calibrate" if missing.any() else "the overall rate"),
        ]
        imported = Imported("a score", dataset.spec.calibrate, 0.0)
        return calibrated(dataset, rows, scorer, Choice(chosen="score", imported=imported, remarks=remarks))


def _log_odds(rows: Rows, knots: Floats, direction: int) -> Floats:
    """Fit a monotone curve from the score to the log-odds, and return its value at each knot.

    Scorecard points are linear in the log-odds, while a probability or a rank, on any scale, bends at its ends. So the
    curve is a line plus the two logarithms of beta calibration, none of which can reverse the order.
    """
    # The ends of the score's scale are not known. They are put as far beyond its range as the nearest knots are within.
    low, high = knots[1] - knots[0], knots[-1] - knots[-2]
    along = (knots - knots[0]) / np.ptp(knots)
    shapes = direction * np.array([along, np.log(knots - knots[0] + low), -np.log(knots[-1] - knots + high)])
    margins = [np.interp(rows.matrix, knots, shape) for shape in shapes]
    slopes, intercepts = fit_slopes(margins, rows.classes, rows.weights)
    return np.asarray(slopes @ shapes + intercepts)


def _piecewise_linear(rows: Rows, knots: Floats, heights: Floats, fill: float) -> Additive:
    """Build a scorer that interpolates `heights`, stays flat beyond the knots, and gives `fill` for no score."""
    centre = np.average(np.nan_to_num(np.interp(rows.matrix[:, 0], knots, heights), nan=fill), weights=rows.weights)
    values = np.array([fill, heights[0], *heights]) - centre
    slopes = np.array([0, 0, *(np.diff(heights) / np.diff(knots)), 0])
    pieces = Pieces(np.array([0, knots[0], *knots]), values[:, None], slopes[:, None])
    return join_pieces(np.array([centre]), rows.schema.features, [pieces])
