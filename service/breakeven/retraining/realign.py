"""Recalibrating a scorecard. Its probability must stay that of its whole points, so only the base can move."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from breakeven.datasets.rows import Rows
from breakeven.model.card import Card
from breakeven.model.predictor import Predictor
from breakeven.scoring.additive import Points
from breakeven.training.calibrate import at_prevalence


def realigned(predictor: Predictor, card: Card, rows: Rows, prevalence: float | None) -> tuple[Predictor, Card]:
    """With the base at which the mean probability is nearest to the rows' rate."""
    scorer, calibration = predictor.scorer, predictor.calibration
    assert isinstance(scorer, Points)
    logits, rate = calibration.slope * scorer.margins(rows.matrix)[:, 0], np.average(rows.classes, weights=rows.weights)
    reach = np.abs(logits).max() + 100
    intercept = brentq(lambda own: np.average(expit(logits + own), weights=rows.weights) - rate, -reach, reach)
    wanted = at_prevalence(replace(calibration, intercepts=(intercept,)), rows.classes, rows.weights, prevalence)
    shift = round((wanted.intercepts[0] - calibration.intercepts[0]) / calibration.slope)
    return (
        replace(predictor, scorer=replace(scorer, base=scorer.base + shift)),
        replace(card, base=replace(card.base, points=card.base.points - shift)),
    )
