"""Significance tests and intervals for rates: between two groups, or between a rate and its prediction."""

import math
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.stats.sweep import Z_95
from breakeven.stats.weights import effective_size, group_indices


class Counts(NamedTuple):
    """The successes and failures in a set of trials."""

    hits: int
    misses: int


def effective_counts(hit: Bools, weights: Floats, groups: Ints | None) -> Counts:
    """Hits and misses scaled to the effective sample size, which is never more than the number of rows.

    That is Kish's size. Where rows are grouped it is `p (1 - p) / variance`, with each group taken as one draw.
    """
    rate = weights[hit].sum() / weights.sum()
    units = group_indices(groups, len(hit))
    shares = weights / weights.sum()
    # Kish's size holds where all the rows of a group are alike, and needs no variance.
    size = effective_size(np.bincount(units, shares).astype(np.float64))
    if groups is not None and 0 < hit.sum() < len(hit):
        variance = np.square(np.bincount(units, shares * (hit - rate))).sum()
        size = rate * (1 - rate) / max(variance, rate * (1 - rate) * np.square(shares).sum())
    return Counts(round(size * rate), round(size * (1 - rate)))


def fisher_less(group: Counts, other: Counts) -> float:
    """The p-value of Fisher's one-sided exact test that `group` has a lower hit rate than `other`.

    It is `P(X <= group.hits)` for a hypergeometric `X`, computed here because SciPy is too slow to load.

    >>> round(fisher_less(Counts(1, 3), Counts(3, 1)), 4)  # The lady tasting tea: 17/70.
    0.2429
    """
    rows, others, hits = sum(group), sum(other), group.hits + other.hits
    # Terms further than this from the mean are too small for a float, and millions of them would only take memory.
    mean, reach = rows * hits // max(rows + others, 1), 100 + 20 * math.isqrt(min(rows, hits))
    least, most = max(0, hits - others, mean - reach), min(rows, hits, mean + reach)
    # From the ratio of each hypergeometric term to the one before it.
    k = np.arange(least, most, dtype=np.float64)
    logs = np.concatenate(([0], np.cumsum(np.log((rows - k) * (hits - k) / ((k + 1) * (others - hits + k + 1))))))
    terms = np.exp(logs - logs.max())
    return float(terms[: max(group.hits - least + 1, 0)].sum() / terms.sum())


def standard_score(hits: float, trials: float, rate: float) -> float:
    """How far the hits are above (or below) a rate, in standard errors: the signed root of the G statistic.

    Unlike `(hits - mean) / deviation`, it stays close to normal where only a few hits are expected.

    >>> round(standard_score(60, 100, 0.5), 2), round(standard_score(0, 100, 0.02), 2)
    (2.01, -2.01)
    """
    rate = min(max(rate, 1e-15), 1 - 1e-15)
    cells = ((hits, trials * rate), (trials - hits, trials * (1 - rate)))
    statistic = 2 * sum(seen * math.log(seen / expected) for seen, expected in cells if seen > 0)
    return math.copysign(math.sqrt(max(statistic, 0)), hits - trials * rate)


def design_effect(hits: Floats, trials: Floats, size: float) -> float:
    """How many times more a rate varies between blocks of whole groups than it would for `size` independent rows.

    `hits` and `trials` are the blocks' sums. It is never under 1, since grouping adds no information.
    """
    rate = hits.sum() / trials.sum()
    variance = np.square(hits - rate * trials).sum() / trials.sum() ** 2
    return max(float(variance * size / (rate * (1 - rate))), 1.0) if 0 < rate < 1 else 1.0


def binomial_test(counts: Counts, rate: float) -> float:
    """The p-value of the two-sided exact binomial test, `2 * min(P(X <= hits), P(X >= hits))`, at most 1.

    >>> round(binomial_test(Counts(9, 1), 0.5), 4)  # 22/1024.
    0.0215
    """
    rate, k = min(max(rate, 1e-15), 1 - 1e-15), np.arange(sum(counts), dtype=np.float64)
    logs = np.concatenate(([0], np.cumsum(np.log((len(k) - k) * rate / ((k + 1) * (1 - rate))))))
    terms = np.exp(logs - logs.max())
    return min(float(2 * min(terms[: counts.hits + 1].sum(), terms[counts.hits :].sum()) / terms.sum()), 1.0)


def wilson_interval(share: float, size: float) -> list[float]:
    """Wilson's 95% interval, `(p + k/2 ± sqrt(k p (1 - p) + k^2/4)) / (1 + k)`, with `k = z^2 / size`.

    >>> [round(end, 4) for end in wilson_interval(81 / 263, 263)]  # Newcombe (1998), table II.
    [0.2553, 0.3662]
    """
    k = Z_95**2 / size
    margin = (k * share * (1 - share) + k**2 / 4) ** 0.5
    low, high = ((share + k / 2 + side * margin) / (1 + k) for side in (-1, 1))
    return [min(max(low, 0.0), share), max(min(high, 1.0), share)]
