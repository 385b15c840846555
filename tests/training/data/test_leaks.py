"""What stops a run, what is only remarked on, and what is compared but not published."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.report.page import render
from support.disguises import COSTS, noise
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


def test_that_all_positives_are_of_one_kind_is_no_leak(frame):
    assert "online" in train(frame.with_columns(online=(pl.col("y") == 1) | (pl.col("a") > 0))).schema.names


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
