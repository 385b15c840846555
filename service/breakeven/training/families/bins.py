"""The fine bins that a scorecard starts from: round edges for a number, and levels in order of risk for a category."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import count, pairwise

import numpy as np
from scipy.optimize import isotonic_regression

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.model.card import Binning

FEWEST_ROWS = 10

# Closer at the ends, where risk changes fastest.
_QUANTILES = np.array([0, 0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99, 1])
_MOST_GROUPS = 60
_ROWS_FOR_EDGES = 20_000
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class FineBins:
    """Risk moves in `direction` along the ordinary bins. `pulls` is the prior precision of each one's log-odds.

    `unlearned` holds the bins that get average points, counted from the end: -1 is missing, and -2 unseen.
    """

    binning: Binning
    direction: int
    pulls: Floats
    unlearned: tuple[int, ...]


def places(binning: Binning, x: Floats) -> Ints:
    """Each value's bin."""
    x = np.ascontiguousarray(x)
    if binning.groups:
        by_level = np.full(sum(map(len, binning.groups)) + len(binning.codes) + 1, binning.size - 1)
        for place, group in enumerate((*binning.groups, *([int(code)] for code in binning.codes))):
            by_level[list(group)] = place
        return by_level[np.where(np.isnan(x), -1, x).astype(np.int64)]
    # A pass for each edge is several times quicker than a binary search among so few.
    found = np.zeros(len(x), np.uint8)
    for edge in binning.edges:
        found += x >= edge
    for place, code in enumerate(binning.codes, binning.ordinary):
        found[x == code] = place
    found[np.isnan(x)] = binning.size - 1
    return found.astype(np.int64)


def joined(binning: Binning, starts: Sequence[int]) -> Binning:
    """With each ordinary bin that is not among `starts` joined to the one before it."""
    if not binning.groups:
        return replace(binning, edges=tuple(binning.edges[start - 1] for start in starts[1:]))
    spans = pairwise([*starts, binning.ordinary])
    return replace(binning, groups=tuple(tuple(sorted(c for g in binning.groups[a:b] for c in g)) for a, b in spans))


def fine_bins(rows: Rows, at: int, direction: int | None) -> FineBins:
    """A number's `direction` is by default the one that fits its bad rates better."""
    x, feature = np.ascontiguousarray(rows.matrix[:, at]), rows.schema.features[at]
    unlearned = () if feature.missing_learned else (-1,)
    if feature.levels and feature.typical:
        binning, pulls = _by_risk(rows, x, len(feature.known_levels))
        return FineBins(replace(binning, codes=(float(len(feature.known_levels)),)), 1, pulls, (-2, *unlearned))
    if feature.levels:
        # With no known level to average, having any value is what is learned.
        binning, pulls = _by_risk(rows, x, len(feature.levels))
        return FineBins(binning, 1, pulls, unlearned)
    codes = tuple(code for code in map(float, rows.codes.get(at, ())) if (x == code).any())
    binning = Binning(_round_edges(rows, np.where(np.isin(x, rows.codes.get(at, ())), np.nan, x)), codes=codes)
    counts, weights, bads = _totals(rows, places(binning, x), binning.ordinary)
    starts = _large_enough(counts * (weights > 0), FEWEST_ROWS)
    weights, bads = np.add.reduceat(weights, starts) + 1e-12, np.add.reduceat(bads, starts)
    fits = {way: isotonic_regression(bads / weights, weights=weights, increasing=way > 0) for way in (1, -1)}
    direction = direction or max(fits, key=lambda way: weights @ fits[way].x ** 2)
    # Only edges across which the bad rate itself moves that way, so that the evidence never contradicts the points.
    binning = joined(binning, starts[fits[direction].blocks[:-1]].tolist())
    return FineBins(binning, direction, np.zeros(binning.ordinary), unlearned)


def roundest(low: float, high: float) -> float:
    """The number of fewest digits that is above `low` and at most `high`.

    >>> [roundest(*ends) for ends in ((1234, 1987), (2, 3), (-3.2, 41), (0.0712, 0.0748))]
    [1500.0, 3.0, 0.0, 0.074]
    """
    if low < 0 <= high:
        return 0.0
    # Clear of `low`, which may be a round number that float32 has moved down.
    least, top = low + (high - low) / 1000, Decimal(repr(high))
    steps = (
        Decimal(digit).scaleb(power) for power in count(Decimal(max(-low, high)).adjusted(), -1) for digit in (5, 1)
    )
    return next(edge for step in steps if (edge := float(math.floor(top / step) * step)) > least or edge == high)


def _round_edges(rows: Rows, x: Floats) -> tuple[float, ...]:
    """One between each two quantiles. The classes count equally, so that a rare one's values are divided too."""
    sample, weights = [], []
    for own in (0, 1):
        chosen = np.flatnonzero((rows.classes == own) & ~np.isnan(x) & (rows.weights > 0))
        chosen = chosen[:: len(chosen) // _ROWS_FOR_EDGES + 1]
        sample.append(x[chosen])
        weights.append(rows.weights[chosen] / rows.weights[chosen].sum())
    distinct, which = np.unique(np.concatenate(sample), return_inverse=True)
    if len(distinct) < 2:
        return ()
    shares = np.bincount(which, np.concatenate(weights)) / sum(map(np.sum, weights))
    # A common value, often 0, gets an edge on each side.
    common = np.flatnonzero(shares > 0.1)
    marks = np.concatenate((np.searchsorted(shares.cumsum(), _QUANTILES), common - 1, common + 1))
    return tuple(roundest(*ends) for ends in pairwise(distinct[np.unique(marks.clip(0, len(distinct) - 1))].tolist()))


def _by_risk(rows: Rows, x: Floats, levels: int) -> tuple[Binning, Floats]:
    """The first `levels` codes grouped in order of risk, and each group's prior precision.

    Each level's risk is drawn toward the rest by how much the levels differ beyond chance (empirical Bayes).
    Sorted by their raw bad rates, a thousand levels of noise would look like the best feature on the card.
    """
    counts, weights, bads = _totals(rows, np.where(np.isnan(x), levels, x).astype(np.int64), levels)
    rate = (bads.sum() + 0.5) / (weights.sum() + 1)
    seen = weights > 0
    excess, information = bads - rate * weights, rate * (1 - rate) * weights
    # DerSimonian and Laird's estimate of the variance between levels.
    beyond_chance = (excess[seen] ** 2 / information[seen]).sum() - (seen.sum() - 1)
    scale = information.sum() - information @ information / (information.sum() or 1)
    pull = 1 / max(beyond_chance / scale if scale > 1e-9 else 0, _LEAST_SPREAD)
    order = np.argsort(excess / (information + pull), kind="stable")
    starts = _large_enough(counts[order], max(FEWEST_ROWS, counts.sum() / _MOST_GROUPS * (levels > _MOST_GROUPS)))
    binning = joined(Binning(groups=tuple((level,) for level in order.tolist())), starts.tolist())
    return binning, pull * np.add.reduceat(seen[order].astype(float), starts)


def _totals(rows: Rows, bins: Ints, first: int) -> Floats:
    """The rows, the weight and the positives' weight in each of the `first` bins."""
    return np.array(
        [np.bincount(bins, own, first)[:first] for own in (None, rows.weights, rows.weights * rows.classes)]
    )


def _large_enough(counts: Floats, fewest: float) -> Ints:
    """Where runs of bins start, such that each run has at least `fewest` rows."""
    starts, held, left = [0], 0.0, counts.sum()
    for place, own in enumerate(counts.tolist()):
        if held >= fewest and left >= fewest:
            starts.append(place)
            held = 0.0
        held, left = held + own, left - own
    return np.array(starts)
