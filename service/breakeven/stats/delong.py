"""DeLong's paired test of whether two scores of the same rows differ in AUC."""

import math
from typing import TypedDict

import numpy as np

from breakeven.stats.scores import Scores
from breakeven.stats.sweep import Z_95
from breakeven.stats.weights import group_indices

# With fewer rows of a class, the normal approximation claims differences that are chance.
FEWEST_OF_A_CLASS = 10


class AucDifference(TypedDict):
    """The candidate's AUC less the baseline's, with its 95% interval and two-sided p-value by DeLong's test."""

    difference: float
    interval: list[float]
    p_value: float


def auc_difference(baseline: Scores, candidate: Scores) -> AucDifference | None:
    """Test the difference in AUC. None unless there are two classes, with enough rows of each.

    A row's placement is the share of the other class that it is ranked correctly against. The variance is
    `var(positives' gaps in placement) / positives + var(negatives' gaps) / negatives` (DeLong, 1988). Rows are
    weighted, and those of one group count as one draw (Obuchowski, 1997).
    """
    positive, weights = baseline.classes == 1, baseline.weights
    units = group_indices(baseline.groups, len(baseline))
    sides = [side & (weights > 0) for side in (positive, ~positive)]
    counts = [len(np.unique(units[side])) for side in sides]
    if baseline.probabilities.shape[1] > 1 or min(counts) < FEWEST_OF_A_CLASS:
        return None
    before, after = baseline.sweeps[0], candidate.sweeps[0]
    difference = after.auc - before.auc
    gaps = weights * (after.placements(positive) - before.placements(positive) - difference)
    scales = [side / weights[side].sum() * math.sqrt(n / (n - 1)) for side, n in zip(sides, counts, strict=True)]
    error = float(np.linalg.norm(np.bincount(units, gaps * sum(scales))))
    p_value = math.erfc(abs(difference) / error / math.sqrt(2)) if error > 1e-12 else float(abs(difference) < 1e-12)
    interval = [difference - Z_95 * error, difference + Z_95 * error]
    return {"difference": difference, "interval": interval, "p_value": p_value}
