"""Model validation figures from the stored scores: discrimination, stability and performance by period."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TypedDict

import numpy as np

from breakeven.evaluation.figures import Figure, Interval
from breakeven.evaluation.metrics import FEWEST_TO_RANK, area_under_curve, mean_auc, ranked_classes
from breakeven.evaluation.thresholds import CurvePoint, curve
from breakeven.model.card import Card, Characteristic
from breakeven.model.model import Model
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.model.provenance import Divergence
from breakeven.policies.rating import points_at_cutoff
from breakeven.report.deciles import ks
from breakeven.stats.rates import brier, finite_or_none, log_loss
from breakeven.stats.scores import Scores

# The customary readings of the population stability index.
SHIFT, LARGE_SHIFT = 0.1, 0.25


class Discrimination(TypedDict):
    """How well scores separate the classes. Past two, Gini and KS are one-vs-rest means over large enough classes."""

    rows: int
    gini: Figure
    gini_interval: Interval
    ks: Figure
    log_loss: float
    brier: float


class PeriodPerformance(TypedDict):
    """A model's figures in one period. The predicted and observed rates apply only with two classes."""

    period: str
    tested: bool
    rows: int
    positives: int
    predicted: float
    observed: float
    favourable_rate: float
    cost_per_row: float
    discrimination: Discrimination | None  # None where a class has too few rows.


def discrimination(scores: Scores) -> Discrimination:
    """Compute the Gini coefficient (`2 * AUC - 1`), KS, log loss and Brier score."""
    auc, ends = area_under_curve(scores)
    gaps = [gap for gap in map(ks, ranked_classes(scores).values()) if gap is not None]
    return {
        "rows": len(scores),
        "gini": None if auc is None else 2 * auc - 1,
        "gini_interval": ends and [2 * end - 1 for end in ends],
        "ks": finite_or_none(np.mean(gaps)) if gaps else None,
        "log_loss": log_loss(scores.probabilities, scores.classes, scores.weights),
        "brier": brier(scores.probabilities, scores.classes, scores.weights),
    }


def by_period(model: Model) -> Iterator[PeriodPerformance]:
    """Yield the out-of-fold periods, then the test periods, so one may come twice. Tiny periods are left out."""
    timeline, policy = model.provenance.timeline, model.policy
    for scores in model.evidence:
        if timeline is None or scores.periods is None:
            return
        actions = policy.decide_on(scores).actions
        costs = policy.costs.paid(scores, actions)
        by_row = np.stack((scores.probabilities[:, 0], scores.classes, actions == policy.favourable, costs))
        for index, name in enumerate(timeline.periods):
            if len(rows := np.flatnonzero((scores.periods == index) & (scores.weights > 0))) < FEWEST_IN_BIN:
                continue
            predicted, observed, favourable, cost = np.average(by_row[:, rows], axis=1, weights=scores.weights[rows])
            counts = np.bincount(scores.classes[rows], minlength=len(model.classes))
            yield {
                "period": name,
                "tested": scores is model.evidence.test,
                "rows": len(rows),
                "positives": int(counts[1]),
                "predicted": predicted,
                "observed": observed,
                "favourable_rate": favourable,
                "cost_per_row": cost,
                "discrimination": discrimination(replace(scores.take(rows), fixed_shares=False))
                if counts.min() >= FEWEST_TO_RANK
                else None,
            }


def has_shifted(stability: Divergence) -> bool:
    """Tell whether a population stability index is both significant and at least `SHIFT`."""
    return stability.significant and stability.index >= SHIFT


def score_stability(model: Model) -> Divergence | None:
    """Return the score's PSI, or None if unknown. A shift from in-sample scores may be overfitting, so is unknown."""
    sample = model.provenance.sample
    if sample is None or sample.score_stability is None:
        return None
    return sample.score_stability if sample.out_of_fold_baseline or not has_shifted(sample.score_stability) else None


def candidate_auc_is_valid(model: Model, stored_auc: Figure) -> bool:
    """Tell whether the candidates' stored AUCs leave out classes that are too small. Older versions' AUCs do not."""
    scores = model.evidence.out_of_fold
    if len(model.classes) == 2 or len(ranked_classes(scores)) == len(model.classes):
        return True
    auc = mean_auc(scores)
    return auc is not None and stored_auc is not None and math.isclose(auc, stored_auc)


def split_at_random(model: Model) -> bool:
    training = model.provenance
    return not (training.spec.time or training.test_data or training.tested_from)


def wald_p_value(coefficient: float, standard_error: float) -> float:
    """Return the two-sided p-value of the Wald test that the coefficient is 0.

    >>> round(wald_p_value(1.96, 1), 3)
    0.05
    """
    return math.erfc(abs(coefficient) / standard_error / math.sqrt(2))


def information_values(card: Card) -> dict[str, float]:
    """Each feature's information value over the card's own bins."""
    bad = card.base.bad_rate or 0
    return {
        characteristic.feature: sum(
            (bin_.share * (bad - (bin_.bad_rate or 0)) / (bad * (1 - bad))) * (bin_.weight_of_evidence or 0)
            for bin_ in characteristic.bins
        )
        for characteristic in card.characteristics
    }


def direction_on_card(characteristic: Characteristic) -> int:
    """Return 1 if the probability only rises across a number's ordinary bins, -1 if it only falls, and else 0."""
    binning = characteristic.binning
    ordinary = () if binning.groups else characteristic.bins[: binning.ordinary]
    steps = {int(np.sign(low.points - high.points)) for low, high in pairwise(ordinary)} - {0}
    return steps.pop() if len(steps) == 1 else 0


def points_cutoff(model: Model, cutoff: float) -> int | None:
    """Return the most points at which a scorecard flags a case. None for other models, whose points are rounded."""
    scale = model.policy.rating.scale
    return points_at_cutoff(scale, cutoff) if model.predictor.is_scorecard and scale else None


def cutoff_table(model: Model, cutoff: float | None) -> list[CurvePoint]:
    """Tabulate the cutoffs that approve about each twentieth of the cases, and the policy's shared `cutoff`."""
    if not model.policy.costs.two_way:
        return []
    scores, shares = model.applicants, np.arange(1, 20) / 20
    cutoffs = np.quantile(scores.probabilities[:, 0], shares, weights=scores.weights, method="inverted_cdf")
    return curve(scores, model.policy, np.unique([*cutoffs, *filter(None, [cutoff]), 1]))["points"]
