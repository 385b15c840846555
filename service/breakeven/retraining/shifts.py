"""When the world last changed. A model that learns from both sides of that is right about neither."""

import numpy as np
from scipy.stats import chi2

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Feature, Schema

# A change is looked for between these blocks of cases, and must leave this share of all the cases after it.
BLOCKS, LEAST_SHARE = 100, 0.1
FEWEST_OF_A_CLASS, LEVELS = 50, 5
FALSE_ALARMS = 0.01


def latest_shift(schema: Schema, matrix: Floats, probabilities: Floats, classes: Ints, test_share: float) -> int:
    """The first of the cases, which are in order of time, since the outcome last changed its ties to the features.

    The live version's errors times each feature have one mean for as long as nothing changes. Each possible start is
    judged by Hotelling's test between the cases before it and those after it that would train, so never by its test
    rows. The cases are not weighted: which of them got an outcome depends on their features alone.
    """
    happened = classes == (1 if probabilities.shape[1] == 1 else probabilities.argmax(axis=1))
    errors = happened - probabilities.max(axis=1)
    ends = np.linspace(0, len(classes), BLOCKS + 1).astype(np.int64)
    sums, squares = [], []
    for block in map(slice, ends[:-1], ends[1:]):
        terms = [np.ones(len(errors[block])), probabilities[block].max(axis=1)]
        terms += [
            term
            for feature, values in zip(schema.features, matrix[block].T, strict=True)
            for term in _terms(feature, values)
        ]
        scores = np.array(terms) * errors[block]
        sums.append(scores.sum(axis=1))
        squares.append(scores @ scores.T)
    totals, products = (np.cumsum([np.zeros_like(each[0]), *each], axis=0) for each in (sums, squares))

    def surprise(first: int, start: int) -> float:
        last = start + int((BLOCKS - start) * (1 - test_share))
        before, after = ends[start] - ends[first], ends[last] - ends[start]
        if (
            min(before, after) < len(sums[0])
            or min(happened[ends[start] :].sum(), (~happened[ends[start] :]).sum()) < FEWEST_OF_A_CLASS
        ):
            return 0.0
        gap = (totals[last] - totals[start]) / after - (totals[start] - totals[first]) / before
        spread = (products[last] - products[first]) / (before + after) * (1 / before + 1 / after)
        solution, _, freedom, _ = np.linalg.lstsq(spread, gap, rcond=1e-9)
        return float(gap @ solution / chi2.isf(FALSE_ALARMS / BLOCKS, max(freedom, 1)))

    first = 0
    while starts := {start: surprise(first, start) for start in range(first + 5, int(BLOCKS * (1 - LEAST_SHARE)) + 1)}:
        if starts[best := max(starts, key=starts.__getitem__)] < 1:
            break
        first = best
    return int(ends[first])


def _terms(feature: Feature, values: Floats) -> list[Floats]:
    """A number's decile, which no outlier sways, or a category's commonest levels."""
    if feature.kind == "number":
        deciles = feature.bins(values) / max(len(feature.edges), 1) - 0.5
        return [np.where(np.isnan(values), 0, deciles)]
    return [(values == level).astype(np.float64) for level in np.argsort(feature.shares)[::-1][:LEVELS]]
