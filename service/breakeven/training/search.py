"""The learner of `train`: compare the candidates out of fold, refit the best, and check its export."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from breakeven.datasets.cautions import contradicted_constraints
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.formulas import features_of_history
from breakeven.datasets.leaks import FEWEST_IN_A_CLASS, refuse_leaks
from breakeven.datasets.rows import Rows
from breakeven.datasets.screening import choose_features
from breakeven.datasets.splits import Folds
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import Choice, ColumnUse
from breakeven.options.card import is_imported
from breakeven.training.calibrate import as_served
from breakeven.training.candidates import candidates_for
from breakeven.training.covers import with_weighted_covers
from breakeven.training.cross_validation import CrossValidation
from breakeven.training.effort import effort_for
from breakeven.training.estimator import FittedClassifier, check_export
from breakeven.training.families.separation import separation_remarks
from breakeven.training.families.special_codes import code_remarks, special_codes
from breakeven.training.fit import Learned
from breakeven.training.given_card import fit_card
from breakeven.training.joint_leaks import ORDINARY_AUC, refuse_joint_leak
from breakeven.training.parallel import single_threaded
from breakeven.training.selection import Progress, is_matched_to_folds, refit


class Search:
    """The learner that selects and fits the best candidate. Afterwards, `estimator` is that fit in its own library.

    `known_in_time` names features that cannot be leaks, since their values were logged with the decisions.
    """

    estimator: FittedClassifier

    def __init__(self, progress: Progress, known_in_time: Collection[str] = ()) -> None:
        self._progress, self._known_in_time = progress, known_in_time

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        return choose_features(dataset)

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        """Check for leaks, cross-validate the candidates, and refit and calibrate the best."""
        spec, positions, monotone = dataset.spec, dataset.train.rows, _monotone_directions(dataset, rows.schema)
        kept = [*self._known_in_time, *(dataset.train.table.find(column, option("keep")) for column in spec.keep)]
        kept += features_of_history(dataset.train.table, rows.schema.names)
        refuse_leaks(rows, strength, kept)
        rows = replace(rows, codes=special_codes(rows.with_imputed()))
        folds = [
            (np.searchsorted(positions, fit), np.searchsorted(positions, scored))
            for fit, scored in dataset.splitter.folds(positions, spec.folds)
        ]
        if spec.card is not None:
            return self._learn_card(dataset, rows, folds, monotone)
        effort = single_threaded(partial(effort_for, rows, folds, spec))
        comparison = CrossValidation(dataset, rows, folds, effort, self._progress)
        candidates = candidates_for(rows, spec, min(len(fit) for fit, _ in folds), monotone)
        entries, judge = single_threaded(partial(comparison.compare_candidates, candidates))
        best, *others = sorted(entries, key=lambda entry: judge.sort_key(entry.measures))
        if any((entry.measures["auc"] or 0) >= ORDINARY_AUC for entry in entries):
            weights = dataset.train.labelled.population_weights(positions, spec.prevalence)
            single_threaded(partial(refuse_joint_leak, replace(rows, weights=weights), kept))
        remarks = [*code_remarks(rows), *contradicted_constraints(rows, monotone), *effort.remarks(rows, folds)]
        if not strength:
            remarks.append(f"a class has under {FEWEST_IN_A_CLASS} training rows, too few to check columns for leaks")
        if best.family == "knn" and "knn" not in spec.model:
            best = others[0]
            remarks.append("knn did best, but stores the training rows, so only --model knn publishes it")

        readability = judge.readability(entries, best)
        calibration, out_of_fold = single_threaded(partial(comparison.calibrate_and_score, best))
        self._progress(f"Refitting {best.name}", 0, 1)
        best, scored = replace(best, calibration=calibration), np.concatenate([held_out for _, held_out in folds])
        fit, calibration = refit(best, comparison.fitted_on, effort.runner(rows), rows.matrix[scored], out_of_fold)
        scorer = single_threaded(fit.export)
        if not effort.sample.has_all_rows:
            scorer = with_weighted_covers(scorer, comparison.fitted_on)
        self.estimator = FittedClassifier(rows.schema, dataset.classes, fit, calibration)
        single_threaded(partial(check_export, scorer, self.estimator, dataset.test.matrix(rows.schema)))
        compared, summary = [entry.describe() for entry in entries], fit.describe(rows)
        if spec.unpenalised and any(candidate.name == "logistic" for candidate, _, _ in best.parts):
            remarks += separation_remarks(rows, summary)
        choice = Choice(
            chosen=best.name,
            fit=summary,
            candidates=compared,
            folds=effort.compared,
            readability=readability,
            remarks=remarks,
        )
        predictor = Predictor(dataset.classes, rows.schema, scorer, calibration)
        if is_matched_to_folds(best.family, rows):
            out_of_fold = as_served(out_of_fold, predictor.probabilities(rows.matrix[scored]))
        return Learned(predictor, out_of_fold, choice)

    def _learn_card(self, dataset: Dataset, rows: Rows, folds: Folds, monotone: Mapping[str, int]) -> Learned:
        """Fit the card that the options give, which leaves nothing to select."""
        self._progress("Fitting the card", 0, 1)
        fit, calibration, scores, remarks = single_threaded(partial(fit_card, dataset, rows, folds, monotone))
        self.estimator, scorer = FittedClassifier(rows.schema, dataset.classes, fit, calibration), fit.export()
        check_export(scorer, self.estimator, dataset.test.matrix(rows.schema))
        remarks += contradicted_constraints(rows, monotone)
        scored_folds = 0 if is_imported(dataset.spec.card_rows) else len(folds)
        choice = Choice(chosen="scorecard", fit=fit.describe(rows), folds=scored_folds, remarks=remarks)
        return Learned(Predictor(dataset.classes, rows.schema, scorer, calibration), scores, choice)


def _monotone_directions(dataset: Dataset, schema: Schema) -> dict[str, int]:
    """Map each feature named in `increasing` or `decreasing` to 1 or -1, after validating it."""
    numbers = [feature.name for feature in schema.features if feature.kind == "number"]
    directions: dict[str, int] = {}
    for name, direction in (("increasing", 1), ("decreasing", -1)):
        for column in (dataset.train.table.find(typed, option(name)) for typed in getattr(dataset.spec, name)):
            if len(dataset.classes) > 2 or column not in numbers:
                raise InputError(f"{option(name, column)} needs two classes and a feature that is a number")
            if directions.setdefault(column, direction) != direction:
                raise InputError(f"{column} cannot be both {option('increasing')} and {option('decreasing')}")
    return directions
