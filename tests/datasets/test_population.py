from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import breakeven
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, predictions

QUICK = {"model": "logistic", "folds": 2}
CLASSES = {"positive": ["Charged Off", "default"], "negative": ["Paid", "Settled"]}


@pytest.fixture(scope="module")
def book():
    """`loans`, with two labels for each class, and then 50 loans that are still open and 10 with no status."""
    frame, turn = loans(), pl.int_range(pl.len()) % 2 == 0
    bad = pl.when(turn).then(pl.lit("Charged Off")).otherwise(pl.lit("Default"))
    good = pl.when(turn).then(pl.lit("Paid")).otherwise(pl.lit("Settled"))
    others = loans(60, seed=1).with_columns(status=pl.Series(["Current"] * 50 + [None] * 10))
    return pl.concat([frame.with_columns(status=pl.when(pl.col("status") == "bad").then(bad).otherwise(good)), others])


def test_several_labels_form_a_class_and_the_rest_are_left_out_and_counted(book):
    model, plain = (
        breakeven.train(t, **LOANS | QUICK | own, registry=None) for t, own in ((book, CLASSES), (loans(), {}))
    )
    assert model.classes == ("Paid", "Charged Off")
    assert model.provenance.left_out == {"with no label": 10, "labelled Current": 50}
    assert model.metrics()["cost"]["total"] == plain.metrics()["cost"]["total"]


def test_the_summary_counts_them(book, tmp_path):
    book.write_csv(path := tmp_path / "book.csv")
    labels = [part for role, own in CLASSES.items() for label in own for part in (f"--{role}", label)]
    costs = "--cost-fp", 1, "--cost-fn", 4, "--model", "logistic"
    out = cli("train", path, "--target", "status", *labels, *costs, "--registry", tmp_path / "models").out
    assert "10 row(s) with no label" in out
    assert "50 row(s) labelled Current" in out


def test_any_label_of_a_class_is_an_outcome_and_can_be_compared_on(book, tmp_path):
    for cost in (1, 2):
        breakeven.train(book[:400], **LOANS | QUICK | CLASSES | {"cost_fn": cost}, registry=tmp_path / "models")
    assert breakeven.compare(book[400:], registry=tmp_path / "models")["rows"] == 200
    with client_of(tmp_path / "models", log=str(tmp_path / "log.db")) as client:
        key = predictions(client, [ROW])[0]["decision_id"]
        client.post("/outcomes", json={"outcomes": [{"decision_id": key, "label": "Default"}]}).raise_for_status()
        assert client.get(f"/decisions/{key}").json()["outcome"]["label"] == "Charged Off"


def test_a_cost_on_a_new_column_comes_from_the_right_rows(book, tmp_path):
    book = book.reverse().with_columns(exposure=pl.when(pl.col("status") != "Current").then(pl.col("amount")))
    breakeven.train(book, **LOANS | QUICK | CLASSES, ignore="exposure", registry=tmp_path)
    test = breakeven.policy(registry=tmp_path, data=book, cost_fn="exposure").evidence.test
    assert test.columns["exposure"].tolist() == book["amount"][test.positions].to_list()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "Default", "negative": ()}, "the target status is missing in row 650"),
        ({"negative": ["Paid", "DEFAULT"]}, "Default is both"),
        ({"negative": "Repaid"}, 'negative "Repaid" is not in column status'),
        ({"positive": ()}, "give positive"),
        ({"feature": "status"}, r"cannot be one \(target\)"),
        ({"label_delay": "30d"}, "needs time"),
        ({"label_delay": "6m", "time": "age"}, "such as 90d"),
        ({"label_delay": "30d", "time": "age"}, "needs dates"),
    ],
)
def test_what_is_unclear_is_refused(book, options, message):
    with pytest.raises(breakeven.InputError, match=message):
        breakeven.train(book, **LOANS | QUICK | CLASSES | options, registry=None)


def test_only_the_named_features_are_used_and_no_other_column_can_stop_the_run():
    frame = loans().with_columns(weight=pl.format("{} kg", pl.col("amount")), leak=pl.col("status"))
    model = breakeven.train(frame, **LOANS | QUICK, feature=["AGE", "owner"], registry=None)
    assert model.schema.names == ("age", "owner")


def test_late_labels_are_pointed_out_and_a_delay_leaves_their_rows_out():
    random, day = np.random.default_rng(0), np.arange(8000) // 20
    columns = {"a": random.normal(size=8000), "on": [date(2024, 1, 1) + timedelta(int(n)) for n in day]}
    frame = pl.DataFrame(
        columns | {"status": np.where(random.random(8000) < np.where(day < 310, 0.04, 0.005), "bad", "good")}
    )
    [remark] = breakeven.train(frame, **LOANS | QUICK, time="on", registry=None).provenance.remarks
    assert "--label-delay" in remark
    assert f"against {(frame[:6000]['status'] == 'bad').mean():.1%} of the training rows" in remark
    waited = breakeven.train(frame, **LOANS | QUICK, time="on", label_delay="90d", registry=None).provenance
    ((reason, rows),) = waited.left_out.items()
    assert (reason.startswith("within 90d of the last row"), rows, waited.remarks) == (True, 1800, [])


@pytest.mark.parametrize(("start", "end", "part"), [(100, 299, "validation"), (300, 399, "test"), (0, 299, "training")])
def test_rows_of_no_weight_do_not_stand_in_for_a_class(start, end, part):
    row = pl.int_range(pl.len())
    table = loans(400).with_columns(day=row, weight=1 - ((pl.col("status") == "bad") & row.is_between(start, end)))
    with pytest.raises(breakeven.InputError, match=f"weight above 0, which leaves 0 for {part}"):
        breakeven.train(table, **LOANS, model="logistic", folds=2, time="day", weight="weight", registry=None)
