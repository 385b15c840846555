"""A case counts once, and is never on both sides of a split."""

import json
import re

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.features.repeats import copies
from support import disguises
from support.disguises import COSTS, DISGUISES, claims_a_saving, noise, shuffled
from support.traffic import client_of

COPIES = "that are copies of another"


def train(frame, **options):
    return breakeven.train(frame, **{**COSTS, "model": "boosting", "folds": 2, "registry": None} | options)


def sides(model, column):
    return [set(column[scores.positions]) for scores in model.evidence]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("disguise", DISGUISES, ids=lambda disguise: disguise.__name__)
def test_random_labels_save_nothing_under_any_disguise(random, disguise):
    frame, options = disguise(random)
    model = train(frame, **options)
    assert not claims_a_saving(model)
    assert model.metrics()["auc_interval"][0] < 0.55


def test_copies_are_counted_and_the_model_is_that_of_the_table_without_them(random):
    frame = noise(random)
    model = train(pl.concat([frame, *[frame.filter(y=1)] * 4]))
    assert model.provenance.left_out == {COPIES: 4 * frame["y"].sum()}
    assert model.metrics() == train(frame).metrics()


def natural_tables(random):
    flags = random.random((3000, 3)) < [0.5, 0.3, 0.1]
    yield flags, 0.05 + 0.2 * flags.sum(axis=1)
    kind = random.integers(0, 4, 20_000)
    alike = random.random((20_000, 14)) < np.array([0.03, 0.1, 0.9, 0.97])[kind, None]
    yield alike, 0.02 + 0.03 * kind
    counts = random.poisson(3, (4000, 20)) * (random.random((4000, 20)) < random.choice([0.005, 0.6], (4000, 1)))
    yield counts, np.where(counts.any(axis=1), 0.3, 0)
    products = random.normal(size=(150, 4)).round(3)[random.integers(0, 150, 5000)]
    yield products, 0.1 + 0.2 * (products[:, 0] > 0)
    yield random.integers(300, 850, (900, 1)), 0.2


def test_rows_that_repeat_by_nature_are_all_kept(random):
    for values, risk in natural_tables(random):
        frame = pl.DataFrame(values.astype(float), orient="row")
        assert frame.is_duplicated().sum() > 300
        assert not copies(frame, (random.random(len(frame)) < risk).astype(np.int64)).any()


def test_three_yes_or_no_columns_train_to_their_true_rates(random):
    flags, risk = next(natural_tables(random))
    frame = pl.DataFrame(flags, ["a", "b", "c"], orient="row").with_columns(y=(random.random(3000) < risk).astype(int))
    model = train(frame)
    assert model.provenance.left_out == {}
    assert np.abs(model.score(frame)["probability"].to_numpy() - risk).mean() < 0.03


def test_a_few_copies_among_detailed_rows_are_found(random):
    frame = noise(random, 2000)
    assert train(pl.concat([frame, frame[:7]])).provenance.left_out == {COPIES: 7}


def test_of_rows_that_share_an_id_the_latest_is_the_case(random):
    frame = noise(random).with_columns(ref=np.arange(600) // 3, day=random.permutation(600))
    model = train(frame, id="ref", time="day")
    used = np.concatenate([scores.positions for scores in model.evidence])
    assert set(frame["day"][used]) <= set(frame.group_by("ref").agg(pl.col("day").max())["day"])
    assert (model.provenance.training_rows + model.provenance.test_rows, *model.provenance.left_out.values()) == (
        200,
        400,
    )


def test_a_test_files_training_rows_are_left_out_and_counted(random, tmp_path):
    frame, fresh = noise(random), noise(random, 200)
    shuffled(random, pl.concat([fresh, frame[:60]])).select("y", "c", "b", "a").write_csv(path := tmp_path / "test.csv")
    model = train(frame, test=path)
    assert (model.provenance.test_rows, *model.provenance.left_out.values()) == (200, 60)
    with pytest.raises(breakeven.InputError, match="300 of its 310 cases are copies"):
        train(frame, test=pl.concat([fresh[:10], frame[:300]]))
    assert "too good" in train(frame, test=frame, test_on_seen=True).provenance.remarks[0]


def test_a_test_files_ids_and_customers_from_training_are_left_out(random):
    frame = disguises.repeat_customers(random)[0].sort("customer_id").with_row_index("ref")
    model = train(frame[:502], test=frame[490:], id="ref")
    assert (model.provenance.test_rows, *model.provenance.left_out.values()) == (245, 12, 3)


@pytest.mark.parametrize(
    ("disguise", "name"), [(disguises.repeat_customers, "email"), (disguises.customers_in_digits, "x7")]
)
def test_a_customer_is_no_feature_stays_on_one_side_and_is_not_stored(random, tmp_path, disguise, name):
    frame = disguise(random)[0]
    model = train(frame, registry=tmp_path)
    assert model.schema.names == ("a", "b", "c", "amount")
    assert not set.intersection(*sides(model, frame[name]))
    stored = json.dumps(json.loads((tmp_path / "model/versions/1/manifest.json").read_text()))
    assert not any(f'"{value}"' in stored for value in frame[name])


@pytest.mark.parametrize("name", ["customer_id", "AccountNumber", "client"])
def test_a_customers_number_is_known_by_its_name_whatever_the_labels(random, name):
    frame = noise(random).with_columns(pl.Series(name, random.integers(0, 60, 600)))
    assert name not in train(frame).schema.names
    assert name in train(frame, keep=name).schema.names


def test_with_time_a_customer_may_come_back(random):
    frame = disguises.repeat_customers(random)[0].with_row_index("day")
    model = train(frame, time="day")
    assert "email" not in model.schema.names
    assert set.intersection(*sides(model, frame["email"]))


def test_honest_columns_with_many_values_stay_features_and_group_nothing(random):
    town, score = random.integers(0, 300, 3000), random.integers(300, 850, 3000)
    risk = 1 / (1 + np.exp((score - 520) / 40 + random.normal(size=300)[town]))
    columns = {
        "town": [f"town {n}" for n in town],
        "score": score,
        "region_id": town % 12,
        "salary": 1000 * (town + 100),
    }
    model = train(pl.DataFrame(columns | {"y": (random.random(3000) < risk).astype(int)}))
    assert (model.schema.names, model.evidence.test.groups) == (tuple(columns), None)


def two_versions(frame, registry, **options):
    return [train(frame, registry=registry, seed=seed, **options) for seed in (0, 1)]


def test_compare_leaves_out_what_either_version_learned_from_in_any_file(random, tmp_path):
    frame, fresh = (
        noise(random).with_columns(kind=pl.Series(random.choice(["x", "Y", None], 600).tolist())),
        noise(random, 50),
    )
    held_out = set.intersection(*(set(model.evidence.test.positions) for model in two_versions(frame, tmp_path / "r")))
    mixed = pl.concat([frame, fresh, fresh[:20]], how="diagonal").with_columns(
        pl.col("kind").str.to_uppercase(), note=1
    )
    shuffled(random, mixed.cast({"a": pl.Float32})).write_parquet(path := tmp_path / "mixed.parquet")
    result = breakeven.compare(path, registry=tmp_path / "r")
    assert result["rows"] == len(held_out) + 50
    assert [remark.split()[2] for remark in result["remarks"]] == ["20", str(600 - len(held_out))]


def test_compare_knows_a_case_by_its_id_though_its_fields_have_changed(random, tmp_path):
    models = two_versions(noise(random).with_row_index("ref"), tmp_path, id="ref")
    held_out = set.intersection(*(set(model.evidence.test.positions) for model in models))
    later = noise(random, 700).with_row_index("ref").cast({"ref": pl.String})
    assert breakeven.compare(later, registry=tmp_path)["rows"] == len(held_out) + 100


def test_where_rows_repeat_by_nature_compare_keeps_them_and_says_that_it_cannot_tell(random, tmp_path):
    frame, fresh = (noise(random).with_columns(pl.col("a", "b", "c") > 0) for _ in range(2))
    two_versions(frame, tmp_path)
    result = breakeven.compare(fresh, registry=tmp_path)
    assert result["rows"] == 600
    assert "450 of the rows that version 1 learned from cannot be recognised" in result["remarks"][0]


def test_no_route_lists_the_levels_of_a_category_that_has_hundreds(random, tmp_path):
    frame = noise(random, 2000).with_columns(town=pl.format("town {}", pl.int_range(2000) % 300), open=pl.col("a") > 0)
    train(frame, registry=tmp_path)
    client = client_of(tmp_path)
    assert [field.get("levels") for field in client.get("/models/model").json()["fields"]][-2:] == [
        None,
        ["false", "true"],
    ]
    for path in ("/models/model", "/openapi.json", "/v2/models/model"):
        assert len(set(re.findall(r"town \d+", client.get(path).text))) <= 1
