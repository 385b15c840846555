"""What each feature adds to a row's calibrated log-odds, for every kind of scorer."""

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
    """`terms` gives rows by features by outputs, which add up with `base`. `work` is roughly nanoseconds a row."""

    base: Floats
    terms: Terms
    work: int


def calibrated_explainer(
    scorer: Scorer, calibration: Calibration, averaged: Callable[[Terms], Terms] = lambda terms: terms
) -> Explainer:
    """Explains calibrated log-odds. `averaged` does to the scorer's terms what is done to its margins.

    With more than two classes, a class's log-odds are against the geometric mean of the others' probabilities.
    """
    margins = _explainer(scorer)
    terms = averaged(margins.terms)
    linear = Explainer(
        _against_the_rest(calibration.slope * margins.base + calibration.intercepts),
        lambda matrix: _against_the_rest(calibration.slope * terms(matrix)),
        margins.work,
    )
    return _through(calibration.floored, linear) if calibration.least_odds else linear


def _against_the_rest(logits: Floats) -> Floats:
    outputs = logits.shape[-1]
    return logits if outputs == 1 else logits - (logits.sum(axis=-1, keepdims=True) - logits) / (outputs - 1)


def _explainer(scorer: Scorer | Neighbours) -> Explainer:
    match scorer:
        case Additive():
            return Explainer(scorer.base, scorer.terms, len(scorer.values))
        case Trees():
            paths = plan_paths(scorer)
            return Explainer(paths.base, paths.terms, 2 * paths.splits.shape[1] * len(paths.rules))
        case Blend(additive_weight=first, trees_weight=second):
            additive, trees = _explainer(scorer.additive), _explainer(scorer.trees)
            return Explainer(
                first * additive.base + second * trees.base,
                lambda matrix: first * additive.terms(matrix) + second * trees.terms(matrix),
                additive.work + trees.work,
            )
        case Binned():
            on_bins = _explainer(scorer.trees)
            return on_bins._replace(terms=lambda matrix: on_bins.terms(scorer.recoded(matrix)))
        case Votes():
            return _through(lambda shares: smoothed_log_odds(shares, scorer.smoothing), _explainer(scorer.shares))
        case Neighbours():
            orders = _orders(scorer.points.shape[1])
            everyone = np.average(scorer.votes, axis=0, weights=scorer.weights)
            work = ORDERS * scorer.points.size * scorer.points.shape[1] * 4
            return Explainer(everyone, partial(_neighbour_terms, scorer, orders, everyone), work)


def _through(rising: Callable[[Floats], Floats], inner: Explainer) -> Explainer:
    """Of a rising function of what `inner` explains. A row's terms are stretched by one factor to span it."""
    base = rising(inner.base[None])

    def stretched(matrix: Floats) -> Floats:
        terms = inner.terms(matrix)
        gap = terms.sum(axis=1)
        # Where the terms cancel, a very short step gives the slope at the base.
        gap[np.abs(gap) < _LEAST_GAP] = _LEAST_GAP
        factors: Floats = (rising(inner.base + gap) - base) / gap
        return terms * factors[:, None]

    return Explainer(base[0], stretched, inner.work)


def _orders(features: int) -> list[tuple[int, ...]]:
    """Seeded, so that a row always gets the same reasons. Each has its reverse, which cancels much of the noise."""
    if features <= MOST_FEATURES_IN_EVERY_ORDER:
        return list(permutations(range(features)))
    random = np.random.RandomState(0)
    drawn = [tuple(random.permutation(features).tolist()) for _ in range(ORDERS // 2)]
    return drawn + [order[::-1] for order in drawn]


def _neighbour_terms(stored: Neighbours, orders: list[tuple[int, ...]], everyone: Floats, matrix: Floats) -> Floats:
    """The mean, over the orders, of how the vote moves as each feature in turn joins the distance."""
    points, index = stored.space.place(matrix), stored.index
    votes = {frozenset[int](): everyone}
    terms = np.zeros((*matrix.shape, len(everyone)))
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
