from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from breakeven.stats.delong import auc_difference
from breakeven.stats.scores import Scores


def two_scores(rows, seed, advantage=0.5):
    """Rounded, so that there are ties."""
    random = np.random.default_rng(seed)
    classes, shared = (random.random(rows) < 0.3).astype(np.int64), random.normal(size=rows)
    scores = [(strength * classes + shared + random.normal(size=rows)).round(1) for strength in (1, 1 + advantage)]
    return [Scores(score[:, None], classes, np.ones(rows)) for score in scores]


def test_it_is_delongs_test_worked_out_pair_by_pair():
    before, after = two_scores(300, 0)
    positive = before.classes == 1
    wins = [(np.sign(s.probabilities[positive] - s.probabilities[~positive].T) + 1) / 2 for s in (before, after)]
    covariance = sum(np.cov([w.mean(axis=axis) for w in wins]) / wins[0].shape[1 - axis] for axis in (0, 1))
    gap, error = wins[1].mean() - wins[0].mean(), np.sqrt([-1, 1] @ covariance @ [-1, 1])
    result = auc_difference(before, after)
    assert result["difference"] == pytest.approx(gap)
    assert result["p_value"] == pytest.approx(2 * norm.sf(abs(gap) / error))
    assert result["interval"] == pytest.approx(norm.interval(0.95, gap, error))


def test_copies_within_a_group_add_no_evidence():
    sides = two_scores(200, 1)
    copies = np.repeat(np.arange(200), 5)
    grouped = auc_difference(*(replace(side.take(copies), groups=copies) for side in sides))
    assert grouped["p_value"] == pytest.approx(auc_difference(*sides)["p_value"])


def test_with_weights_equal_scores_differ_about_once_in_twenty():
    results = []
    for seed in range(400):
        weights = np.random.default_rng(seed + 1000).choice([1.0, 5.0], 400)
        before, after = (replace(side, weights=weights) for side in two_scores(400, seed, advantage=0))
        results.append(auc_difference(before, after))
    aucs = [roc_auc_score(side.classes, side.probabilities[:, 0], sample_weight=weights) for side in (before, after)]
    assert results[-1]["difference"] == pytest.approx(aucs[1] - aucs[0])
    assert 0.02 < np.mean([result["p_value"] < 0.05 for result in results]) < 0.09


def test_the_same_ranking_and_too_few_rows_show_nothing():
    before, _ = two_scores(200, 2)
    assert auc_difference(before, replace(before, probabilities=before.probabilities * 2))["p_value"] == 1
    assert auc_difference(*two_scores(20, 3)) is None
