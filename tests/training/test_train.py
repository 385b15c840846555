from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven import BreakevenError, InputError
from breakeven.scoring.additive import Additive
from breakeven.training.calibrate import at_prevalence, fit_calibration
from support.samples import LOANS, grades, loans, loans_with_truth

NUMBER = pl.int_range(pl.len())


def train(frame=None, **options):
    defaults = LOANS | {"model": "logistic", "registry": None}
    return breakeven.train(loans() if frame is None else frame, **defaults | options)


def test_the_cost_comes_close_to_the_bayes_cost():
    model = train(loans(4000), model=["spline", "boosting"], folds=3)
    fresh, truth = loans_with_truth(50_000, seed=1)

    def cost(flagged):
        return np.where(flagged, 0.25 * (1 - truth), truth).mean()

    assert cost(model.score(fresh)["label"] == "bad") < 1.04 * cost(truth >= 0.2)


def test_the_test_rows_choose_nothing():
    frame, first = loans(), train(model=["logistic", "knn"], max_flag_rate=0.3)
    tested = NUMBER.is_in(first.evidence.test.positions.tolist())
    altered = frame.with_columns(
        amount=pl.when(tested).then(1e6).otherwise("amount"), shop=pl.when(tested).then(pl.lit("new")).otherwise("shop")
    )
    second = train(altered, model=["logistic", "knn"], max_flag_rate=0.3)
    assert (second.schema, second.predict(frame)) == (first.schema, first.predict(frame))
    assert second.metrics()["auc"] != first.metrics()["auc"]


def test_the_same_seed_gives_the_same_model():
    first, again, other = (train(model="boosting", folds=2, seed=seed).predict(loans(20)) for seed in (1, 1, 2))
    assert first == again != other


def test_random_labels_claim_no_saving():
    frame = loans(2000).with_columns(pl.col("status").shuffle(seed=0))
    metrics = train(frame, model=["logistic", "boosting", "knn"], folds=3).metrics()
    assert metrics["auc"] == pytest.approx(0.5, abs=0.08)
    assert metrics["cost"]["savings_interval"][0] <= 0


def test_rows_sorted_by_class_are_stratified():
    frame = loans().sort("status")
    model = train(frame)
    assert model.evidence.test.classes.mean() == pytest.approx((frame["status"] == "bad").mean(), abs=0.005)
    assert sorted([*model.evidence.test.positions, *model.evidence.out_of_fold.positions]) == list(range(len(frame)))


def test_the_positive_label_need_not_sort_last():
    bad, good = (train(positive=label).score(loans(50))["probability"] for label in ("bad", "GOOD"))
    assert (bad + good).to_numpy() == pytest.approx(1, abs=0.1)
    assert train().classes == ("good", "bad")


def test_time_orders_the_split_and_the_folds():
    days = np.random.default_rng(0).integers(0, 100, 600)
    model = train(loans().with_columns(day=pl.Series([date(2024, 1, 1) + timedelta(int(d)) for d in days])), time="day")
    scored, tested = days[model.evidence.out_of_fold.positions], days[model.evidence.test.positions]
    assert scored.max() < tested.min()
    assert scored.min() > 10, "the earliest block is only ever fitted on"
    assert model.evidence.out_of_fold.probabilities.mean() == pytest.approx(
        model.evidence.out_of_fold.classes.mean(), abs=0.01
    )
    assert "day" not in model.schema.names


def test_no_group_is_on_both_sides():
    frame = loans(800).with_columns(customer=NUMBER // 4)
    earlier, later = (set(frame["customer"][scores.positions]) for scores in train(frame, group="customer").evidence)
    assert not earlier & later
    assert len(later) > 40


def test_with_time_returning_customers_are_tested_and_intervals_resample_them():
    frame = loans(800).with_columns(card=NUMBER % 50, number=NUMBER)
    model = train(frame, group="card", time="number")
    tested = model.evidence.test
    assert (tested.positions.tolist(), model.provenance.left_out) == (list(range(600, 800)), {})
    assert len(set(zip(tested.groups, frame["card"][600:], strict=True))) == len(set(tested.groups)) == 50
    assert train(frame[:600], test=frame[600:], group="card", time="number").metrics() == model.metrics()


def test_weights_count_as_repeated_rows():
    frame = loans(1200).with_columns(w=NUMBER % 3)
    repeated = frame[np.repeat(np.arange(len(frame)), frame["w"])]
    weighted, plain = (
        train(frame, weight="w", test=frame, test_on_seen=True, unpenalised=True),
        train(repeated, ignore="w", test=repeated, test_on_seen=True, unpenalised=True),
    )
    assert weighted.training["fit"]["coefficients"] == pytest.approx(plain.training["fit"]["coefficients"], abs=1e-3)
    assert np.sum(weighted.metrics()["confusion_matrix"]["weighted_counts"]) == len(repeated)


def test_a_sampled_prevalence_is_corrected_once():
    metrics = train(loans(3000), prevalence=0.02).metrics()
    assert metrics["rates"]["prevalence"] == pytest.approx(0.02)
    assert metrics["mean_probability"] == pytest.approx(0.02, rel=0.15)
    assert np.sum(metrics["confusion_matrix"]["counts"]) == metrics["rows"]


def test_one_negative_in_ten_kept_turns_a_half_into_an_eleventh():
    classes, weights = np.array([0, 1] * 50), np.ones(100)
    calibration = at_prevalence(fit_calibration(np.zeros((100, 1)), classes, weights), classes, weights, 1 / 11)
    assert calibration.probabilities(np.zeros((1, 1))).item() == pytest.approx(1 / 11)


def test_calibration_leaves_calibrated_scores_alone_and_never_reverses_them():
    random = np.random.default_rng(0)
    margins = random.normal(-1, 2, (50_000, 1))
    classes = (random.random(50_000) < 1 / (1 + np.exp(-margins[:, 0]))).astype(int)
    calibration = fit_calibration(margins, classes, np.ones(50_000))
    assert (calibration.slope, *calibration.intercepts) == pytest.approx((1, 0), abs=0.03)
    assert fit_calibration(-margins, classes, np.ones(50_000)).slope == 0


@pytest.mark.parametrize(
    ("select", "column", "best"), [("error", "zero_one_loss", min), ("cost", "cost_per_row", min), ("auc", "auc", max)]
)
def test_other_criteria_on_one_validation_split(select, column, best):
    training = train(model=["logistic", "spline", "knn"], select=select, folds=1).training
    by_name = {entry["name"]: entry[column] for entry in training["candidates"]}
    assert (by_name[training["chosen"]], training["folds"]) == (best(by_name.values()), 1)


def test_identifiers_constants_and_dates_are_left_out_by_name():
    extras = {
        "row": NUMBER + 1,
        "customer_id": NUMBER * 7919 % 100_003,
        "email": pl.format("p{}@example.com", NUMBER),
        "country": pl.lit("DE"),
        "opened": pl.format("2024-03-{}", NUMBER % 18 + 10),
    }
    frame = loans().with_columns(**extras, balance=NUMBER * 7919 % 100_003)
    uses = {column["name"]: column["use"] for column in train(frame).training["columns"]}
    reasons = ["an identifier"] * 3 + ["constant", "a date"]
    assert [uses[name] for name in extras] == [f"left out: {reason}" for reason in reasons]
    assert uses["balance"] == "feature"
    assert "row" in train(frame, keep="row").schema.names


BAD = pl.col("status") == "bad"


@pytest.mark.parametrize(
    "leak",
    [
        BAD * 45 + NUMBER % 40,
        pl.when(BAD).then(pl.col("amount")),
        pl.when(BAD).then(pl.lit("written off")).otherwise(pl.format("open {}", NUMBER % 3)),
        pl.when(BAD).then(50 + NUMBER % 5).otherwise(NUMBER % 2 * 100),
    ],
)
def test_a_column_that_gives_the_target_away_stops_training(leak):
    frame = loans().with_columns(late=leak)
    with pytest.raises(InputError, match=r"column late gives the target away.*ignore=.late.*keep=.late"):
        train(frame)
    kept = train(frame, keep="late", model="spline").score(frame)["probability"]
    assert 0 < kept.min() < 0.1 < 0.9 < kept.max() < 1


def test_a_strong_honest_predictor_does_not():
    frame = loans(2000).with_columns(bureau=BAD * 2.9 + np.random.default_rng(99).normal(size=2000))
    assert train(frame).metrics()["auc"] > 0.97


def test_a_wrong_export_is_never_published(monkeypatch, tmp_path):
    right = Additive.margins
    monkeypatch.setattr(Additive, "margins", lambda self, matrix: right(self, matrix) + 1e-7)
    with pytest.raises(BreakevenError, match="nothing was published"):
        train(registry=tmp_path)
    assert not list(tmp_path.iterdir())


def with_cell(column, value, frame=None):
    frame = loans() if frame is None else frame
    return frame.with_columns(pl.when(NUMBER == 3).then(pl.lit(value)).otherwise(column).alias(column))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (None, {"positive": None}, r"give positive.*bad \(\d+\), good \(\d+\)"),
        (None, {"positive": "Bad loan"}, r'positive "Bad loan" is not in column status, which holds: bad'),
        (None, {"target": "nope"}, "^target"),
        (None, {"target": "amount"}, "different values"),
        (None, {"ignore": "nope"}, "^ignore"),
        (None, {"model": "forest"}, "model=.forest. is not a family"),
        (None, {"name": "../up"}, "^name ../up must"),
        (None, {"prevalence": 1.5}, "^prevalence"),
        (None, {"threshold": 1.5}, "^threshold"),
        (None, {"max_flag_rate": 5}, "max_flag_rate must be a share"),
        (None, {"cost_fn": "nope"}, "^cost_fn"),
        (None, {"cost_fn": "shop"}, "shop.*must be a number, but this is text"),
        (None, {"cost_fn": "income"}, "line 5: income is missing, but the costs depend on it"),
        (None, {"increasing": "age"}, "only scorecard and boosting"),
        (None, {"weight": "status"}, "is the target"),
        (None, {"test": loans(seed=1).drop("age")}, "age"),
        (None, {"test": loans(seed=1), "group": "shop"}, "test: 30 of its values of group=.shop"),
        (with_cell("status", None), {}, "the target status is missing in line 5"),
        (with_cell("status", "bda"), {}, r"holds 3: bad \(\d+\), bda \(1\)"),
        (with_cell("age", -1), {"weight": "age"}, "weight=.age. is negative in line 5"),
        (loans().filter(BAD), {}, "a single class"),
        (pl.concat([loans().filter(BAD).head(3), loans().filter(~BAD)]), {}, r"class bad has 3 row\(s\).*lower folds"),
        (loans().select("status", constant=1), {}, "no column is left"),
        (grades(), {"target": "grade", "positive": None}, "cost_fp is for two classes"),
    ],
)
def test_bad_input_is_named(frame, options, message, tmp_path):
    (loans() if frame is None else frame).write_csv(path := tmp_path / "loans.csv")
    with pytest.raises(InputError, match=message):
        train(path, **options)


def test_a_misspelt_keyword_is_not_swallowed():
    with pytest.raises(TypeError, match="max_flagrate"):
        train(max_flagrate=0.1)
