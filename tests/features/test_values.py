import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.features.values import UNSEEN, Codes, as_identifier, as_number
from support.processes import cli

AT_THE_LIMIT = "1." + "0" * 9_998


@pytest.mark.parametrize(
    ("read", "meaning"), [(as_number, 1), (Codes(["0", "1"]).code, 1), (as_identifier, AT_THE_LIMIT)], ids=range(3)
)
@pytest.mark.parametrize("kind", [str, np.str_])
def test_a_value_has_at_most_ten_thousand_characters(read, meaning, kind):
    assert read(kind(AT_THE_LIMIT)) == meaning
    with pytest.raises(ValueError, match=r"^must be at most 10,000 characters long$"):
        read(kind(AT_THE_LIMIT + "0"))


def test_the_limit_counts_characters_and_not_bytes():
    assert Codes(["a"])["漢" * 10_000] == UNSEEN


def test_half_a_surrogate_pair_is_no_category():
    with pytest.raises(ValueError, match="valid Unicode"):
        Codes(["a"])["é\ud800"]


@pytest.mark.parametrize(
    ("levels", "meanings"),
    [
        (["4.0", "4.1", "4.10", "4.20"], [(4, 0), ("4", 0), (" 4.1", 1), ("4.10 ", 2), (4.2, 3), ("4.2", UNSEEN)]),
        (["4.0", "4.10"], [(4, 0), ("4.00", 0), (4.1, 1), ("4.1", 1), ("4.100", 1)]),
    ],
)
def test_the_zeros_that_end_a_fraction_count_where_they_tell_levels_apart(levels, meanings):
    codes = Codes(levels)
    assert [(value, codes[value]) for value, _ in meanings] == meanings


def test_two_versions_of_an_app_are_two_levels(tmp_path):
    random = np.random.default_rng(0)
    versions = random.choice(["4.1", "4.10", "4.2"], 600)
    table = pl.DataFrame({"app": versions, "y": (random.random(600) < np.where(versions == "4.10", 0.7, 0.1)) * 1})
    table.write_csv(path := tmp_path / "apps.csv")
    options = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 1, "model": "logistic", "folds": 2}
    model = breakeven.train(path, **options, reading=breakeven.ReadOptions(categorical="app"), registry=tmp_path)
    assert model.schema.features[0].known_levels == ("4.1", "4.10", "4.2")
    cli("score", path, "--output", tmp_path / "out.parquet", "--registry", tmp_path)
    for scored in (model.score(table), pl.read_parquet(tmp_path / "out.parquet")):
        assert scored["label"].to_list() == list(versions == "4.10")
    with pytest.raises(breakeven.InputError, match="row 0, field app: must be sent as text"):
        model.predict({"app": 4.10})
