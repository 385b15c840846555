"""Rules on windows, lists and extra fields, with and without the training data."""

import shutil

import pytest

import breakeven
from breakeven.errors import InputError
from breakeven.report.page import render
from support.payments import DERIVE, QUICK, payments, table_by_hand
from support.processes import cli

COSTS = {
    "actions": {
        "approve": {"genuine": 0, "fraud": "amount"},
        "review": {"genuine": 1, "fraud": 2},
        "decline": {"genuine": 30, "fraud": 0},
    }
}
ACTIONS = QUICK | {"cost_fp": None, "cost_fn": None, "costs": COSTS, "max_rate": "review=0.05"}
ROW = {"amount": 3, "shop": 100, "country": "DE", "card": "card-1"}


def rule(when, then="decline"):
    return {"rules": {"attack": {"when": when, "then": then}}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    payments().write_parquet(folder / "cards.parquet")
    breakeven.train(folder / "cards.parquet", **ACTIONS, ignore="card", registry=folder / "models")
    return folder


@pytest.fixture
def registry(trained, tmp_path):
    return shutil.copytree(trained / "models", tmp_path / "models")


def rules_of(model, *rows):
    return [prediction["rule"] for prediction in model.predict([ROW | row for row in rows])["predictions"]]


def test_a_rule_on_a_new_window_goes_live_without_data_and_has_no_test_price(registry):
    before = breakeven.load(registry=registry)
    breakeven.policy(registry=registry, rules=rule("count(by=Card, over='1h') >= 2"), promote=True)
    model, frame = breakeven.load(registry=registry), payments()
    assert (model.version, model.request.kinds) == (2, before.request.kinds)
    assert (model.score(frame)["rule"] == "attack").fill_null(False).to_list() == [
        row["n"] >= 2 for row in table_by_hand(frame, ["n"])
    ]
    assert model.metrics()["rules"] == {}
    assert model.metrics()["cost"] == before.metrics()["cost"]
    assert "attack has no test price" in cli("show", "--registry", registry).out
    assert "Not tested" in render(model)


def test_the_data_gives_a_rule_on_a_window_its_price(trained, registry):
    model = breakeven.policy(registry=registry, rules=rule(f"{DERIVE['n']} >= 2"), data=trained / "cards.parquet")
    by_hand = table_by_hand(payments(), ["n"])
    expected = sum(by_hand[row]["n"] >= 2 for row in model.evidence.test.positions)
    assert model.metrics()["rules"]["attack"]["rows"] == expected > 0


def test_a_field_may_be_left_out_and_takes_its_kind_from_the_rules(registry):
    when = "risk > 0.9 or vpn and device == 'D1' or missing(device) and amount > 900"
    model = breakeven.policy(registry=registry, rules=rule(when), field=["risk", "vpn", "device"], promote=True)
    rows = {}, {"risk": 0.95}, {"risk": "0.50"}, {"vpn": True, "device": "d1"}, {"amount": 901}
    assert rules_of(model, *rows) == [None, "attack", None, "attack", "attack"]
    assert model.score(payments())["error"].count() == 0
    with pytest.raises(InputError, match="risk: must be a finite number"):
        rules_of(model, {"risk": "high"})
    with pytest.raises(InputError, match=r"uses ip, which is not a column.*--field"):
        breakeven.policy(registry=registry, rules=rule("ip == 'x'"))


def test_a_field_that_the_data_lacks_decides_no_test_row():
    model = breakeven.train(payments(), **ACTIONS, field="device", rules=rule("missing(device)"), registry=None)
    assert model.metrics()["confusion_matrix"]["counts"][0][0] > 0
    assert list(model.provenance.rule_notes) == ["attack"]
    assert rules_of(model, {}, {"device": "d"}) == ["attack", None]


def test_a_list_counts_as_empty_without_the_log():
    model = breakeven.train(
        payments(), **ACTIONS, rules=rule('Shop not in list("known")'), registry=None, optional="shop"
    )
    assert model.metrics()["rules"]["attack"]["rows"] == model.provenance.test_rows
    assert "a list counts as empty" in model.provenance.rule_notes["attack"]
    assert rules_of(model, {}, {"shop": None}, {'shop in list("known")': 1}) == ["attack", None, None]


def test_a_rule_that_overruns_a_cap_needs_force(registry):
    options = {"registry": registry, "rules": rule("amount > 40", "review"), "promote": True}
    with pytest.raises(InputError, match=r"(?s)overrun a cap.*review to a share of 0\.4.*--force"):
        breakeven.policy(**options)
    assert breakeven.load(registry=registry).version == 1
    model = breakeven.policy(**options, force=True)
    assert breakeven.load(registry=registry).version == model.version
    assert "The rules overrun a cap" in render(model)


def test_the_label_delay_of_features_windows_cannot_change(tmp_path):
    breakeven.train(payments(), **QUICK, derive={"bad": DERIVE["bad"]}, registry=tmp_path)
    with pytest.raises(InputError, match="train again"):
        breakeven.policy(registry=tmp_path, label_delay="3d")
