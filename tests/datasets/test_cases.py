"""A case counts once, and is never on both sides of a split."""

import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.features.repeats import duplicate_sets
from support import disguises
from support.disguises import COSTS, DISGUISES, claims_a_saving, noise, shuffled
from support.traffic import client_of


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


@pytest.mark.parametrize("options", [{}, {"id": "user_id"}])
def test_accounts_that_are_equal_but_for_their_id_all_count_and_stay_on_one_side(random, options):
    honest, bots = noise(random, 1000, 0.04), noise(random, 30, 1)
    frame = shuffled(random, pl.concat([honest, *[bots] * 6]))
    frame = frame.with_columns(user_id=random.choice(400_000, len(frame), replace=False))
    model = train(frame, **options)
    assert model.provenance.left_out == {}
    assert sum(scores.classes.sum() for scores in model.evidence) == frame["y"].sum()
    details = frame.select("a", "b", "c").hash_rows()
    assert not set.intersection(*sides(model, details))
    assert re.match(r"15\d row.* oversampling", model.provenance.remarks[0])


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
        assert not duplicate_sets(frame, (random.random(len(frame)) < risk).astype(np.int64)).any()


def test_three_yes_or_no_columns_train_to_their_true_rates(random):
    flags, risk = next(natural_tables(random))
    frame = pl.DataFrame(flags, ["a", "b", "c"], orient="row").with_columns(y=(random.random(3000) < risk).astype(int))
    model = train(frame)
    assert model.provenance.left_out == {}
    assert np.abs(model.score(frame)["probability"].to_numpy() - risk).mean() < 0.03


def test_a_few_copies_among_detailed_rows_are_found(random):
    frame = noise(random, 2000)
    sets = duplicate_sets(pl.concat([frame, frame[:7]]).drop("y"), np.append(frame["y"], frame["y"][:7]))
    assert sets[:7].all()
    assert (sets[:7] == sets[-7:]).all()
    assert np.count_nonzero(sets) == 14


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


def test_a_term_whose_odd_values_default_is_no_identifier(random):
    standard = random.random(2000) < 0.6
    term = np.where(standard, random.choice([60, 84, 120, 240, 300], 2000), random.integers(10, 180, 2000))
    risk = np.where(np.isin(term, [60, 84, 120, 240, 300]) | (term % 12 == 0), 0.03, np.where(term < 80, 0.9, 0.35))
    model = train(noise(random, 2000).with_columns(Term=term, y=(random.random(2000) < risk).astype(int)))
    assert model.evidence.test.groups is None
    assert model.metrics()["auc"] > 0.85


@pytest.mark.parametrize(("name", "values"), [("loannumber", 26), ("account_no", 26), ("loan_number", 300)])
def test_a_number_that_is_named_like_a_key_is_kept_if_new_values_would_predict(random, name, values):
    number = random.integers(0, values, 2000)
    frame = noise(random, 2000).with_columns(pl.Series(name, number))
    trending = frame.with_columns(y=(random.random(2000) < 0.45 - 0.4 * number / values).astype(int))
    assert name in train(trending, model="logistic").schema.names
    assert (name in train(frame, model="logistic").schema.names) == (name == "loannumber")


def test_a_rule_on_card_numbers_puts_no_customers_card_in_the_example(random):
    frame = noise(random).with_columns(card=4 * 10**15 + random.integers(10**14, size=60).repeat(10))
    model = train(frame, group="card", rules={"rules": {"stolen": {"when": "card in [4000000000000001]", "then": "1"}}})
    assert model.example()["card"] not in frame["card"].to_list()


def test_a_shop_with_a_strong_rate_is_a_feature_whatever_it_is_called(random):
    shop = random.integers(0, 150, 3000)
    risk = random.choice([0.03, 0.85], 150, p=[0.7, 0.3])[shop]
    frame = noise(random, 3000).with_columns(
        outlet=pl.Series([f"outlet {n}" for n in shop]), y=(random.random(3000) < risk).astype(int)
    )
    assert train(frame).metrics()["auc"] > 0.9


@pytest.mark.parametrize("options", [{}, {"time": "at"}])
def test_a_town_that_nearly_identifies_the_card_does_not_hide_the_real_signal(random, options):
    # Each card is used in one burst, and a stolen card's payments are large.
    card = np.repeat(np.arange(400), 6)
    stolen = (random.random(400) < 0.3)[card]
    frame = pl.DataFrame(
        {
            "cc_num": 4 * 10**15 + random.choice(10**12, 400)[card],
            "city": [f"town {n}" for n in card],
            "amount": random.lognormal(np.where(stolen, 5.5, 3.5), 0.8).round(2),
            "y": stolen.astype(int),
        }
    )
    frame = frame.with_row_index("at") if options else frame
    model = train(frame, keep="city", **options)
    tested = frame[model.evidence.test.positions]
    assert model.metrics()["auc"] > roc_auc_score(tested["y"], tested["amount"]) - 0.02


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
    assert result["rows"] == len(held_out) + 70
    assert [remark.split()[2] for remark in result["remarks"]] == [str(600 - len(held_out))]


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
