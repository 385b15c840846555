import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from breakeven.scoring.search import build_index


@pytest.mark.parametrize(("rows", "features", "k"), [(5, 1, 5), (700, 3, 1), (3000, 9, 15), (1000, 22, 200)])
def test_neighbours_are_scikit_learns(rows, features, k):
    random = np.random.default_rng(rows)
    points, queries = random.normal(size=(rows, features)), random.normal(size=(150, features))
    found = build_index(points, np.full(features, np.inf)).nearest(queries, k)
    np.testing.assert_array_equal(found, NearestNeighbors(n_neighbors=k).fit(points).kneighbors(queries)[1])


def test_rows_that_float32_cannot_tell_apart_are_still_put_in_order():
    random = np.random.default_rng(0)
    points, queries = (300 + random.normal(scale=1e-5, size=(rows, 6)) for rows in (1000, 50))
    expected = np.argsort(((points - queries[:, None]) ** 2).sum(axis=2), axis=1)[:, :7]
    np.testing.assert_array_equal(build_index(points, np.full(6, np.inf)).nearest(queries, 7), expected)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e90])
def test_ties_go_to_the_row_stored_first(scale):
    random = np.random.default_rng(0)
    points, queries = (random.integers(0, 3, (rows, 5)) * 0.1 for rows in (2000, 100))
    queries[::2] *= scale
    caps = np.array([np.inf, 0.005, np.inf, 0.002, np.inf])
    distances = sum(np.minimum((points[:, f] - queries[:, f, None]) ** 2, caps[f]) for f in range(5))
    expected = np.argsort(distances, axis=1, kind="stable")[:, :30]
    np.testing.assert_array_equal(build_index(points, caps).nearest(queries, 30), expected)
