import numpy as np
import polars as pl
import pytest

import breakeven

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 400))
Y = (A + RANDOM.logistic(size=400) > 0).astype(int)
SOME_POSITIVES = (Y == 1) & (np.arange(400) < 30)
SHOP = RANDOM.choice(["m", "n"], 400)


def remarks(unpenalised=True, **columns):
    frame = pl.DataFrame({"a": A, "y": Y} | columns, nan_to_null=True)
    options = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 1, "model": "logistic", "folds": 2}
    return " ".join(breakeven.train(frame, **options, unpenalised=unpenalised, registry=None).provenance.remarks)


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ({"shop": np.where(SOME_POSITIVES, "z", SHOP)}, "no row where shop = z is of class 0"),
        ({"shop": np.where(SOME_POSITIVES, "first", SHOP)}, "no row where shop = first is of class 0"),
        ({"b": np.where(SOME_POSITIVES, np.nan, B)}, "no row where b is missing is of class 0"),
        ({"b": np.where(SOME_POSITIVES, -999, B)}, "no row where b = -999 is of class 0"),
        ({"flag": SOME_POSITIVES.astype(int)}, "a cut in flag separates class 1 from the rest"),
        ({"b": B, "y": (A > B).astype(int)}, "the features together"),
    ],
)
def test_what_separates_the_classes_is_named(columns, named):
    assert named in remarks(**columns)


def test_nothing_is_said_where_classes_overlap_or_there_is_a_penalty():
    assert "separated" not in remarks(shop=SHOP, b=np.where(B > 1, np.nan, B))
    assert "separated" not in remarks(unpenalised=False, shop=np.where(SOME_POSITIVES, "z", SHOP))
