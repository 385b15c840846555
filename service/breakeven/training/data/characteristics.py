"""Each feature's information value, and how far it and the score moved between the training and the test rows."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from breakeven.compiled import Floats, Ints
from breakeven.decisions.scores import Scores
from breakeven.decisions.stability import differ, psi
from breakeven.features.schema import Feature
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import Divergence, Sample
from breakeven.training.data.dataset import Dataset
from breakeven.training.data.histograms import BINS
from breakeven.training.families.contract import Rows

# The chance that anything at all in a table is called real when nothing is.
LEVEL = 0.05
FEWEST_ON_A_SIDE = 30
RAREST_LEVEL = 0.01
MOST_SCORED = 50_000

# Some rows' bins, weights and groups.
Binned = tuple[Ints, Floats, Ints | None]


def sample_of(dataset: Dataset, rows: Rows, predictor: Predictor, test_matrix: Floats, test: Scores) -> Sample:
    weights = dataset.train.labelled.population_weights(dataset.train.rows, dataset.spec.prevalence)
    features, information, stability = rows.schema.features, {}, {}
    level = LEVEL / (len(features) + 1)
    sides = [np.flatnonzero(rows.classes == label) for label in (0, 1)] if rows.outputs == 1 else []
    for feature, before, after in zip(features, rows.matrix.T, test_matrix.T, strict=True):
        trained = _bins(feature, before), weights, rows.groups
        stability[feature.name] = _divergence(trained, (_bins(feature, after), test.weights, test.groups), level)
        if sides:
            information[feature.name] = _divergence(_take(trained, sides[0]), _take(trained, sides[1]), level)
    return Sample(
        classes=np.bincount(rows.classes, minlength=len(rows.labels)).tolist(),
        information=_known(information),
        stability=_known(stability),
        score_stability=_score_stability(predictor, rows, weights, test, level),
    )


def _bins(feature: Feature, values: Floats) -> Ints:
    """Missing is 0. Then come a number's deciles, or the rare levels together and each of the others."""
    missing = np.isnan(values)
    if feature.kind == "number":
        return np.where(missing, 0, np.searchsorted(feature.edges, values) + 1)
    common = np.array(feature.shares) >= RAREST_LEVEL
    # Unseen levels are rare ones too, and new rows always have more of them.
    common[-1] &= not feature.other
    places: Ints = np.append(0, 1 + common * common.cumsum())
    return places[np.where(missing, 0, values + 1).astype(np.int64)]


def _score_stability(
    predictor: Predictor, rows: Rows, weights: Floats, test: Scores, level: float
) -> Divergence | None:
    """In the training rows' deciles. Past two classes, of the highest probability."""
    some = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:MOST_SCORED]
    before, after = predictor.probabilities(rows.matrix[some]).max(axis=1), test.probabilities.max(axis=1)
    edges = np.unique(np.quantile(before, np.arange(1, BINS) / BINS, weights=weights[some], method="inverted_cdf"))
    trained = np.searchsorted(edges, before), weights[some], None if rows.groups is None else rows.groups[some]
    return _divergence(trained, (np.searchsorted(edges, after), test.weights, test.groups), level)


def _divergence(first: Binned, second: Binned, level: float) -> Divergence | None:
    """The information value is the stability index between the two classes, so this gives both."""
    if min(np.count_nonzero(first[1]), np.count_nonzero(second[1])) < FEWEST_ON_A_SIDE:
        return None
    size = int(max(first[0].max(), second[0].max())) + 1
    counts = _effective_counts(*first, size), _effective_counts(*second, size)
    return Divergence(psi(*counts), differ(*counts, level))


def _effective_counts(bins: Ints, weights: Floats, groups: Ints | None, size: int) -> Floats:
    """The bins' weighted shares, times the number of independent rows of equal weight that would fix them as well.

    That is Kish's size, or where rows are grouped and it is less, Rao and Scott's, with each group as one draw.

    >>> _effective_counts(np.array([0, 0, 1, 1]), np.ones(4), np.array([7, 7, 8, 8]), 2).tolist()
    [1.0, 1.0]
    """
    weights = weights / weights.sum()
    shares, rows = np.bincount(bins, weights, size), 1 / (weights @ weights)
    if groups is not None and (freedom := np.count_nonzero(shares) - 1):
        within = sparse.csr_array((weights, (groups, bins)), (groups.max() + 1, size)).power(2).sum(axis=0)
        spread = (within[shares > 0] / shares[shares > 0]).sum() - np.square(np.bincount(groups, weights)).sum()
        rows = freedom / max(spread, freedom / rows)
    counts: Floats = shares * rows
    return counts


def _take(binned: Binned, rows: Ints) -> Binned:
    bins, weights, groups = binned
    return bins[rows], weights[rows], None if groups is None else groups[rows]


def _known(found: Mapping[str, Divergence | None]) -> dict[str, Divergence]:
    """The largest first."""
    return dict(sorted(((name, own) for name, own in found.items() if own), key=lambda pair: -pair[1].index))
