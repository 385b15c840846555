import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency

import breakeven
from breakeven.log.storage import scans
from breakeven.monitoring.drift import ScoredBatch, measure_drift
from breakeven.stats.stability import distributions_differ
from support.samples import LOANS, grades, loans
from support.traffic import ROW, predictions


@pytest.fixture(scope="module")
def model(shared_registry):
    return breakeven.load("loans", registry=shared_registry)


def drift(model, frame):
    batch = model.encode(frame)
    return measure_drift(model, [ScoredBatch(batch, model.decide(batch).probabilities, np.zeros(len(batch), np.int64))])


@pytest.mark.parametrize("rows", [100, 300, 5000])
def test_fresh_rows_from_the_training_distribution_raise_no_alarm(model, rows):
    for seed in range(1, 41):
        figures = drift(model, loans(rows, seed))
        assert (figures["drifted"], figures["score"]["drifted"]) == ([], False)


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("amount", pl.col("amount") * 1.6),
        ("age", pl.col("age") + 12),
        ("income", pl.when(pl.int_range(pl.len()) % 3 > 0).then("income")),
        ("purpose", pl.col("purpose").replace("car", "travel")),
        ("shop", pl.when(pl.int_range(pl.len()) % 10 > 0).then("shop").otherwise(pl.lit("new"))),
    ],
)
def test_only_the_feature_that_moved_is_flagged(model, name, moved):
    assert drift(model, loans(1000, seed=1).with_columns(moved.alias(name)))["drifted"] == [name]


def test_psi_is_that_of_the_textbook(model):
    frame = loans(1000, seed=2).with_columns(owner=pl.int_range(pl.len()) < 800)
    trained = np.delete(loans()["owner"].to_numpy(), model.evidence.test.positions).mean()
    by_hand = (0.8 - trained) * np.log(0.8 / trained) + (0.2 - (1 - trained)) * np.log(0.2 / (1 - trained))
    assert drift(model, frame)["features"]["owner"]["psi"] == pytest.approx(by_hand)


def test_a_long_tail_of_new_levels_is_not_drift(tmp_path):
    def with_merchants(rows, seed):
        merchants = np.random.default_rng(seed).zipf(1.3, rows)
        return loans(rows, seed).with_columns(shop=pl.Series([f"m{code}" for code in merchants]))

    tailed = breakeven.train(with_merchants(1500, 0), **LOANS, model="logistic", folds=2, registry=tmp_path)
    figures = drift(tailed, with_merchants(5000, 1))
    assert figures["features"]["shop"]["unseen_rate"] > 0.1
    assert figures["drifted"] == []


def test_training_on_oversampled_positives_is_not_drift(tmp_path):
    def payments(rows, share, seed):
        random = np.random.default_rng(seed)
        fraud = random.random(rows) < share
        return pl.DataFrame({"x": random.normal(2.5 * fraud), "status": np.where(fraud, "bad", "good")})

    options = {"model": "logistic", "folds": 2, "prevalence": 0.002, "registry": tmp_path}
    sampled, fresh = breakeven.train(payments(3000, 0.2, 0), **LOANS, **options), payments(5000, 0.002, 1)
    figures = drift(sampled, fresh)
    assert figures["features"]["x"]["psi"] < 0.02
    assert (figures["drifted"], figures["score"]["drifted"]) == ([], False)
    assert drift(sampled, fresh.with_columns(pl.col("x") + 0.5))["drifted"] == ["x"]


def test_the_g_test_agrees_with_scipy():
    random = np.random.default_rng(0)
    for bins in (2, 5, 20):
        first, second = random.integers(20, 60, (2, bins))
        level = chi2_contingency([first, second], correction=False, lambda_="log-likelihood").pvalue
        assert distributions_differ(first, second, min(level * 4, 0.999))
        assert not distributions_differ(first, second, level / 4)


def test_the_route_waits_for_enough_rows_and_looks_at_the_latest(client):
    assert client.get("/drift").json()["score"] == {"psi": None, "drifted": False}
    shifted = loans(400, seed=4).with_columns(pl.col("amount") * 100, purpose=pl.lit("boat"))
    predictions(client, shifted[:20].to_dicts())
    few = client.get("/drift").json()
    assert (few["rows"], few["enough_rows"], few["drifted"]) == (20, False, [])
    predictions(client, shifted[20:].to_dicts())
    figures = client.get("/drift").json()
    assert (set(figures["drifted"]), figures["score"]["drifted"]) == ({"amount", "purpose"}, True)
    assert (figures["features"]["purpose"]["unseen_rate"], figures["features"]["purpose"]["missing_rate"]) == (1, 0)
    assert figures["features"]["income"]["missing_rate"] == shifted["income"].null_count() / 400
    predictions(client, loans(300, seed=5).to_dicts())
    assert client.get("/drift?rows=300").json()["drifted"] == []


def test_memory_does_not_grow_with_the_rows_looked_at(quick_client, monkeypatch):
    monkeypatch.setattr(scans, "PAGE_ROWS", 200)
    monkeypatch.setattr("breakeven.monitoring.drift.PAGE_ROWS", 200)
    predictions(quick_client, loans(6000, seed=1).to_dicts())

    def peak(rows):
        tracemalloc.start()
        try:
            assert quick_client.get(f"/drift?rows={rows}").json()["rows"] == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    quick_client.get("/drift?rows=1")
    # Each case leaves its bins behind, which take less than its inputs' text alone. The trace also counts what other
    # threads allocate meanwhile, so take the better of two tries.
    assert (min(peak(6000), peak(6000)) - peak(600)) / 5400 < len(json.dumps(ROW))


def test_several_classes(quick_client):
    predictions(quick_client, grades(seed=1).with_columns(pl.col("x") + 2).to_dicts(), "/models/grades/predict")
    figures = quick_client.get("/models/grades/drift").json()
    assert (figures["drifted"], figures["score"]["drifted"]) == (["x"], True)


def test_a_few_rates_sent_as_float32_are_not_drift(tmp_path):
    def priced(rows, seed):
        return loans(rows, seed).with_columns(rate=np.random.default_rng(seed).choice([7.3, 9.9, 12.1, 15.7], rows))

    model = breakeven.train(priced(600, 0), **LOANS, model="logistic", folds=2, registry=None)
    fresh = priced(2000, 1)
    figures = drift(model, fresh.with_columns(pl.col("rate").cast(pl.Float32)))
    assert figures["features"]["rate"] == drift(model, fresh)["features"]["rate"]
    assert figures["drifted"] == []


def test_a_few_customers_with_many_rows_each_are_not_drift(model):
    for seed in range(1, 21):
        purchases = loans(3000, seed + 100).select("purpose", "shop")
        figures = drift(model, loans(150, seed)[np.arange(3000) % 150].with_columns(purchases))
        assert (figures["drifted"], figures["score"]["drifted"]) == ([], False)


def test_rare_levels_are_expected_to_arrive_as_unseen():
    def shops(rows, seed):
        shop = (random := np.random.default_rng(seed)).integers(0, 1500, rows)
        bad = random.random(rows) < 0.1 + 0.6 * (shop % 2)
        return pl.DataFrame({"shop": [f"s{code}" for code in shop], "status": np.where(bad, "bad", "good")})

    model = breakeven.train(shops(8000, 0), **LOANS, model="logistic", folds=2, registry=None)
    batch = model.encode(shops(3000, 1))
    traffic = ScoredBatch(batch, model.decide(batch).probabilities, np.zeros(len(batch), np.int64))
    figures = measure_drift(model, [traffic])["features"]["shop"]
    assert figures["unseen_rate"] > 0.3
    assert not figures["drifted"]
    assert model.provenance.sample.stability["shop"].index < 0.1
