"""`label_delay`, `assume` and `explore` as options."""

from datetime import date, timedelta

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import breakeven
from breakeven.policies.feedback import Feedback
from support.processes import cli
from support.samples import LOANS, grades, loans
from support.traffic import client_of

QUICK = {"model": "logistic", "folds": 2}
BAD = pl.col("status") == "bad"
YOUNG = "within 30d of the last row (2025-10-27); --as-of says when the outcomes were read"


def dated():
    return loans().with_columns(on=pl.Series([date(2025, 1, 1) + timedelta(row // 2) for row in range(600)]))


def test_they_are_stored_shown_kept_by_later_policies_and_each_switched_off(tmp_path):
    dated().write_csv(data := tmp_path / "loans.csv")
    where = ("--registry", registry := tmp_path / "models")
    options = "--target status --positive bad --cost-fp 1 --cost-fn 4 --model logistic --folds 2 --time on"
    summary = cli(
        "train", data, *where, *options.split(), "--label-delay", "30d", "--assume", "GOOD", "--explore", 0.05
    )
    assert all(text in summary.out for text in ("take 30d", "counts as good", "declines: 5%"))
    shown = {"label_delay": "30d", "assume": "good", "explore": 0.05}
    steps = [
        (("--cost-fn", 5, "--max-flag-rate", 0.3), {}),
        (("--no-limits",), {}),
        (("--explore", "amount / 1e5", "--data", data), {"explore": "amount / 1e5"}),
        (("--label-delay", "45d"), {"label_delay": "45d"}),
        (("--no-explore",), {"explore": None}),
        (("--no-assume",), {"assume": None}),
        (("--no-label-delay",), {"label_delay": None}),
    ]
    for given, changed in steps:
        result = cli("policy", *where, *given, "--promote")
        assert result.status == 0, result.err
        assert client_of(registry).get("/models/loans").json()["feedback"] == (shown := shown | changed)


def test_they_change_no_decision_of_a_version_with_a_fixed_threshold(registry):
    breakeven.policy(registry=registry, threshold=0.4, promote=True)
    revised = breakeven.policy(registry=registry, label_delay="7d", assume="good", explore=0.1).policy
    assert (revised.cutoff, revised.feedback) == (0.4, Feedback("7d", 0, 0.1))


def test_an_import_takes_them(tmp_path):
    table = loans().select("amount", "age", "status")
    fitted = LogisticRegression().fit(table.drop("status").to_pandas(), table["status"].to_list())
    options = {"label_delay": "7d", "assume": "good", "explore": "0.1"}
    breakeven.import_model(fitted, held_out=table, **LOANS, **options, registry=tmp_path)
    assert breakeven.load(registry=tmp_path).policy.feedback == Feedback("7d", 0, 0.1)


@pytest.mark.parametrize(
    ("labels", "reported", "options"),
    [
        (pl.col("status"), BAD | (pl.col("age") < 30), {"positive": "bad", "assume": "good"}),
        (pl.col("status"), BAD, {"positive": "bad", "assume": "good"}),
        (BAD.cast(pl.Int64), BAD, {"positive": 1, "assume": "0"}),
        (BAD, BAD, {"positive": True, "assume": False}),
    ],
)
def test_an_old_row_with_no_label_is_the_assumed_one_and_a_young_one_is_left_out(labels, reported, options):
    given = LOANS | QUICK | {"time": "on", "label_delay": "30d", "registry": None} | options
    whole = breakeven.train(dated().with_columns(status=labels), **given | {"assume": None})
    partial = dated().with_columns(status=pl.when(reported).then(labels))
    assumed = breakeven.train(partial, **given)
    assert list(map(repr, assumed.classes)) == list(map(repr, whole.classes))
    assert assumed.metrics() == whole.metrics()
    assert assumed.provenance.left_out == {YOUNG: 60}
    assert any(
        f"{partial[:540]['status'].null_count()} rows with no label" in own for own in assumed.provenance.remarks
    )


def test_a_young_row_needs_no_label_but_an_old_one_does():
    given = LOANS | QUICK | {"time": "on", "label_delay": "30d", "registry": None}
    blank_from = {
        row: dated().with_columns(status=pl.when(pl.int_range(600) < row).then("status")) for row in (539, 540)
    }
    assert breakeven.train(blank_from[540], **given).provenance.left_out == {YOUNG: 60}
    with pytest.raises(breakeven.InputError, match=r"missing in row 539; .* assume"):
        breakeven.train(blank_from[539], **given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assume": "god"}, 'assume="god" is not a class; give one of: good, bad'),
        ({"explore": 5}, "a share from 0 to 1"),
        ({"explore": "-0.1"}, "a share from 0 to 1"),
        ({"explore": "5%"}, "explore"),
        ({"explore": "purpose"}, "must be a number"),
        ({"explore": "0.1 if status == 'bad' else 0"}, "uses the target"),
    ],
)
def test_what_is_unclear_is_refused(options, message):
    with pytest.raises(breakeven.InputError, match=message):
        breakeven.train(loans(), **LOANS, **QUICK, **options, registry=None)


def test_letting_through_needs_two_classes_and_an_option_cannot_be_both_on_and_off(registry):
    with pytest.raises(breakeven.InputError, match="explore needs two classes"):
        breakeven.train(grades(), target="grade", explore=0.1, registry=None)
    with pytest.raises(breakeven.InputError, match="explore or no_explore"):
        breakeven.policy(registry=registry, explore=0.1, no_explore=True)
