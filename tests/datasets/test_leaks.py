"""What stops a run, what is only remarked on, and what is compared but not published."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.report.page import render
from support.disguises import COSTS, claims_a_saving, noise
from support.processes import cli
from support.samples import LOANS, loans


def train(frame, **options):
    return breakeven.train(frame, **{**COSTS, "model": "logistic", "folds": 2, "registry": None} | options)


@pytest.fixture
def frame():
    return noise(np.random.default_rng(0), 800)


@pytest.mark.parametrize(
    ("value", "usual"), [(pl.col("a").abs() + 1, 0), (pl.col("a"), None), (pl.lit("agency"), "none")]
)
def test_a_column_that_is_set_only_for_some_positives_stops_the_run(frame, value, usual):
    leaky = frame.with_columns(
        recovered=pl.when(y=1).then(pl.when(pl.col("b") > 0).then(value)).fill_null(pl.lit(usual))
    )
    with pytest.raises(breakeven.InputError, match=r'column recovered gives the target away.*ignore="recovered"'):
        train(leaky)
    assert "recovered" in train(leaky, keep="recovered").schema.names


def test_too_few_rows_to_check_for_a_leak_claim_no_saving(frame):
    loans = frame[:28].with_columns(y=(pl.int_range(28) % 4 == 0).cast(int))
    model = train(loans.with_columns(recoveries=pl.col("y") * (pl.col("a").abs() + 5)), cost_fp=1, cost_fn=5)
    assert (model.metrics()["cost"]["savings"], claims_a_saving(model)) == (1, False)
    assert "too few to check columns for leaks" in model.provenance.remarks[-1]


def test_a_sampling_weight_is_offered_its_option(frame):
    sampled = frame.with_columns(factor=pl.when(y=1).then(1.0).otherwise(4.75))
    with pytest.raises(breakeven.InputError, match=r'If factor is a sampling weight, give weight="factor"'):
        train(sampled)
    assert not claims_a_saving(train(sampled, weight="factor"))


@pytest.mark.parametrize("family", ["logistic", "boosting", "scorecard"])
def test_repayments_beside_the_amount_lent_stop_the_run(frame, family):
    random = np.random.default_rng(1)
    amount = random.lognormal(8.5, 0.7, len(frame)).round(-2)
    paid = amount * np.where(frame["y"], random.uniform(0, 0.7, len(frame)), 1)
    leaky = frame.with_columns(amount=amount, paid=paid, payments=paid * random.uniform(1.1, 1.4, len(frame)))
    with pytest.raises(breakeven.InputError, match=r'give the target away.*ignore="paid" ignore="payments"'):
        train(leaky, model=family)
    assert "paid" in train(leaky, keep=["paid", "payments"]).schema.names


def test_an_honest_predictor_is_not_blamed_with_a_leak_and_keeping_it_lets_nothing_through(frame):
    random = np.random.default_rng(1)
    amount = random.lognormal(8.5, 0.7, len(frame)).round(-2)
    paid = amount * np.where(frame["y"], random.uniform(0, 0.7, len(frame)), 1)
    leaky = frame.with_columns(pl.col("a") + pl.col("y"), amount=amount, paid=paid)
    for kept in ([], ["a", "amount"]):
        with pytest.raises(breakeven.InputError, match="column paid gives the target away"):
            train(leaky, keep=kept)


def test_spending_that_only_approved_applicants_can_have_stops_the_run(frame):
    random = np.random.default_rng(1)
    spent = random.lognormal(5, 1, len(frame)) * (frame["y"].to_numpy() == 0) * (random.random(len(frame)) > 0.02)
    with pytest.raises(breakeven.InputError, match="column spent gives the target away"):
        train(frame.with_columns(spent=spent))


def test_a_table_that_is_easy_in_many_columns_trains(frame):
    signals = np.random.default_rng(1).normal(size=(8, len(frame))) + 2 * frame["y"].to_numpy()
    assert train(frame.hstack(pl.DataFrame(signals.T))).metrics()["auc"] > 0.999


def test_a_high_auc_on_rare_positives_is_no_leak():
    frame = noise(np.random.default_rng(0), 20_000, 0.005).with_columns(pl.col("a") + 3.3 * pl.col("y"))
    assert train(frame).metrics()["auc"] > 0.98


def test_a_constraint_that_the_data_contradicts_is_remarked_on(frame):
    frame = frame.with_columns(pl.col("a") + pl.col("y"))
    assert train(frame, model="boosting", increasing="a", decreasing="b").provenance.remarks == []
    (remark,) = train(frame, model="boosting", decreasing="a").provenance.remarks
    assert remark.startswith("the data contradicts --decreasing a: the share of 1 rises")


def test_that_all_positives_are_of_one_kind_is_no_leak(frame):
    assert "online" in train(frame.with_columns(online=(pl.col("y") == 1) | (pl.col("a") > 0))).schema.names


def test_one_blank_cell_hardly_moves_a_columns_strength(frame):
    frame = frame.with_columns(pl.col("a") + 0.3 * pl.col("y"))
    whole = train(frame)
    blank = frame.with_columns(frame["a"].clone().scatter(int(whole.evidence.out_of_fold.positions[0]), None))
    assert train(blank).provenance.column("a").auc == pytest.approx(whole.provenance.column("a").auc, abs=0.005)


def test_each_columns_strength_is_stored_and_shown_and_a_lone_strong_one_stands_out(frame, tmp_path):
    frame = frame.with_columns(calls=pl.col("a") + 2 * pl.col("y")).drop("a")
    model = train(frame, registry=tmp_path)
    learned = frame[model.evidence.out_of_fold.positions]
    found = {column.name: column.auc for column in model.provenance.columns}
    assert found["calls"] == pytest.approx(roc_auc_score(learned["y"], learned["calls"]))
    assert max(found["b"], found["c"]) < 0.6
    assert model.provenance.remarks[0].startswith("calls alone has an AUC of 0.9")
    for text in (cli("show", "--registry", tmp_path).out, render(model)):
        assert f"{found['calls']:.3f}" in text


def test_a_protected_attribute_and_a_cost_made_from_an_ignored_column_are_remarked_on(frame):
    more = {"Race": pl.col("a") > 0, "applicantSex": pl.col("b") > 0, "terrace": pl.col("c") > 0}
    frame = frame.with_columns(**more, line=pl.col("c").exp(), loss=0.75 * pl.col("c").exp())
    remarks = train(frame, cost_fn="loss", ignore="line").provenance.remarks
    assert [remark.split()[0] for remark in remarks] == ["the", "Race", "applicantSex"]
    assert "loss is a feature too, and follows line" in remarks[0]


def test_knn_is_published_only_when_it_is_named():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 400))
    frame = pl.DataFrame({"a": x, "b": y, "y": (np.sin(5 * (x + y)) * (x - y) > 0).astype(int)})
    default = train(frame, model=())
    assert min(default.provenance.candidates, key=lambda entry: entry["log_loss"])["name"] == "knn"
    assert default.provenance.chosen != "knn"
    assert "--model knn" in default.provenance.remarks[-1]
    assert train(frame, model=["boosting", "knn"]).provenance.chosen == "knn"


@pytest.mark.parametrize("terms", [{"max_flag_rate": 0.1}, {"threshold": 0.7}])
def test_candidates_are_costed_under_the_limits_and_the_threshold(terms):
    model = breakeven.train(
        loans(), **LOANS, **terms, model=["logistic", "boosting"], select="cost", folds=2, registry=None
    )
    least = min(entry["cost_per_row"] for entry in model.provenance.candidates)
    assert least == pytest.approx(model.threshold()["cost_per_row"])
