"""Compute each feature's contribution to a row's calibrated log-odds, for every kind of scorer."""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats
from breakeven.scoring.additive import Additive
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.neighbours import Neighbours
from breakeven.scoring.scorers import Binned, Blend, Scorer, Votes, smoothed_log_odds
from breakeven.scoring.shapley import plan_paths
from breakeven.scoring.trees import Trees

ORDERS = 16
MOST_FEATURES_IN_EVERY_ORDER = 5

_LEAST_GAP = 1e-9

Terms = Callable[[Floats], Floats]


class Explainer(NamedTuple):
    """Splits scores into `base` plus `terms` (rows by features by outputs). `work` is roughly nanoseconds a row."""

    base: Floats
    terms: Terms
    work: int


def calibrated_explainer(
    scorer: Scorer, calibration: Calibration, averaged: Callable[[Terms], Terms] = lambda terms: terms
) -> Explainer:
    """Build an explainer of calibrated log-odds. `averaged` treats the terms as the margins are treated.

    With more than two classes, a class's log-odds are against the geometric mean of the others' probabilities.
    """
    margins = _margin_explainer(scorer)
    terms = averaged(margins.terms)
    linear = Explainer(
        _one_vs_rest(calibration.slope * margins.base + calibration.intercepts),
        lambda matrix: _one_vs_rest(calibration.slope * terms(matrix)),
        margins.work,
    )
    return _transformed(calibration.floored, linear) if calibration.least_odds else linear


def _one_vs_rest(logits: Floats) -> Floats:
    """Subtract from each class's logit the mean of the others'. A single output is left as it is."""
    outputs = logits.shape[-1]
    return logits if outputs == 1 else logits - (logits.sum(axis=-1, keepdims=True) - logits) / (outputs - 1)


def _margin_explainer(scorer: Scorer | Neighbours) -> Explainer:
    """Build the explainer that splits this kind of scorer's margins into a term for each feature."""
    match scorer:
        case Additive():
            return Explainer(scorer.base, scorer.terms, len(scorer.values))
        case Trees():
            paths = plan_paths(scorer)
            return Explainer(paths.base, paths.terms, 2 * paths.splits.shape[1] * len(paths.rules))
        case Blend(additive_weight=first, trees_weight=second):
            additive, trees = _margin_explainer(scorer.additive), _margin_explainer(scorer.trees)
            return Explainer(
                first * additive.base + second * trees.base,
                lambda matrix: first * additive.terms(matrix) + second * trees.terms(matrix),
                additive.work + trees.work,
            )
        case Binned():
            on_bins = _margin_explainer(scorer.trees)
            return on_bins._replace(terms=lambda matrix: on_bins.terms(scorer.recoded(matrix)))
        case Votes():
            on_shares = _margin_explainer(scorer.shares)
            return _transformed(lambda shares: smoothed_log_odds(shares, scorer.smoothing), on_shares)
        case Neighbours():
            orders = _feature_orders(scorer.points.shape[1])
            overall = np.average(scorer.votes, axis=0, weights=scorer.weights)
            work = ORDERS * scorer.points.size * scorer.points.shape[1] * 4
            return Explainer(overall, partial(_neighbour_terms, scorer, orders, overall), work)


def _transformed(rising: Callable[[Floats], Floats], inner: Explainer) -> Explainer:
    """Explain an increasing function of what `inner` explains, by scaling each row's terms so that they add up."""
    base = rising(inner.base[None])

    def stretched(matrix: Floats) -> Floats:
        terms = inner.terms(matrix)
        gap = terms.sum(axis=1)
        # Where the terms cancel, a very short step gives the slope at the base.
        gap[np.abs(gap) < _LEAST_GAP] = _LEAST_GAP
        factors: Floats = (rising(inner.base + gap) - base) / gap
        return terms * factors[:, None]

    return Explainer(base[0], stretched, inner.work)


def _feature_orders(features: int) -> list[tuple[int, ...]]:
    """List feature orders for Shapley values: all, or a seeded sample with its reverses, which cancel much noise."""
    if features <= MOST_FEATURES_IN_EVERY_ORDER:
        return list(permutations(range(features)))
    random = np.random.RandomState(0)  # Seeded, so that a row always gets the same reasons.
    drawn = [tuple(random.permutation(features).tolist()) for _ in range(ORDERS // 2)]
    return drawn + [order[::-1] for order in drawn]


def _neighbour_terms(stored: Neighbours, orders: list[tuple[int, ...]], overall: Floats, matrix: Floats) -> Floats:
    """Estimate a kNN vote's Shapley values: its mean change, over the orders, as each feature joins the distance."""
    points, index = stored.space.place(matrix), stored.index
    votes = {frozenset[int](): overall}
    terms = np.zeros((*matrix.shape, len(overall)))
    for order in orders:
        caps, known = np.zeros(len(index.caps)), frozenset[int]()
        for feature in order:
            before, known, caps[feature] = votes[known], known | {feature}, index.caps[feature]
            if known not in votes:
                nearest = index._replace(caps=caps).nearest(points, stored.k)
                weights = stored.weights[nearest][..., None]
                votes[known] = (stored.votes[nearest] * weights).sum(axis=1) / weights.sum(axis=1)
            terms[:, feature] += votes[known] - before
    return terms / len(orders)
