import numpy as np
import pytest

from breakeven.stats.ordering import descending


@pytest.mark.parametrize("rows", [1, 2, 255, 256, 5000])
def test_the_order_is_that_of_a_stable_sort(rows):
    random = np.random.default_rng(rows)
    base = random.choice([0.0, -0.0, 0.2, -0.2, 1e300, -1e300, 5e-324, -5e-324, *random.normal(size=20)], rows)
    scores = np.where(random.random(rows) < 0.5, base, base * (1 + random.integers(4, size=rows) * 2.0**-52))
    np.testing.assert_array_equal(descending(scores), np.argsort(-scores, kind="stable"))
