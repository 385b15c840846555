from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from breakeven.datasets.rows import Rows
from breakeven.features.schema import Feature, Schema
from breakeven.training.covers import with_weighted_covers
from breakeven.training.families.boosting import Boosting
from breakeven.training.sampling import draw_sample

ROWS, LEVELS = 20_000, 200


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    x, shop, kind = random.normal(size=ROWS), random.integers(0, LEVELS, ROWS), random.integers(0, 10, ROWS)
    classes = (random.random(ROWS) < expit(2 * x + kind % 2 - 6)).astype(int)
    x[::20] = np.nan
    shops, kinds = (tuple(map(str, range(count))) for count in (LEVELS, 10))
    features = Feature("x", "number"), Feature("shop", "category", shops), Feature("kind", "category", kinds)
    weights = random.integers(0, 3, ROWS).astype(float)
    return Rows(Schema(features, None), ("no", "yes"), np.column_stack((x, shop, kind)), classes, weights)


@pytest.fixture(scope="module")
def sample(rows):
    return draw_sample(rows, 3000, seed=0)


def test_every_rare_row_is_kept_and_the_rest_stand_for_their_class(rows, sample):
    common, x = rows.classes == 0, rows.matrix[:, 0]
    assert (sample.factors[~common] == 1).all()
    assert np.count_nonzero(sample.factors[common]) == pytest.approx(3000, rel=0.05)
    for part in (common & (x < 0), common & (x > 1.5)):
        assert sample.factors[part] @ rows.weights[part] == pytest.approx(rows.weights[part].sum(), rel=0.1)
    assert (sample.factors[common & (x > 1.5)] > 0).mean() > 3 * (sample.factors[common & (x < 0)] > 0).mean()


def test_a_level_s_rate_is_that_of_all_the_rows(rows, sample):
    shops, hits = rows.matrix[:, 1].astype(int), rows.weights * rows.classes
    prior = 20 * hits.sum() / rows.weights.sum()
    rates = (np.bincount(shops, hits) + prior) / (np.bincount(shops, rows.weights) + 20)
    fit = Boosting(rows, 0, {}, deep=False).fit(sample.of(rows), 0)
    np.testing.assert_allclose(fit.columns[1].numbers[:-1], rates, rtol=0.05)


def test_covers_are_the_weights_that_reach_each_leaf(rows, sample):
    trees = Boosting(rows, 0, {}, deep=True).fit(sample.of(rows), 0).export()
    covers = with_weighted_covers(trees, rows).weight
    # With any values in the leaves, the covers must give the weighted sum of the rows' margins.
    values = np.where(trees.feature < 0, np.random.default_rng(0).random(len(covers)), 0)
    margins = replace(trees, value=values, base=np.zeros(1)).margins(rows.matrix)
    assert covers @ values == pytest.approx(rows.weights @ margins[:, 0], rel=1e-6)
