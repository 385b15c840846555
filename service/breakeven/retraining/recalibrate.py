"""The learner of `retrain --calibration-only`: the live version's scorer, with its probabilities fitted again."""

from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np

from breakeven.datasets.dataset import Dataset
from breakeven.datasets.levels import keys_of
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.model.fingerprints import Fingerprints, hash_ids, hash_rows
from breakeven.model.model import Model
from breakeven.model.provenance import Choice, ColumnUse
from breakeven.retraining.realign import realigned
from breakeven.training.calibrate import at_prevalence, fit_calibration
from breakeven.training.fit import Learned


class Recalibration:
    def __init__(self, live: Model) -> None:
        self._live = live

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        return self._live.schema, self._live.provenance.columns

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        live, prevalence = self._live, dataset.spec.prevalence
        if dataset.classes != live.classes:
            held = ", ".join(map(str, live.classes))
            raise InputError(f"{option('calibration_only')} needs cases of the version's own classes: {held}")
        self._dataset, self._rows = dataset, rows
        predictor = replace(live.predictor, schema=rows.schema)
        choice = Choice(**{field.name: getattr(live.provenance, field.name) for field in fields(Choice)})
        if card := choice.fit.get("card"):
            predictor, card = realigned(predictor, card, rows, prevalence)
            choice = replace(choice, fit={"card": card})
        else:
            calibration = fit_calibration(predictor.margins(rows.matrix), rows.classes, rows.weights)
            calibration = at_prevalence(calibration, rows.classes, rows.weights, prevalence)
            predictor = replace(predictor, calibration=calibration)
        choice = replace(
            choice,
            imported=choice.imported and replace(choice.imported, calibrated=True),
            remarks=[f"the scorer is that of version {live.version}; the rows to train only calibrate it"],
        )
        return Learned(predictor, dataset.train.scores(predictor.probabilities(rows.matrix), prevalence), choice)

    def fingerprints(self, own: Fingerprints) -> Fingerprints:
        """Of the cases that the scorer learned from, and of those that calibrated it, under one salt."""
        if (earlier := self._live.fingerprints) is None:
            return own._replace(plain=own.plain + self._live.provenance.training_rows)
        train, rows, ids = self._dataset.train, self._rows, earlier.ids
        detailed = hash_rows(earlier.salt, rows.matrix, rows.classes)[own.has_rows(rows.matrix, rows.classes)]
        if (name := self._dataset.spec.id) is not None:
            keys = keys_of(train.table.frame[train.table.find(name, option("id"))][train.rows]).drop_nulls()
            ids = np.union1d(ids, hash_ids(earlier.salt, keys))
        return Fingerprints(earlier.salt, ids, np.union1d(earlier.rows, detailed), earlier.plain + own.plain)
