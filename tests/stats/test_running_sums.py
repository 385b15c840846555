import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from breakeven.stats import running_sums
from breakeven.stats.binned_auc import auc_with_interval, histogram_terms, ranking_of
from breakeven.stats.running_sums import RunningSums


def scored(random, rows, shift=1.0):
    positive = random.random(rows) < 0.1
    return 1 / (1 + np.exp(3 - shift * positive - random.normal(size=rows))), positive, random.choice([1.0, 5.0], rows)


@pytest.mark.parametrize(("most_rows", "error"), [(40_000, 1e-12), (4096, 1e-5)])
def test_a_histogram_stays_small_and_gives_the_weighted_auc(monkeypatch, most_rows, error):
    monkeypatch.setattr(running_sums, "MOST_ROWS", most_rows)
    probabilities, positive, weights = scored(np.random.default_rng(0), 30_000)
    sums = RunningSums(detail="bin")
    for page in histogram_terms(probabilities, positive, weights).iter_slices(1000):
        sums.add(page)
    assert len(sums.table) <= most_rows
    assert sums.table.select(pl.sum("positives", "negatives")).row(0) == (
        weights[positive].sum(),
        weights[~positive].sum(),
    )
    assert ranking_of(sums.table).auc == pytest.approx(
        roc_auc_score(positive, probabilities, sample_weight=weights), abs=error
    )


@pytest.mark.parametrize(("shift", "truth"), [(1.0, 0.76025), (3.0, 0.98305)])
def test_the_interval_covers_the_true_auc(shift, truth):
    random = np.random.default_rng(1)
    intervals = [
        auc_with_interval([ranking_of(histogram_terms(*scored(random, 600, shift)))], 1)[1] for _ in range(300)
    ]
    assert np.mean([low <= truth <= high for low, high in intervals]) > 0.91


def test_a_perfect_auc_is_not_certain():
    histogram = histogram_terms(np.linspace(0.1, 0.9, 20), np.arange(20) >= 15, np.ones(20))
    auc, (low, high) = auc_with_interval([ranking_of(histogram)], 1)
    assert (auc, high, 0.5 < low < 0.9) == (1, 1, True)
