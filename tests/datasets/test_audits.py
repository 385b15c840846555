import numpy as np
import polars as pl
import pytest
from scipy.stats.contingency import association, crosstab

import breakeven
from breakeven import InputError
from breakeven.report.page import render
from support.processes import cli
from support.samples import LOANS, REVIEW_COSTS, loans

RANDOM = np.random.default_rng(1)
TABLE = loans(3000).with_columns(
    tenure=pl.when(pl.col("owner") ^ pl.Series(RANDOM.random(3000) < 0.1))
    .then(pl.lit("Own"))
    .otherwise(pl.lit("Rent")),
    lot=RANDOM.integers(0, 12, 3000),
    born=pl.when(pl.Series(RANDOM.random(3000) < 0.95)).then(2020 - pl.col("age")),
)
QUICK = {"model": "logistic", "folds": 2, "registry": None}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("audited")
    options = QUICK | {"registry": path, "audit": ["tenure", "LOT", "born"], "audit_reference": "Born=1950"}
    breakeven.train(TABLE, **LOANS, **options)
    return path


def by_group(model, column):
    return {group["group"]: group for group in model.metrics()["audit"][column]["groups"]}


def test_a_number_is_banded_by_its_training_rows_and_requests_fall_in_the_same_bands(stored):
    model = breakeven.load(registry=stored)
    audited, test = model.policy.audited("born"), model.evidence.test
    born = TABLE["born"].gather(test.positions)
    training = TABLE["born"].filter(~np.isin(np.arange(3000), test.positions))
    assert audited.edges == tuple(training.quantile(fifth / 5, "higher") for fifth in range(1, 5))
    counts = [*np.histogram(born.drop_nulls(), [0, *audited.edges, 3000])[0], born.null_count()]
    groups = by_group(model, "born")
    assert [(name, own["rows"]) for name, own in groups.items()] == [
        *zip([*audited.bands, "(missing)"], counts, strict=True)
    ]
    assert (audited.groups_of(born.cast(pl.String), groups) == test.audits["born"]).all()
    assert model.metrics()["audit"]["born"]["reference"] == f"under {audited.edges[0]:.0f}"
    assert set(by_group(model, "lot")) == set(map(str, range(12)))
    assert model.policy.audited("tenure").groups_of([" own", None, "Let"], ["Own"]).tolist() == [
        "Own",
        "(missing)",
        "Let",
    ]


def test_a_real_gap_and_the_feature_behind_it_are_named_everywhere(stored):
    model = breakeven.load(registry=stored)
    audits = model.metrics()["audit"]
    assert {name for name, group in by_group(model, "tenure").items() if group["adverse"]} == {"Rent"}
    assert not any(group["adverse"] for group in audits["lot"]["groups"])
    assert [[proxy["feature"] for proxy in own["proxies"]] for own in audits.values()] == [["owner"], [], ["age"]]
    training = TABLE.filter(~np.isin(np.arange(3000), model.evidence.test.positions))
    plain = association(crosstab(training["tenure"].to_list(), training["owner"].to_list()).count)
    assert audits["tenure"]["proxies"][0]["cramers_v"] == pytest.approx(plain, abs=0.001)
    for text in (cli("show", "--registry", stored).out, render(model)):
        assert "favourable choice is taken to be “good”" in text
        assert f"owner ({plain:.2f})" in text
    assert render(model).count(" adverse<small>") == sum(g["adverse"] for a in audits.values() for g in a["groups"])


def test_the_favourable_choice_and_the_reference_can_be_set_and_they_stay(tmp_path):
    good = LOANS | QUICK | {"positive": "good", "cost_fp": 1, "cost_fn": 0.25, "audit": "tenure", "registry": tmp_path}
    assert breakeven.train(TABLE, **good).metrics()["audit"]["tenure"]["favourable"] == "bad"
    breakeven.policy(registry=tmp_path, favourable="GOOD", promote=True, force=True)
    model = breakeven.policy(registry=tmp_path, cost_fn=0.3, no_limits=True, promote=True)
    rent, own = by_group(model, "tenure")["Rent"], by_group(model, "tenure")["Own"]
    assert rent["adverse"]
    assert rent["adverse_impact_ratio"] == pytest.approx(rent["flag_rate"] / own["flag_rate"])

    breakeven.policy(registry=tmp_path, audit_reference="tenure=rent", promote=True, force=True)
    audit = breakeven.load(registry=tmp_path).with_policy(costs=REVIEW_COSTS).metrics()["audit"]["tenure"]
    assert (audit["reference"], audit["favourable"]) == ("Rent", "approve")


@pytest.mark.parametrize(("given", "expected"), [(None, 1), ("review", 2)])
def test_the_favourable_action_costs_a_negative_least_unless_it_is_named(given, expected):
    actions = {"decline": {"good": 0, "bad": 0}, "approve": {"good": "5 - 0.1*amount", "bad": "amount"}}
    costs = {"actions": actions | {"review": {"good": 1, "bad": 3}}}
    model = breakeven.train(loans(), target="status", positive="bad", costs=costs, favourable=given, **QUICK)
    assert model.policy.favourable == expected


def test_given_bands_hold_for_a_test_file_with_few_values():
    test = loans(200, seed=3).with_columns(pl.col("age").clip(61, 63))
    model = breakeven.train(loans(), test=test, **LOANS, **QUICK, audit="age", audit_bands="age=25, 62")
    rows = {name: group["rows"] for name, group in by_group(model, "age").items()}
    assert rows == {"25 to under 62": (test["age"] < 62).sum(), "62 and over": (test["age"] >= 62).sum()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"audit_reference": "tenure=let"}, "which hold: Own, Rent"),
        ({"audit_reference": "born=old"}, "is no group"),
        ({"audit_reference": "Own"}, "must be COL=VALUE, where the audited columns are: tenure, born"),
        ({"audit_reference": ["tenure=Own", "tenure=Rent"]}, "given twice"),
        ({"audit_bands": "born=1990,1960"}, "rising numbers"),
        ({"audit_bands": "born="}, "rising numbers"),
        ({"audit_bands": "tenure=1"}, "need numbers"),
        ({"favourable": "fine"}, "which are: good, bad"),
    ],
)
def test_a_faulty_option_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        breakeven.train(TABLE, **LOANS, **QUICK, audit=["tenure", "born"], **options)
