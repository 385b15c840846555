"""The last step of every import: calibrate the copied model's margins into probabilities."""

from dataclasses import replace

import numpy as np

from breakeven.datasets.dataset import Dataset
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import Choice
from breakeven.scoring.calibration import uncalibrated
from breakeven.scoring.scorers import Votes
from breakeven.training.calibrate import at_prevalence, fit_calibration
from breakeven.training.fit import Learned
from breakeven.training.importers.contract import Exported, no_calibrate_option

# Half a vote in a forest of the usual hundred trees, so that a unanimous forest does not sway the calibration.
_VOTE_SMOOTHING = 0.005
_LEAST_SPREAD = 1e-9


def calibrated(dataset: Dataset, rows: Rows, scorer: Exported, choice: Choice) -> Learned:
    """Wrap the scorer in a predictor, calibrated on `rows` unless calibration is off, and score those rows."""
    spec, calibration = dataset.spec, uncalibrated(rows.outputs)
    if spec.calibrate:
        scorer = replace(scorer, smoothing=_VOTE_SMOOTHING) if isinstance(scorer, Votes) else scorer
        margins = Predictor(dataset.classes, rows.schema, scorer, calibration).margins(rows.matrix)
        calibration = fit_calibration(margins, rows.classes, rows.weights)
        calibration = at_prevalence(calibration, rows.classes, rows.weights, spec.prevalence)
    predictor = Predictor(dataset.classes, rows.schema, scorer, calibration)
    scores = dataset.train.scores(predictor.probabilities(rows.matrix), spec.prevalence)
    # Calibration gives no weight to scores that run against the labels, which would hide whatever caused that.
    if spec.calibrate and not np.ptp(scores.probabilities, axis=0).max() > _LEAST_SPREAD:
        raise InputError(
            f"the model does no better than chance on the rows of {option('held_out')} that calibrate it, so every "
            "case would get the same probability. Check that the target is coded, and the columns are ordered, as "
            f"they were for fitting; or give more rows, or {no_calibrate_option()}"
        )
    return Learned(predictor, scores, choice)
