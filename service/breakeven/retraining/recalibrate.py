"""The learner of `retrain --calibration-only`: it keeps the live version's scorer and refits its calibration."""

from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from breakeven.datasets.dataset import Dataset
from breakeven.datasets.levels import level_keys
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.model.card import Card
from breakeven.model.fingerprints import Fingerprints, hash_ids, hash_rows
from breakeven.model.model import Model
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import Choice, ColumnUse
from breakeven.scoring.additive import Points
from breakeven.training.calibrate import at_prevalence, fit_calibration
from breakeven.training.fit import Learned


class Recalibration:
    """A learner that keeps the live version's scorer, and refits only its calibration."""

    def __init__(self, live: Model) -> None:
        self._live = live

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        """Keep the live version's features."""
        return self._live.schema, self._live.provenance.columns

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        """Refit the live version's calibration on the rows or, for a scorecard, shift its base points."""
        live, prevalence = self._live, dataset.spec.prevalence
        if dataset.classes != live.classes:
            held = ", ".join(map(str, live.classes))
            raise InputError(f"{option('calibration_only')} needs cases of the version's own classes: {held}")
        self._dataset, self._rows = dataset, rows
        predictor = replace(live.predictor, schema=rows.schema)
        choice = Choice(**{field.name: getattr(live.provenance, field.name) for field in fields(Choice)})
        if card := choice.fit.get("card"):
            predictor, card = _realigned(predictor, card, rows, prevalence)
            choice = replace(choice, fit={"card": card})
        else:
            calibration = fit_calibration(predictor.margins(rows.matrix), rows.classes, rows.weights)
            calibration = at_prevalence(calibration, rows.classes, rows.weights, prevalence)
            predictor = replace(predictor, calibration=calibration)
        choice = replace(
            choice,
            imported=choice.imported and replace(choice.imported, calibrated=True),
            remarks=[f"the scorer is that of version {live.version}; the training rows only calibrate it"],
        )
        return Learned(predictor, dataset.train.scores(predictor.probabilities(rows.matrix), prevalence), choice)

    def fingerprints(self, latest: Fingerprints) -> Fingerprints:
        """Merge the fingerprints of the scorer's training cases and the calibration cases, under the earlier salt."""
        if (earlier := self._live.fingerprints) is None:
            return latest._replace(plain=latest.plain + self._live.provenance.training_rows)
        train, rows, ids = self._dataset.train, self._rows, earlier.ids
        detailed = hash_rows(earlier.salt, rows.matrix, rows.classes)[latest.has_rows(rows.matrix, rows.classes)]
        if (name := self._dataset.spec.id) is not None:
            keys = level_keys(train.table.frame[train.table.find(name, option("id"))][train.rows]).drop_nulls()
            ids = np.union1d(ids, hash_ids(earlier.salt, keys))
        return Fingerprints(earlier.salt, ids, np.union1d(earlier.rows, detailed), earlier.plain + latest.plain)


def _realigned(predictor: Predictor, card: Card, rows: Rows, prevalence: float | None) -> tuple[Predictor, Card]:
    """Shift a scorecard's base to match the rows' bad rate. The points fix the probability, so the slope stays."""
    scorer, calibration = predictor.scorer, predictor.calibration
    assert isinstance(scorer, Points)
    logits, rate = calibration.slope * scorer.margins(rows.matrix)[:, 0], np.average(rows.classes, weights=rows.weights)
    reach = np.abs(logits).max() + 100
    intercept = brentq(lambda offset: np.average(expit(logits + offset), weights=rows.weights) - rate, -reach, reach)
    wanted = at_prevalence(replace(calibration, intercepts=(intercept,)), rows.classes, rows.weights, prevalence)
    shift = round((wanted.intercepts[0] - calibration.intercepts[0]) / calibration.slope)
    shifted_card = replace(card, base=replace(card.base, points=card.base.points - shift))
    return replace(predictor, scorer=replace(scorer, base=scorer.base + shift)), shifted_card
