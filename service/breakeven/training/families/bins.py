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

# A bin's bad rate needs this many rows to mean something. In a large table it needs 1%, up to `_ENOUGH_ROWS`.
FEWEST_ROWS, _ENOUGH_ROWS = 30, 100

# Closer at the ends, where risk changes fastest.
_QUANTILES = np.array([0, 0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99, 1])
_MOST_GROUPS = 60
_ROWS_FOR_EDGES = 20_000
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class FineBins:
    """A feature's initial bins for a scorecard. Risk moves in `direction` along the ordinary ones.

    `precisions` is the prior precision of each bin's log-odds. `unlearned` holds the bins that get average points,
    counted from the end: -1 is missing, and before it come unseen levels or special codes.
    """

    binning: Binning
    direction: int
    precisions: Floats
    unlearned: tuple[int, ...]


def bin_indices(binning: Binning, x: Floats) -> Ints:
    x = np.ascontiguousarray(x)
    if binning.groups:
        by_level = np.full(sum(map(len, binning.groups)) + len(binning.codes) + 1, binning.size - 1)
        for index, group in enumerate((*binning.groups, *([int(code)] for code in binning.codes))):
            by_level[list(group)] = index
        return by_level[np.where(np.isnan(x), -1, x).astype(np.int64)]
    # A pass for each edge is several times quicker than a binary search among so few.
    bins = np.zeros(len(x), np.uint8)
    for edge in binning.edges:
        bins += x >= edge
    for index, code in enumerate(binning.codes, binning.ordinary):
        bins[x == code] = index
    bins[np.isnan(x)] = binning.size - 1
    return bins.astype(np.int64)


def merge_bins(binning: Binning, starts: Sequence[int]) -> Binning:
    """Merge each ordinary bin whose index is not in `starts` into the bin before it."""
    if not binning.groups:
        return replace(binning, edges=tuple(binning.edges[start - 1] for start in starts[1:]))
    spans = pairwise([*starts, binning.ordinary])
    return replace(binning, groups=tuple(tuple(sorted(c for g in binning.groups[a:b] for c in g)) for a, b in spans))


def fine_bins(rows: Rows, column: int, direction: int | None) -> FineBins:
    """Build a feature's initial bins. A number's `direction` defaults to the one that fits its bad rates better."""
    x, feature = np.ascontiguousarray(rows.matrix[:, column]), rows.schema.features[column]
    unlearned: tuple[int, ...] = () if feature.missing_learned else (-1,)
    if feature.levels and feature.typical:
        binning, precisions = _group_levels_by_risk(rows, x, len(feature.known_levels))
        return FineBins(replace(binning, codes=(float(len(feature.known_levels)),)), 1, precisions, (-2, *unlearned))
    if feature.levels:
        # There is no known level to average, so the model learns only whether a value is present.
        binning, precisions = _group_levels_by_risk(rows, x, len(feature.levels))
        return FineBins(binning, 1, precisions, unlearned)
    codes = tuple(code for code in map(float, rows.codes.get(column, ())) if (x == code).any())
    binning = Binning(_round_edges(rows, np.where(np.isin(x, rows.codes.get(column, ())), np.nan, x)), codes=codes)
    counts, weights, bads = _bin_totals(rows, bin_indices(binning, x), binning.ordinary)
    rare_codes = [index for index, code in enumerate(codes, -len(codes) - 1) if (x == code).sum() < _fewest_rows(rows)]
    starts = _run_starts(counts * (weights > 0), _fewest_rows(rows))
    weights, bads = np.add.reduceat(weights, starts) + 1e-12, np.add.reduceat(bads, starts)
    fits = {way: isotonic_regression(bads / weights, weights=weights, increasing=way > 0) for way in (1, -1)}
    direction = direction or max(fits, key=lambda way: weights @ fits[way].x ** 2)
    # Keep only edges where the bad rate moves that way, so that the weight of evidence never contradicts the points.
    binning = merge_bins(binning, starts[fits[direction].blocks[:-1]].tolist())
    return FineBins(binning, direction, np.zeros(binning.ordinary), (*rare_codes, *unlearned))


def _fewest_rows(rows: Rows) -> float:
    """The fewest rows that a bin needs for points of its own. A tiny table must still have room for ten bins."""
    return min(max(len(rows) / 100, FEWEST_ROWS), _ENOUGH_ROWS, len(rows) / 10)


def roundest(low: float, high: float) -> float:
    """The number of fewest digits that is above `low` and at most `high`.

    >>> [roundest(*ends) for ends in ((1234, 1987), (2, 3), (-3.2, 41), (0.0712, 0.0748))]
    [1500.0, 3.0, 0.0, 0.074]
    """
    if low < 0 <= high:
        return 0.0
    # Stay a little above `low`, which may be a round number that float32 has rounded down.
    least, top = low + (high - low) / 1000, Decimal(repr(high))
    steps = (
        Decimal(digit).scaleb(power) for power in count(Decimal(max(-low, high)).adjusted(), -1) for digit in (5, 1)
    )
    return next(edge for step in steps if (edge := float(math.floor(top / step) * step)) > least or edge == high)


def _round_edges(rows: Rows, x: Floats) -> tuple[float, ...]:
    """Pick a round bin edge between each two quantiles. The classes weigh equally, so a rare one is split too."""
    sample, weights = [], []
    for label in (0, 1):
        chosen = np.flatnonzero((rows.classes == label) & ~np.isnan(x) & (rows.weights > 0))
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


def _group_levels_by_risk(rows: Rows, x: Floats, levels: int) -> tuple[Binning, Floats]:
    """Group the first `levels` codes in order of risk, and return the groups with their prior precisions.

    Each level's risk is shrunk toward the overall rate, less so if the levels differ beyond chance (empirical Bayes).
    Sorted by their raw bad rates, a thousand levels of noise would look like the best feature on the card.
    """
    counts, weights, bads = _bin_totals(rows, np.where(np.isnan(x), levels, x).astype(np.int64), levels)
    rate = (bads.sum() + 0.5) / (weights.sum() + 1)
    seen = weights > 0
    excess, information = bads - rate * weights, rate * (1 - rate) * weights
    # DerSimonian and Laird's estimate of the variance between levels.
    beyond_chance = (excess[seen] ** 2 / information[seen]).sum() - (seen.sum() - 1)
    scale = information.sum() - information @ information / (information.sum() or 1)
    precision = 1 / max(beyond_chance / scale if scale > 1e-9 else 0, _LEAST_SPREAD)
    order = np.argsort(excess / (information + precision), kind="stable")
    fewest = max(_fewest_rows(rows), counts.sum() / _MOST_GROUPS if levels > _MOST_GROUPS else 0)
    starts = _run_starts(counts[order], fewest)
    binning = merge_bins(Binning(groups=tuple((level,) for level in order.tolist())), starts.tolist())
    return binning, precision * np.add.reduceat(seen[order].astype(float), starts)


def _bin_totals(rows: Rows, bins: Ints, size: int) -> Floats:
    """Return the row count, the weight and the positives' weight in each of the first `size` bins."""
    weightings = None, rows.weights, rows.weights * rows.classes
    return np.array([np.bincount(bins, weights, size)[:size] for weights in weightings])


def _run_starts(counts: Floats, fewest: float) -> Ints:
    """Divide consecutive bins into runs of at least `fewest` rows, and return the index at which each run starts."""
    starts, held, left = [0], 0.0, counts.sum()
    for index, size in enumerate(counts.tolist()):
        if held >= fewest and left >= fewest:
            starts.append(index)
            held = 0.0
        held, left = held + size, left - size
    return np.array(starts)
