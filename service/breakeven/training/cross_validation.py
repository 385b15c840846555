"""Cross-validate in two steps: compare candidates on enough data to tell them apart, then score the best on all."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.rows import Rows
from breakeven.datasets.splits import Folds
from breakeven.model.predictor import Predictor
from breakeven.policies.terms import make_policy
from breakeven.scoring.calibration import Calibration
from breakeven.stats.scores import Scores
from breakeven.training.calibrate import at_prevalence
from breakeven.training.effort import Effort
from breakeven.training.families.contract import Candidate
from breakeven.training.selection import Fold, Judge, Progress, TunedCandidate, calibration_for, compare, fold_scorer


class CrossValidation:
    """Runs the cross-validation of one training job. `folds` index `rows`, the dataset's training rows."""

    def __init__(self, dataset: Dataset, rows: Rows, folds: Folds, effort: Effort, progress: Progress) -> None:
        self._dataset, self._rows, self._folds, self._progress = dataset, rows, folds, progress
        self._compared, self._sample = effort.compared, effort.sample
        self._run = effort.runner(rows)
        self.fitted_on = effort.sample.of(rows)

    def compare_candidates(self, candidates: Sequence[Candidate]) -> tuple[list[TunedCandidate], Judge]:
        """Tune and measure each candidate out of fold. Also return the judge that measured them."""
        dataset, spec, sample = self._dataset, self._dataset.spec, self._sample
        folds = [self._fold_in_sample(*fold) for fold in self._folds[-self._compared :]]
        scored = np.concatenate([fold.scored for fold in folds])
        weights = dataset.train.labelled.weights.copy()
        weights[dataset.train.rows] *= sample.factors
        labelled = replace(dataset.train.labelled, weights=weights)
        scores = partial(labelled.scores, dataset.train.rows[sample.indices[scored]], prevalence=spec.prevalence)
        policy = partial(make_policy, dataset.policy, spec)
        judge = Judge(self.fitted_on.take(scored), scores, policy, spec.prevalence, spec.select)
        return compare(candidates, self.fitted_on, folds, judge, self._run, self._progress), judge

    def calibrate_and_score(self, best: TunedCandidate) -> tuple[Calibration, Scores]:
        """Return the winner's calibration and out-of-fold scores, from every scored row, sampled or not."""
        train, prevalence = self._dataset.train, self._dataset.spec.prevalence
        scored = np.concatenate([indices for _, indices in self._folds])
        calibration, margins = best.calibration, best.margins
        if len(margins) < len(scored):
            if self._sample.has_all_rows:
                margins = np.concatenate([*self._out_of_fold_margins(best, self._folds[: -self._compared]), margins])
            else:
                margins = np.concatenate(self._out_of_fold_margins(best, self._folds))
            classes, weights = self._rows.classes[scored], self._rows.weights[scored]
            calibration = calibration_for(best.family, margins, classes, weights)
            calibration = at_prevalence(calibration, classes, weights, prevalence)
        return calibration, train.labelled.scores(train.rows[scored], calibration.probabilities(margins), prevalence)

    def _out_of_fold_margins(self, best: TunedCandidate, folds: Folds) -> list[Floats]:
        tasks = [partial(fold_scorer, best, self.fitted_on, self._fold_in_sample(*fold)) for fold in folds]
        margins: list[Floats] = []
        with closing(self._run(tasks)) as results:
            self._progress(f"Fitting {best.name} on each fold", 0, len(folds))
            for (scorer, rescaling), (_, scored) in zip(results, folds, strict=True):
                predictor = Predictor(self._dataset.classes, self._rows.schema, scorer, rescaling)
                margins.append(rescaling.linear(predictor.margins(self._rows.matrix[scored])))
                self._progress(f"Fitting {best.name} on each fold", len(margins), len(folds))
        return margins

    def _fold_in_sample(self, fit: Ints, scored: Ints) -> Fold:
        return Fold(self._sample.find(fit), self._sample.find(scored), self._sample.census(self._rows, fit))
