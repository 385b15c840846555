"""Tune each candidate out of fold, compare them after calibration, and refit the best."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Census, Rows
from breakeven.errors import InputError
from breakeven.evaluation.difference import cost_difference
from breakeven.evaluation.metrics import mean_auc
from breakeven.model.card import Readability
from breakeven.model.provenance import Compared, FitSummary, Measures, Tuning
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from breakeven.scoring.additive import Additive
from breakeven.scoring.averaging import Averaging
from breakeven.scoring.calibration import Calibration, uncalibrated
from breakeven.scoring.scorers import Blend, Scorer
from breakeven.scoring.trees import Trees
from breakeven.stats.rates import every_class, log_loss
from breakeven.stats.scores import Scores
from breakeven.training.calibrate import at_mean, at_prevalence, fit_calibration, fit_slopes
from breakeven.training.families.contract import Candidate, Fit
from breakeven.training.families.scorecard import ScorecardFit
from breakeven.training.parallel import Runner

Progress = Callable[[str, int, int], None]

_LEAST_BLEND_SHARE = 0.1


class Fold(NamedTuple):
    """A fold's row indices for fitting and for scoring. After sampling, `census` describes all its fitting rows."""

    fit: Ints
    scored: Ints
    census: Census | None


@dataclass(frozen=True)
class Judge:
    """Calibrates and measures held-out margins. `scores` turns probabilities into Scores at the true prevalence."""

    rows: Rows
    scores: Callable[[Floats], Scores]
    policy: Callable[[Scores], Policy]
    prevalence: float | None
    criterion: str

    def measure(self, margins: Floats, family: str) -> tuple[Calibration, Measures]:
        """Calibrate held-out margins, and measure their log loss, error rate, cost and AUC."""
        classes, weights = self.rows.classes, self.rows.weights
        in_sample = calibration_for(family, margins, classes, weights)
        calibration = at_prevalence(in_sample, classes, weights, self.prevalence)
        scores = self.scores(calibration.probabilities(margins))
        wrong = every_class(scores.probabilities).argmax(axis=1) != classes
        return calibration, {
            # Not reweighted to the true prevalence, where it would rest on a few negatives with large weights.
            "log_loss": log_loss(in_sample.probabilities(margins), classes, weights),
            "zero_one_loss": float(np.average(wrong, weights=scores.weights)),
            "cost_per_row": self._cost_per_row(scores),
            "auc": mean_auc(scores),
        }

    def _cost_per_row(self, scores: Scores) -> float | None:
        """Return the mean cost of the policy made for these scores, or None if its limits cannot be met."""
        try:
            actions, costs = self._decide(scores)
        except InputError:
            # Another candidate may meet the limits. If the winner does not, the error is raised again later.
            return None
        return float(np.average(costs.paid(scores, actions), weights=scores.weights))

    def _decide(self, scores: Scores) -> tuple[Ints, Costs]:
        policy = self.policy(scores)
        return policy.decide_on(scores).actions, policy.costs

    def readability(self, entries: Sequence["TunedCandidate"], chosen: "TunedCandidate") -> Readability | None:
        """Measure the scorecard's extra cost over the winner. None if it won, was not tried or breaks the limits."""
        card = next((entry for entry in entries if entry.family == "scorecard"), chosen)
        if card is chosen or card.measures["cost_per_row"] is None:
            return None
        scores = [self.scores(entry.calibration.probabilities(entry.margins)) for entry in (chosen, card)]
        (before, costs), (after, _) = map(self._decide, scores)
        difference = cost_difference(scores[0], costs, before, after)["difference"]
        return Readability(difference["per_row"], difference["per_row_interval"])

    def sort_key(self, measures: Measures) -> tuple[float, float]:
        """Return a key that sorts the best candidate first: by the chosen criterion, then by log loss."""
        cost, auc = measures["cost_per_row"], measures["auc"] or 0
        losses = {"error": measures["zero_one_loss"], "cost": np.inf if cost is None else cost, "auc": -auc}
        return losses.get(self.criterion, measures["log_loss"]), measures["log_loss"]


@dataclass(frozen=True)
class TunedCandidate:
    """A candidate at its best setting, or a blend. `parts` holds each (candidate, setting index, weight) to refit."""

    name: str
    family: str
    parts: list[tuple[Candidate, int, float]]
    margins: Floats
    calibration: Calibration
    measures: Measures
    details: Tuning = field(default_factory=Tuning)

    def describe(self) -> Compared:
        """Return the candidate's stored record: its name, best setting, measures and tuning details."""
        if len(self.parts) > 1:
            setting = {candidate.name: weight for candidate, _, weight in self.parts}
        else:
            candidate, index, _ = self.parts[0]
            setting = {candidate.setting: candidate.settings[index]} if np.isfinite(candidate.settings[index]) else {}
        return {"name": self.name, "family": self.family, "setting": setting, **self.measures, **self.details}


@dataclass(frozen=True)
class BlendFit:
    """A weighted sum of an additive fit's margins and boosted trees' margins."""

    additive: Fit
    trees: Fit
    additive_weight: float
    trees_weight: float

    def margins(self, matrix: Floats) -> Floats:
        return self.additive_weight * self.additive.margins(matrix) + self.trees_weight * self.trees.margins(matrix)

    def export(self) -> Blend:
        additive, trees = self.additive.export(), self.trees.export()
        assert isinstance(additive, Additive)
        assert isinstance(trees, Trees)
        return Blend(additive, trees, self.additive_weight, self.trees_weight)

    def describe(self, rows: Rows) -> FitSummary:
        return self.trees.describe(rows)


def compare(
    candidates: Sequence[Candidate], rows: Rows, folds: Sequence[Fold], judge: Judge, run: Runner, progress: Progress
) -> list[TunedCandidate]:
    """Tune and measure each candidate, and add the best blend. `judge` holds the folds' scored rows, in order."""
    tasks: list[Callable[[], Any]] = []
    for candidate in candidates:
        tasks += [partial(_trace_fold, candidate, rows, fold) for fold in folds] + [partial(candidate.survey, rows)]
    fold_weights = [rows.weights[fold.scored].sum() for fold in folds]
    entries = []
    with closing(run(tasks)) as results:
        for index, candidate in enumerate(candidates):
            outcomes = []
            for step in range(len(folds) + 1):
                progress(f"Fitting {candidate.name}", index * (len(folds) + 1) + step, len(tasks))
                outcomes.append(next(results))
            entries.append(_tune(candidate, outcomes, fold_weights, judge))
        next(results, None)
    return entries + _best_blend(entries, judge)


def refit(
    entry: TunedCandidate, rows: Rows, run: Runner, scored: Floats, out_of_fold: Scores
) -> tuple[Fit, Calibration]:
    """Fit a tuned candidate on all of `rows`, and return the fit with the calibration for its margins.

    `scored` is the matrix of the `out_of_fold` rows.
    """
    training = rows.with_imputed()
    fits: list[Fit] = list(run([partial(candidate.fit, training, setting) for candidate, setting, _ in entry.parts]))
    calibration = entry.calibration
    if is_matched_to_folds(entry.family, rows):
        # A fold in time carries the bad rate of its earlier rows, and the calibration corrects for that. This fit has
        # seen every period, so the same correction would move it away from the out-of-fold figures.
        margins = _blended(entry, fits).margins(scored)
        calibration = at_mean(calibration, margins, out_of_fold.weights, out_of_fold.mean_probability)
    return _combine_fits(entry, fits, calibration)


def is_matched_to_folds(family: str, rows: Rows) -> bool:
    """Whether the final fit and its folds in time are brought into line, by the final fit's scores of the folds' rows.

    Trees and neighbours score their training rows too unlike new ones for that.
    """
    return rows.times is not None and rows.outputs == 1 and family not in ("boosting", "blend", "knn")


def fold_scorer(entry: TunedCandidate, rows: Rows, fold: Fold) -> tuple[Scorer, Calibration]:
    """Fit a tuned candidate on one fold. Return its scorer, and the map from its margins to the scale of `entry`'s."""
    training = rows.take(fold.fit, fold.census).with_imputed()
    fits = [candidate.fit(training, setting) for candidate, setting, _ in entry.parts]
    fit, rescaling = _combine_fits(entry, fits, uncalibrated(rows.outputs))
    return fit.export(), rescaling


def calibration_for(family: str, margins: Floats, classes: Ints, weights: Floats) -> Calibration:
    """Fit a family's calibration. A scorecard gets no floor, since its points must determine its probability."""
    return fit_calibration(margins, classes, weights, floor=family != "scorecard")


def _combine_fits(entry: TunedCandidate, fits: Sequence[Fit], calibration: Calibration) -> tuple[Fit, Calibration]:
    """Combine the parts' fits into one fit and its calibration. A scorecard absorbs the calibration into its points."""
    fit = _blended(entry, fits)
    return fit.in_points(calibration) if isinstance(fit, ScorecardFit) else (fit, calibration)


def _blended(entry: TunedCandidate, fits: Sequence[Fit]) -> Fit:
    return fits[0] if len(fits) == 1 else BlendFit(fits[0], fits[1], entry.parts[0][2], entry.parts[1][2])


def _trace_fold(candidate: Candidate, rows: Rows, fold: Fold) -> tuple[Floats, list[float]]:
    """Return a fold's held-out margins and loss at each setting, averaging unlearned values as the service does."""
    held_out = rows.take(fold.scored)
    copies = Averaging(held_out.schema).copies(held_out.matrix)
    repeated = held_out.take(np.repeat(np.arange(len(held_out)), np.diff(copies.starts)))
    repeated = replace(repeated, matrix=copies.matrix, weights=repeated.weights * copies.weights)
    by_copy = candidate.trace(rows.take(fold.fit, fold.census).with_imputed(), repeated)
    trace = np.ascontiguousarray(np.stack([copies.mean(margins) for margins in by_copy]))
    return trace, [candidate.loss(margins, held_out.classes, held_out.weights) for margins in trace]


def _tune(candidate: Candidate, outcomes: Sequence[Any], fold_weights: Sequence[float], judge: Judge) -> TunedCandidate:
    """Pick and measure a candidate's best setting. `outcomes` holds each fold's trace, and then the survey."""
    *traced, survey = outcomes
    trace = np.concatenate([margins for margins, _ in traced], axis=1)
    fold_losses = np.array([losses for _, losses in traced])
    if candidate.family == "knn":
        # Raw votes are too coarse to tune on, so each k is judged as a whole candidate is.
        best = min(range(len(trace)), key=lambda index: judge.sort_key(judge.measure(trace[index], "knn")[1]))
    else:
        best = int(np.argmin(fold_weights @ fold_losses))
    details = candidate.describe(trace, judge.rows, fold_losses, best, survey)
    margins = trace[best].copy()
    measured = judge.measure(margins, candidate.family)
    return TunedCandidate(candidate.name, candidate.family, [(candidate, best, 1.0)], margins, *measured, details)


def _best_blend(entries: Sequence[TunedCandidate], judge: Judge) -> list[TunedCandidate]:
    """Blend the best additive model with each boosted one. Return the best blend in which both have a real share."""
    additives = [entry for entry in entries if entry.name in ("logistic", "lasso", "spline")]
    if not additives:
        return []
    additive = min(additives, key=lambda entry: entry.measures["log_loss"])
    blends = []
    for trees in (entry for entry in entries if entry.family == "boosting"):
        slopes = fit_slopes([additive.margins, trees.margins], judge.rows.classes, judge.rows.weights)[0]
        if slopes.min() > _LEAST_BLEND_SHARE * slopes.sum():
            first, second = (slopes / slopes.sum()).tolist()
            margins = first * additive.margins + second * trees.margins
            parts = [(*additive.parts[0][:2], first), (*trees.parts[0][:2], second)]
            blends.append(TunedCandidate("blend", "blend", parts, margins, *judge.measure(margins, "blend")))
    return sorted(blends, key=lambda entry: entry.measures["log_loss"])[:1]
