"""What a validator asks of the stored scores: how well they rank in each part, and how they do in each period."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TypedDict

import numpy as np

from breakeven.evaluation.figures import Figure, Interval
from breakeven.evaluation.metrics import FEWEST_TO_RANK, area_under_curve, mean_auc, ranked_classes
from breakeven.model.card import Card, Characteristic
from breakeven.model.model import Model
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.model.provenance import Divergence
from breakeven.policies.rating import whole_points
from breakeven.report.deciles import ks
from breakeven.scoring.additive import Points
from breakeven.stats.rates import brier, defined, log_loss
from breakeven.stats.scores import Scores

# The customary readings of the population stability index.
SHIFT, LARGE_SHIFT = 0.1, 0.25


class Discrimination(TypedDict):
    """Past two classes, Gini and KS are means over the classes that are large enough, each against the rest."""

    rows: int
    gini: Figure
    gini_interval: Interval
    ks: Figure
    log_loss: float
    brier: float


class PeriodPerformance(TypedDict):
    """`discrimination` is None where a class has too few rows. The rates are of two classes."""

    period: str
    tested: bool
    rows: int
    positives: int
    predicted: float
    observed: float
    favourable_rate: float
    cost_per_row: float
    discrimination: Discrimination | None


def discrimination(scores: Scores) -> Discrimination:
    """The Gini coefficient is `2 * AUC - 1`."""
    auc, ends = area_under_curve(scores)
    gaps = [gap for gap in map(ks, ranked_classes(scores).values()) if gap is not None]
    return {
        "rows": len(scores),
        "gini": None if auc is None else 2 * auc - 1,
        "gini_interval": ends and [2 * end - 1 for end in ends],
        "ks": defined(np.mean(gaps)) if gaps else None,
        "log_loss": log_loss(scores.probabilities, scores.classes, scores.weights),
        "brier": brier(scores.probabilities, scores.classes, scores.weights),
    }


def by_period(model: Model) -> Iterator[PeriodPerformance]:
    """Out of fold and then test, so the period in which the test begins may come twice. Tiny ones are left out."""
    timeline, policy = model.provenance.timeline, model.policy
    for scores in model.evidence:
        if timeline is None or scores.periods is None:
            return
        actions = policy.decide_on(scores).actions
        costs = policy.costs.paid(scores, actions)
        by_row = np.stack((scores.probabilities[:, 0], scores.classes, actions == policy.favourable, costs))
        for at, name in enumerate(timeline.periods):
            if len(rows := np.flatnonzero((scores.periods == at) & (scores.weights > 0))) < FEWEST_IN_BIN:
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
    return stability.significant and stability.index >= SHIFT


def score_stability(model: Model) -> Divergence | None:
    """None where it is not known. A shift from the fitted rows' scores is no evidence, as overfitting gives one too."""
    sample = model.provenance.sample
    if sample is None or sample.score_stability is None:
        return None
    return sample.score_stability if sample.out_of_fold_baseline or not has_shifted(sample.score_stability) else None


def candidate_auc_holds(model: Model, stored_auc: Figure) -> bool:
    """Whether the candidates' stored AUCs leave out the classes that are too small, which older versions' do not."""
    scores = model.evidence.out_of_fold
    if len(model.classes) == 2 or len(ranked_classes(scores)) == len(model.classes):
        return True
    auc = mean_auc(scores)
    return auc is not None and stored_auc is not None and math.isclose(auc, stored_auc)


def split_at_random(model: Model) -> bool:
    training = model.provenance
    return not (training.spec.time or training.test_data or training.tested_from)


def wald_p_value(coefficient: float, standard_error: float) -> float:
    """Two-sided, of the coefficient being 0.

    >>> round(wald_p_value(1.96, 1), 3)
    0.05
    """
    return math.erfc(abs(coefficient) / standard_error / math.sqrt(2))


def information_on(card: Card) -> dict[str, float]:
    """Each feature's information value over the card's own bins."""
    bad = card.base.bad_rate or 0
    return {
        own.feature: sum(
            (each.share * (bad - (each.bad_rate or 0)) / (bad * (1 - bad))) * (each.weight_of_evidence or 0)
            for each in own.bins
        )
        for own in card.characteristics
    }


def direction_on_card(characteristic: Characteristic) -> int:
    """1 if the probability only rises with a number's ordinary values, -1 if it only falls, and otherwise 0."""
    binning = characteristic.binning
    ordinary = () if binning.groups else characteristic.bins[: binning.ordinary]
    steps = {int(np.sign(low.points - high.points)) for low, high in pairwise(ordinary)} - {0}
    return steps.pop() if len(steps) == 1 else 0


def points_at(model: Model, cutoff: float) -> int | None:
    """The most points at which a scorecard flags a case. Another model's points are rounded, and so give no cutoff."""
    if not isinstance(model.predictor.scorer, Points) or model.policy.rating.scale is None or not 0 < cutoff < 1:
        return None
    nearest = int(whole_points(model.policy.rating.scale, np.array([cutoff]))[0])
    return nearest - int(model.predictor.calibration.probabilities(np.array([[-float(nearest)]]))[0, 0] < cutoff)
