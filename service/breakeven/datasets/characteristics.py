"""Each feature's information value, and how far it and the score moved between the training and the test rows."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from breakeven.compiled import Floats, Ints
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.rows import Rows
from breakeven.features.schema import Feature
from breakeven.model.model import Evidence
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import Divergence, Sample
from breakeven.stats.stability import distributions_differ, psi
from breakeven.stats.weights import DECILES, decile_edges, effective_size

# The significance level for a whole table, which is divided among its tests (Bonferroni).
SIGNIFICANCE = 0.05
FEWEST_ON_A_SIDE = 30
RAREST_LEVEL = 0.01
MOST_SCORED = 50_000

# Each row's bin, weight and group.
Binned = tuple[Ints, Floats, Ints | None]


def sample_of(dataset: Dataset, rows: Rows, predictor: Predictor, test_matrix: Floats, evidence: Evidence) -> Sample:
    """Compute the class counts, information values and stability indices that a version stores for its report."""
    test = evidence.test
    weights = dataset.train.labelled.population_weights(dataset.train.rows, dataset.spec.prevalence)
    features, information, stability = rows.schema.features, {}, {}
    alpha = SIGNIFICANCE / (len(features) + 1)
    sides = [np.flatnonzero(rows.classes == label) for label in (0, 1)] if rows.outputs == 1 else []
    for feature, before, after in zip(features, rows.matrix.T, test_matrix.T, strict=True):
        trained = _bins(feature, before), weights, rows.groups
        stability[feature.name] = _divergence(trained, (_bins(feature, after), test.weights, test.groups), alpha)
        if sides:
            information[feature.name] = _divergence(_take_rows(trained, sides[0]), _take_rows(trained, sides[1]), alpha)
    return Sample(
        classes=np.bincount(rows.classes, minlength=len(rows.labels)).tolist(),
        information=_largest_first(information),
        stability=_largest_first(stability),
        score_stability=_score_stability(predictor, rows, weights, evidence, alpha),
        out_of_fold_baseline=True,
    )


def _bins(feature: Feature, values: Floats) -> Ints:
    """Bin a feature: 0 for missing, then a number's deciles, or one bin for all rare levels and one per other level."""
    bins = feature.bins(values) + 1
    if feature.kind == "number":
        return bins
    common = np.array(feature.shares) >= RAREST_LEVEL
    # Unseen levels are rare ones too, and new rows always have more of them.
    common[-1] &= not feature.other
    merged: Ints = np.append(0, 1 + common * common.cumsum())
    return merged[bins]


def _score_stability(
    predictor: Predictor, rows: Rows, weights: Floats, evidence: Evidence, alpha: float
) -> Divergence | None:
    """Measure the PSI of the test scores against the out-of-fold ones, by decile, beyond what refitting explains.

    Out-of-fold scores are usually less extreme than test scores, since the fold models had fewer rows, and in-sample
    scores are more extreme. Neither gap is drift. So the baseline is whichever of three distributions is nearest to
    the test one: out of fold, in sample, or the test rows' cumulative shares clipped to lie between those two.
    With more than two classes, the score is the highest probability.
    """
    if min(np.count_nonzero(part.weights) for part in evidence) < FEWEST_ON_A_SIDE:
        return None
    held_out = evidence.out_of_fold
    edges = decile_edges(held_out.probabilities.max(axis=1), held_out.weights)

    def counts(probabilities: Floats, row_weights: Floats, groups: Ints | None) -> Floats:
        return _effective_counts(np.searchsorted(edges, probabilities.max(axis=1)), row_weights, groups, DECILES)

    out_of_fold, test = (counts(part.probabilities, part.weights, part.groups) for part in evidence)
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:MOST_SCORED]
    groups = None if rows.groups is None else rows.groups[drawn]
    fitted = counts(predictor.probabilities(rows.matrix[drawn]), weights[drawn], groups)
    cumulative = np.cumsum([out_of_fold, fitted, test], axis=1)
    between = np.diff(np.median(cumulative / cumulative[:, -1:], axis=0), prepend=0) * out_of_fold.sum()
    baseline = min((out_of_fold, between, fitted), key=lambda candidate: psi(candidate, test))
    return Divergence(psi(baseline, test), distributions_differ(baseline, test, alpha))


def _divergence(first: Binned, second: Binned, alpha: float) -> Divergence | None:
    """Compute the PSI between two binned samples, and its significance. Between classes it is the information value."""
    if min(np.count_nonzero(first[1]), np.count_nonzero(second[1])) < FEWEST_ON_A_SIDE:
        return None
    size = int(max(first[0].max(), second[0].max())) + 1
    counts = _effective_counts(*first, size), _effective_counts(*second, size)
    return Divergence(psi(*counts), distributions_differ(*counts, alpha))


def _effective_counts(bins: Ints, weights: Floats, groups: Ints | None, size: int) -> Floats:
    """Return each bin's weighted share times the effective sample size.

    The size is Kish's or, where rows are grouped and it is smaller, Rao and Scott's, with each group as one draw.

    >>> _effective_counts(np.array([0, 0, 1, 1]), np.ones(4), np.array([7, 7, 8, 8]), 2).tolist()
    [1.0, 1.0]
    """
    weights = weights / weights.sum()
    shares, rows = np.bincount(bins, weights, size), effective_size(weights)
    if groups is not None and (freedom := np.count_nonzero(shares) - 1):
        within = sparse.csr_array((weights, (groups, bins)), (groups.max() + 1, size)).power(2).sum(axis=0)
        spread = (within[shares > 0] / shares[shares > 0]).sum() - np.square(np.bincount(groups, weights)).sum()
        rows = freedom / max(spread, freedom / rows)
    counts: Floats = np.multiply(shares, rows, dtype=np.float64)
    return counts


def _take_rows(binned: Binned, rows: Ints) -> Binned:
    bins, weights, groups = binned
    return bins[rows], weights[rows], None if groups is None else groups[rows]


def _largest_first(divergences: Mapping[str, Divergence | None]) -> dict[str, Divergence]:
    return dict(sorted(((name, d) for name, d in divergences.items() if d), key=lambda pair: -pair[1].index))
