"""The AUC and its interval from a histogram of scores, for more rows than can be kept and sorted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats
from breakeven.stats.significance import wilson_interval

# So fine that different scores never share a bin. `RunningSums` merges neighbours only when there are many.
_BINS_PER_LOG_ODDS = 2.0**40


class Ranking(NamedTuple):
    """An AUC with its variance."""

    auc: float
    variance: float


def histogram_terms(probabilities: Floats, positive: Bools, weights: Floats) -> pl.DataFrame:
    """Return each row's `bin`, and the terms to sum over it."""
    clipped = probabilities.clip(1e-300, 1 - 1e-16)
    positives, negatives = weights * positive, weights * ~positive
    bins = np.floor((np.log(clipped) - np.log1p(-clipped)) * _BINS_PER_LOG_ODDS).astype(np.int64)
    squares = {"positives_squared": positives**2, "negatives_squared": negatives**2}
    return pl.DataFrame({"bin": bins, "positives": positives, "negatives": negatives, **squares})


def ranking_of(histogram: pl.DataFrame) -> Ranking | None:
    """Compute the AUC, with ties as halves, and DeLong's variance. Return None unless both classes are there.

    `histogram` has the sums of `histogram_terms`, with one row for each bin.
    """
    histogram = histogram.sort("bin")
    positives, negatives = (histogram[side].to_numpy() for side in ("positives", "negatives"))
    if not (positives.any() and negatives.any()):
        return None
    # A row's placement is the share of the other class that it is correctly ranked against.
    negatives_below, positives_below = ((side.cumsum() - side / 2) / side.sum() for side in (negatives, positives))
    auc, variance = float(positives @ negatives_below / positives.sum()), 0.0
    for side, placements in (("positives", negatives_below), ("negatives", 1 - positives_below)):
        total, squares = histogram[side].to_numpy().sum(), histogram[f"{side}_squared"].to_numpy()
        # Half a prior row ranked wrongly, and half a row rightly, keep a perfect AUC from seeming certain.
        typical = squares.sum() / total
        prior = typical**2 * (auc**2 + (1 - auc) ** 2) / 2
        variance += (squares @ (placements - auc) ** 2 + prior) / (total + typical) ** 2
    return Ranking(auc, float(variance))


def auc_with_interval(
    rankings: Sequence[Ranking | None], design_effect: float
) -> tuple[float | None, list[float] | None]:
    """Return the mean AUC of one or several classes, and its 95% interval.

    The interval is Wilson's for a share of the same variance. Several classes' errors are taken to move together.
    """
    if not (known := [ranking for ranking in rankings if ranking]):
        return None, None
    auc = float(np.mean([ranking.auc for ranking in known]))
    deviation = float(np.mean([ranking.variance**0.5 for ranking in known])) * design_effect**0.5
    # At an AUC of 0 or 1 a share has no variance, and one row in `1 / deviation` is what the prior allows for.
    return auc, wilson_interval(auc, max(auc * (1 - auc) / deviation**2, 1 / deviation))
