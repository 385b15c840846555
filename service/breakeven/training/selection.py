"""Tune each candidate out of fold, compare them after calibration, and refit the best."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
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
from breakeven.scoring.calibration import Calibration, uncalibrated
from breakeven.scoring.scorers import Blend, Scorer
from breakeven.scoring.trees import Trees
from breakeven.stats.rates import every_class, log_loss
from breakeven.stats.scores import Scores
from breakeven.training.calibrate import at_prevalence, fit_calibration, fit_slopes
from breakeven.training.families.averaged import averaged_trace
from breakeven.training.families.contract import Candidate, Fit
from breakeven.training.families.scorecard import ScorecardFit
from breakeven.training.parallel import Runner

Progress = Callable[[str, int, int], None]

_LEAST_BLEND_SHARE = 0.1


class Fold(NamedTuple):
    """The places of the rows that fit and of those that are scored. In a sample, the former have a census."""

    fit: Ints
    scored: Ints
    census: Census | None


@dataclass(frozen=True)
class Judge:
    """Measures held-out margins. `scores` turns their probabilities into Scores at the true prevalence."""

    rows: Rows
    scores: Callable[[Floats], Scores]
    policy: Callable[[Scores], Policy]
    prevalence: float | None
    criterion: str

    def measure(self, margins: Floats, family: str) -> tuple[Calibration, Measures]:
        classes, weights = self.rows.classes, self.rows.weights
        in_sample = calibration_for(family, margins, classes, weights)
        calibration = at_prevalence(in_sample, classes, weights, self.prevalence)
        scores = self.scores(calibration.probabilities(margins))
        wrong = every_class(scores.probabilities).argmax(axis=1) != classes
        return calibration, {
            # On the sample as drawn: reweighted, it would rest on a handful of heavy negatives.
            "log_loss": log_loss(in_sample.probabilities(margins), classes, weights),
            "zero_one_loss": float(np.average(wrong, weights=scores.weights)),
            "cost_per_row": self._cost(scores),
            "auc": mean_auc(scores),
        }

    def _cost(self, scores: Scores) -> float | None:
        try:
            actions, costs = self._decide(scores)
        except InputError:
            # Another candidate may hold the limits. If the winner does not, the refusal comes again.
            return None
        return float(np.average(costs.paid(scores, actions), weights=scores.weights))

    def _decide(self, scores: Scores) -> tuple[Ints, Costs]:
        policy = self.policy(scores)
        return policy.decide_on(scores).actions, policy.costs

    def readability(self, entries: Sequence["TunedCandidate"], chosen: "TunedCandidate") -> Readability | None:
        """None if the scorecard was chosen or not tried, or if it cannot hold the limits."""
        card = next((entry for entry in entries if entry.family == "scorecard"), chosen)
        if card is chosen or card.measures["cost_per_row"] is None:
            return None
        scores = [self.scores(entry.calibration.probabilities(entry.margins)) for entry in (chosen, card)]
        (before, costs), (after, _) = map(self._decide, scores)
        difference = cost_difference(scores[0], costs, before, after)["difference"]
        return Readability(difference["per_row"], difference["per_row_interval"])

    def loss(self, measures: Measures) -> tuple[float, float]:
        cost, auc = measures["cost_per_row"], measures["auc"] or 0
        losses = {"error": measures["zero_one_loss"], "cost": np.inf if cost is None else cost, "auc": -auc}
        return losses.get(self.criterion, measures["log_loss"]), measures["log_loss"]


@dataclass(frozen=True)
class TunedCandidate:
    """A line of the comparison. `parts` are the candidates to refit, each with its setting and weight."""

    name: str
    family: str
    parts: list[tuple[Candidate, int, float]]
    margins: Floats
    calibration: Calibration
    measures: Measures
    details: Tuning = field(default_factory=Tuning)

    def describe(self) -> Compared:
        if len(self.parts) > 1:
            setting = {candidate.name: weight for candidate, _, weight in self.parts}
        else:
            candidate, at, _ = self.parts[0]
            setting = {candidate.setting: candidate.settings[at]} if np.isfinite(candidate.settings[at]) else {}
        return {"name": self.name, "family": self.family, "setting": setting, **self.measures, **self.details}


@dataclass(frozen=True)
class BlendFit:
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
    """`folds` index `rows`, and `judge` holds their scored rows, fold after fold."""
    tasks: list[Callable[[], Any]] = []
    for candidate in candidates:
        tasks += [partial(_trace, candidate, rows, fold) for fold in folds] + [partial(candidate.survey, rows)]
    fold_weights = [rows.weights[fold.scored].sum() for fold in folds]
    entries = []
    with closing(run(tasks)) as results:
        for place, candidate in enumerate(candidates):
            outcomes = []
            for step in range(len(folds) + 1):
                progress(f"Fitting {candidate.name}", place * (len(folds) + 1) + step, len(tasks))
                outcomes.append(next(results))
            entries.append(_tuned(candidate, outcomes, fold_weights, judge))
        next(results, None)
    return entries + _blends(entries, judge)


def refit(entry: TunedCandidate, rows: Rows, run: Runner) -> tuple[Fit, Calibration]:
    """With the calibration that its margins need."""
    fits: list[Fit] = list(run([partial(c.fit, rows, at) for c, at, _ in entry.parts]))
    return _assembled(entry, fits, entry.calibration)


def fold_scorer(entry: TunedCandidate, rows: Rows, fold: Fold) -> tuple[Scorer, Calibration]:
    """Fitted for one fold, with the map from the scorer's margins to those that `entry` holds."""
    own = rows.take(fold.fit, fold.census)
    fitted, back = _assembled(entry, [c.fit(own, at) for c, at, _ in entry.parts], uncalibrated(rows.outputs))
    return fitted.export(), back


def calibration_for(family: str, margins: Floats, classes: Ints, weights: Floats) -> Calibration:
    """A scorecard's probability is that of its points, so it has no floor."""
    return fit_calibration(margins, classes, weights, floor=family != "scorecard")


def _assembled(entry: TunedCandidate, fits: Sequence[Fit], calibration: Calibration) -> tuple[Fit, Calibration]:
    """A scorecard takes the calibration into its points."""
    fit = fits[0] if len(fits) == 1 else BlendFit(fits[0], fits[1], entry.parts[0][2], entry.parts[1][2])
    return fit.in_points(calibration) if isinstance(fit, ScorecardFit) else (fit, calibration)


def _trace(candidate: Candidate, rows: Rows, fold: Fold) -> tuple[Floats, list[float]]:
    held_out = rows.take(fold.scored)
    trace = np.ascontiguousarray(averaged_trace(candidate, rows.take(fold.fit, fold.census), held_out))
    return trace, [candidate.loss(margins, held_out.classes, held_out.weights) for margins in trace]


def _tuned(
    candidate: Candidate, outcomes: Sequence[Any], fold_weights: Sequence[float], judge: Judge
) -> TunedCandidate:
    """At its best setting. `outcomes` are each fold's trace, then the survey."""
    *traced, survey = outcomes
    trace = np.concatenate([margins for margins, _ in traced], axis=1)
    fold_losses = np.array([losses for _, losses in traced])
    if candidate.family == "knn":
        # Raw votes are too coarse to tune on, so each k is judged as a whole candidate is.
        best = min(range(len(trace)), key=lambda at: judge.loss(judge.measure(trace[at], "knn")[1]))
    else:
        best = int(np.argmin(fold_weights @ fold_losses))
    details = candidate.describe(trace, judge.rows, fold_losses, best, survey)
    margins = trace[best].copy()
    measured = judge.measure(margins, candidate.family)
    return TunedCandidate(candidate.name, candidate.family, [(candidate, best, 1.0)], margins, *measured, details)


def _blends(entries: Sequence[TunedCandidate], judge: Judge) -> list[TunedCandidate]:
    """The best additive model with the booster that completes it best, if each has a real share."""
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
