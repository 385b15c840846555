"""Find the latest concept drift. A model trained across such a change fits neither period."""

import numpy as np
from scipy.stats import chi2

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Feature, Schema

# A change point is sought between 100 equal blocks of cases, and must have at least a tenth of the cases after it.
BLOCKS, LEAST_SHARE = 100, 0.1
FEWEST_OF_A_CLASS = 50  # After the change point.
LEVELS = 5  # The commonest levels of a category that are tested.
FALSE_ALARMS = 0.01  # The significance level, over all the possible change points.


def latest_shift(schema: Schema, matrix: Floats, probabilities: Floats, classes: Ints, test_share: float) -> int:
    """Return the index of the first case after the latest concept drift, or 0 if none. Cases are in time order.

    Without drift, the live version's residuals times each feature have a constant mean. Each possible start is judged
    by Hotelling's test between the cases before it and the later ones that would be training rows, never test rows. The
    cases are not weighted, since whether they got an outcome depends only on their features.
    """
    happened = classes == (1 if probabilities.shape[1] == 1 else probabilities.argmax(axis=1))
    errors = happened - probabilities.max(axis=1)
    ends = np.linspace(0, len(classes), BLOCKS + 1).astype(np.int64)
    sums, squares = [], []
    for block in map(slice, ends[:-1], ends[1:]):
        terms = [np.ones(len(errors[block])), probabilities[block].max(axis=1)]
        for feature, values in zip(schema.features, matrix[block].T, strict=True):
            terms += _test_columns(feature, values)
        scores = np.array(terms) * errors[block]
        sums.append(scores.sum(axis=1))
        squares.append(scores @ scores.T)
    totals, products = (np.cumsum([np.zeros_like(blocks[0]), *blocks], axis=0) for blocks in (sums, squares))

    def drift_ratio(first: int, start: int) -> float:
        """Return Hotelling's statistic over its critical value, for a change at block `start`."""
        last = start + int((BLOCKS - start) * (1 - test_share))
        before, after = ends[start] - ends[first], ends[last] - ends[start]
        later = happened[ends[start] :]
        if min(before, after) < len(sums[0]) or min(later.sum(), (~later).sum()) < FEWEST_OF_A_CLASS:
            return 0.0
        gap = (totals[last] - totals[start]) / after - (totals[start] - totals[first]) / before
        spread = (products[last] - products[first]) / (before + after) * (1 / before + 1 / after)
        solution, _, freedom, _ = np.linalg.lstsq(spread, gap, rcond=1e-9)
        return float(gap @ solution / chi2.isf(FALSE_ALARMS / BLOCKS, max(freedom, 1)))

    first, last_start = 0, int(BLOCKS * (1 - LEAST_SHARE))
    while ratios := {start: drift_ratio(first, start) for start in range(first + 5, last_start + 1)}:
        if ratios[best := max(ratios, key=ratios.__getitem__)] < 1:
            break
        first = best
    return int(ends[first])


def _test_columns(feature: Feature, values: Floats) -> list[Floats]:
    """Encode a feature for the drift test: a number's decile, which resists outliers, or its commonest levels."""
    if feature.kind == "number":
        deciles = feature.bins(values) / max(len(feature.edges), 1) - 0.5
        return [np.where(np.isnan(values), 0, deciles)]
    return [(values == level).astype(np.float64) for level in np.argsort(feature.shares)[::-1][:LEVELS]]
