"""Recalibrating the live version: for `retrain --calibration-only`, and to impute the labels of declined cases."""

from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np

from breakeven.comparison.pairs import trained_on
from breakeven.compiled import Floats, Ints
from breakeven.datasets.dataset import Dataset, Part
from breakeven.datasets.declined import Declined, parcelled
from breakeven.datasets.leaks import FEWEST_IN_A_CLASS
from breakeven.datasets.levels import level_keys
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.model.fingerprints import Fingerprints, hash_ids, hash_rows
from breakeven.model.model import Model
from breakeven.model.provenance import Choice, ColumnUse
from breakeven.options.card import is_imported
from breakeven.retraining.sources import APPROVED, NO_OUTCOME, RetrainingData
from breakeven.scoring.additive import Points
from breakeven.scoring.calibration import MIN_PROBABILITY, Calibration
from breakeven.stats.scores import Scores
from breakeven.training.calibrate import at_mean, at_prevalence, fit_calibration
from breakeven.training.fit import Learned
from breakeven.training.given_card import calibration_of_points


class Recalibration:
    """A learner that keeps the live version's scorer, and refits only its calibration.

    If the table is `approved_only`, the live version's own rows go on standing for the other applicants.
    """

    def __init__(self, live: Model, approved_only: bool) -> None:
        self._live, self._approved_only = live, approved_only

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
        predictor = replace(live.predictor, schema=live.schema if self._approved_only else rows.schema)
        choice = Choice(**{field.name: getattr(live.provenance, field.name) for field in fields(Choice)})
        calibration = recalibrated(live, predictor.margins(rows.matrix), rows.classes, rows.weights, prevalence)
        if (card := choice.fit.get("card")) and not is_imported(live.provenance.spec.card_rows):
            scorer = predictor.scorer
            assert isinstance(scorer, Points)
            shift = _points_between(predictor.calibration, calibration)
            predictor = replace(predictor, scorer=replace(scorer, base=scorer.base + shift))
            choice = replace(
                choice, fit={"card": replace(card, base=replace(card.base, points=card.base.points - shift))}
            )
        else:
            predictor = replace(predictor, calibration=calibration)
        choice = replace(
            choice,
            imported=choice.imported and replace(choice.imported, calibrated=True),
            remarks=[f"the scorer is that of version {live.version}; the training rows only calibrate it"],
        )
        scores = dataset.train.scores(predictor.probabilities(rows.matrix), prevalence)
        return Learned(
            predictor, scores, choice, _former_declines(live, calibration, scores) if self._approved_only else None
        )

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


def recalibrated(live: Model, margins: Floats, classes: Ints, weights: Floats, prevalence: float | None) -> Calibration:
    """Fit a new calibration to a version's margins. A fitted scorecard keeps its scale, and moves by whole points."""
    if is_imported(live.provenance.spec.card_rows):
        return calibration_of_points(margins, classes, weights, prevalence)
    if not live.predictor.is_scorecard:
        return at_prevalence(fit_calibration(margins, classes, weights), classes, weights, prevalence)
    current = live.predictor.calibration
    in_sample = at_mean(current, margins, weights, float(np.average(classes, weights=weights)))
    wanted = at_prevalence(in_sample, classes, weights, prevalence)
    return replace(current, intercepts=(current.intercepts[0] + current.slope * _points_between(current, wanted),))


def _points_between(before: Calibration, after: Calibration) -> int:
    """The whole points that a scorecard's base must lose to move from one intercept to the other."""
    return round((after.intercepts[0] - before.intercepts[0]) / before.slope)


def declined_in(source: RetrainingData, live: Model) -> Declined | None:
    """Describe the cases that have no outcome, if any. Each is imputed the live version's recalibrated probability.

    That is sound, because the model's own inputs selected the approved cases. Those that it learned from would flatter
    it, so if too few others are left, its calibration stays.
    """
    if source.arrivals is None or not source.arrivals[NO_OUTCOME].any():
        return None
    no_outcome, approved = (source.arrivals[name].fill_null(False).to_numpy() for name in (NO_OUTCOME, APPROVED))

    def impute(booked: Part) -> Floats:
        frame, labelled = source.table.frame, booked.labelled
        matrix, rows = live.encode(frame).matrix, booked.rows[approved[labelled.positions[booked.rows]]]
        ids = frame[live.schema.identifier][labelled.positions[rows]] if live.schema.identifier else None
        rows = rows[~trained_on(live, matrix[labelled.positions[rows]], labelled.classes[rows], ids)]
        margins, calibration = live.predictor.margins(matrix), live.predictor.calibration
        if np.bincount(labelled.classes[rows], minlength=2).min() >= FEWEST_IN_A_CLASS:
            calibration = recalibrated(
                live, margins[labelled.positions[rows]], labelled.classes[rows], labelled.weights[rows], None
            )
        return calibration.probabilities(margins)[:, 0]

    return Declined(no_outcome, impute)


def _former_declines(live: Model, calibration: Calibration, booked: Scores) -> Scores | None:
    """Recalibrate the stored rows that the live version does not approve, and weight them to go with `booked`."""
    stored, former = live.applicants, live.predictor.calibration
    approved = live.policy.decide_on(stored).actions == live.policy.favourable
    if approved.all() or not approved.any() or not former.slope:
        return None
    rest = stored.take(np.flatnonzero(~approved))
    odds = np.maximum(rest.probabilities / (1 - rest.probabilities) - former.least_odds, MIN_PROBABILITY)
    margins = (np.log(odds) - former.intercepts[0]) / former.slope
    weights = rest.weights * booked.weights.sum() / stored.weights[approved].sum()
    return parcelled(replace(rest, probabilities=calibration.probabilities(margins), weights=weights))
