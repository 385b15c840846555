import json
import shutil
from functools import partial

import polars as pl
import pytest

import breakeven
from breakeven import InputError
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Canary, read_release, write_release
from support.processes import cli
from support.samples import LOAN_OPTIONS, LOANS, REVIEW_COSTS, loans

CODES = {"reasons": {"A": {"text": "Too much", "features": ["amount"]}, "B": {"text": "Young", "features": ["age"]}}}
TABLE = loans(300).with_row_index("ref")
GUARDED = LOANS | {
    "name": "loans",
    "model": "boosting",
    "folds": 1,
    "id": "ref",
    "ignore": ["shop"],
    "audit": "owner",
    "reason_codes": CODES,
    "increasing": "amount",
    "max_flag_rate": 0.5,
}
ACTIONS = {"costs": REVIEW_COSTS, "cost_fp": None, "cost_fn": None, "max_flag_rate": None}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    breakeven.train(TABLE, **GUARDED, registry=(path := tmp_path_factory.mktemp("guarded")))
    return path


@pytest.fixture
def guarded(first, tmp_path):
    return shutil.copytree(first, tmp_path / "guarded")


@pytest.mark.parametrize(
    ("column", "options", "objection"),
    [
        (None, {"ignore": []}, "breaks callers: fields: requests must hold the new field shop"),
        (pl.format("a{}", pl.col("age") // 10).alias("age"), {}, "age is a category, where it was a number"),
        (pl.col("status").replace("good", "paid"), {}, "it answers paid, bad, in place of good, bad"),
        (None, {"positive": "good"}, "its probability is of good, and not of bad"),
        (None, ACTIONS, "predictions lose label"),
        (None, {"id": None, "ignore": ["shop", "ref"]}, "predictions lose id"),
        (None, {"audit": [], "ignore": ["shop", "owner"]}, "drops a control: audit: none for owner"),
        (None, {"reason_codes": None}, "reason codes: none for amount, age"),
        (None, {"reason_codes": {"reasons": {"A": CODES["reasons"]["A"]}}}, "reason codes: none for age"),
        (None, {"increasing": []}, "monotone: none for amount"),
        (None, {"increasing": [], "decreasing": "AMOUNT"}, "amount: increasing becomes decreasing"),
        (None, {"max_flag_rate": None}, "limits: none for max_flag_rate"),
    ],
)
def test_what_breaks_callers_or_drops_a_control_is_stored_but_needs_force(guarded, column, options, objection):
    table = TABLE if column is None else TABLE.with_columns(column)
    with pytest.raises(InputError, match=objection):
        breakeven.train(table, **GUARDED | options, registry=guarded, promote=True)
    for share in (1, 0.1):
        with pytest.raises(InputError, match=objection):
            breakeven.promote(version=2, share=share, registry=guarded)
    assert Registry(guarded).released("loans") == (1, None)

    assert breakeven.promote(version=2, force=True, reason="agreed", registry=guarded).version == 2
    entry = Registry(guarded).history("loans")[-1]
    assert entry.reason == "agreed"
    assert any(text in objection or objection in text for text in entry.forced)


def test_a_feature_that_goes_takes_its_code_and_constraint_along_and_a_rollback_is_never_refused(guarded):
    breakeven.train(
        TABLE.drop("amount"), **GUARDED | {"increasing": [], "reason_codes": without("A")}, registry=guarded
    )
    changes = breakeven.promote(version=2, registry=guarded).changes
    assert "fields: these are not read: amount" in map(str, changes)
    with pytest.raises(InputError, match="the new field amount"):
        breakeven.promote(version=1, registry=guarded)
    assert breakeven.rollback(registry=guarded).version == 1


def without(code):
    return {"reasons": {own: table for own, table in CODES["reasons"].items() if own != code}}


def test_a_command_that_asks_to_drop_a_control_drops_that_one_only(guarded):
    with pytest.raises(InputError, match="limits: none for max_flag_rate"):
        breakeven.policy(registry=guarded, threshold=0.3, promote=True)
    with pytest.raises(InputError, match="breaks callers"):
        breakeven.policy(registry=guarded, no_limits=True, costs=REVIEW_COSTS, promote=True)
    breakeven.policy(registry=guarded, no_limits=True, promote=True)
    breakeven.policy(registry=guarded, reason_codes={"reasons": {}}, promote=True)
    breakeven.policy(registry=guarded, costs=REVIEW_COSTS, promote=True, force=True)
    assert [release.version for release in Registry(guarded).history("loans")] == [1, 4, 5, 6]


def test_a_cost_on_a_feature_that_could_be_null_breaks_callers(registry):
    table = loans(300).with_columns(pl.col("income").fill_null(50))
    with pytest.raises(InputError, match="income sets the costs, so it may not be null"):
        breakeven.train(
            table, **LOANS | {"cost_fn": "income"}, name="loans", model="logistic", registry=registry, promote=True
        )


def test_a_release_that_comes_first_is_the_one_compared_with(registry):
    catalog, seen = Registry(registry), []
    for cost in (2, 3):
        breakeven.policy(registry=registry, cost_fn=cost)

    def guard(live):
        seen.append(live)
        catalog.promote("loans", 2)
        return []

    catalog.promote("loans", 3, guard=guard)
    assert (seen, catalog.live("loans")) == ([1, 2], 3)


def test_a_damaged_live_version_does_not_stand_in_the_way(registry):
    breakeven.policy(registry=registry, cost_fn=2)
    (registry / "loans/versions/1/scorer.npz").unlink()
    assert "scorer.npz is missing" in breakeven.promote(version=2, registry=registry).changes[0].text


@pytest.mark.parametrize("step", [breakeven.rollback, partial(breakeven.promote, version=1)])
def test_nor_does_one_whose_manifest_is_gone(registry, step):
    breakeven.policy(registry=registry, cost_fn=2, promote=True)
    (registry / "loans/versions/2/manifest.json").unlink()
    released = step(registry=registry)
    assert (released.version, released.changes[0].subject) == (1, "nothing was compared")


def test_promote_finishes_a_canary_and_rollback_ends_it(registry):
    for cost in (2, 3):
        breakeven.policy(registry=registry, cost_fn=cost)
    steps = [
        (breakeven.promote, {"version": 2, "share": 0.1}, 1, Canary(2, 0.1)),
        (breakeven.promote, {"share": 0.5}, 1, Canary(2, 0.5)),
        (breakeven.promote, {}, 2, None),
        (breakeven.promote, {"version": 3, "share": 0.1}, 2, Canary(3, 0.1)),
        (breakeven.rollback, {}, 2, None),
        (breakeven.promote, {"version": 3, "share": 0.1}, 2, Canary(3, 0.1)),
        (breakeven.promote, {"version": 2}, 2, None),
        (breakeven.rollback, {}, 1, None),
    ]
    for step, options, *expected in steps:
        released = step(registry=registry, **options)
        assert [released.version, released.canary] == expected
    for options in ({}, {"version": 1, "share": 0.1}, *({"version": 2, "share": s} for s in (0, 10, float("nan")))):
        with pytest.raises(InputError, match=r"canary|share"):
            breakeven.promote(registry=registry, **options)
    assert len(Registry(registry).history("loans")) == 1 + len(steps)


def test_a_canary_that_release_0_2_0_stored_inside_its_action_is_read():
    action = {"action": "canary", "canary": {"version": 2, "share": 0.1}, "forced": ["fields"]}
    stored = {"version": 1, "action": action, "at": "2026-12-01T09:00:00+00:00", "by": "ada", "reason": ""}
    release = read_release(json.dumps(stored).encode())
    assert (release.action, release.canary, release.forced) == ("canary", Canary(2, 0.1), ("fields",))
    assert read_release(write_release(release)) == release


def test_the_command_line_shows_the_changes_the_canary_and_who_released_it(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setenv("BREAKEVEN_REGISTRY", str(registry))
    loans(300).with_columns(extra=pl.col("age") % 7).write_csv(data := tmp_path / "loans.csv")
    train = ("train", data, *LOAN_OPTIONS, "--model", "logistic", "--folds", 2, "--promote")
    refused = cli(*train)
    assert refused.status == 2
    assert "breakeven promote --name loans --version 2 --force" in refused.err

    assert "new field extra" in cli("promote", "--version", 2, "--share", 0.25, "--force", "--reason", "a trial").out
    assert "2 (canary, 25" in cli("list").out
    assert json.loads(cli("list", "--json").out)["models"][0]["canary"] == {"version": 2, "share": 0.25}
    shown = json.loads(cli("show", "--version", 2, "--json").out)
    assert (shown["live"], shown["history"][-1]["by"], shown["history"][-1]["reason"]) == (True, "ada", "a trial")
    assert "despite fields" in cli("show").out
    rolled_back = cli("rollback", "--json").json()
    assert {"subject": "fields", "text": "these are not read: extra", "harm": None} in rolled_back.pop("changes")
    assert rolled_back == {"model": "loans", "version": 1, "canary": None}
    promoted = cli(*train, "--force").out
    assert "version 3 is live" in promoted
    assert "new field extra (breaks callers)" in promoted


def test_every_release_and_rollback_says_what_changes_and_when_it_ends_a_canary(registry, monkeypatch):
    monkeypatch.setenv("BREAKEVEN_REGISTRY", str(registry))
    ended = "canary: it ends, and version 2 loses its 10% of the requests"
    assert "What changes" not in cli("policy", "--cost-fn", 2).out
    for command, costs in [
        (("policy", "--cost-fn", 3, "--promote"), "fn 1 becomes fp 0.25, fn 3"),
        (("rollback",), "fn 2 becomes fp 0.25, fn 3"),
        (("promote", "--version", 1), "fn 3 becomes fp 0.25, fn 1"),
    ]:
        assert "it ends" not in cli("promote", "--version", 2, "--share", 0.1).out
        said = cli(*command).out.replace(".0", "")
        assert ended in said
        assert costs in said
    assert "fn 1 becomes fp 0.25, fn 3" in cli("rollback").out.replace(".0", "")
    cli("promote", "--version", 2, "--share", 0.1)
    assert "it ends" not in cli("promote").out
    changes = cli("policy", "--cost-fn", 4, "--promote", "--json").json()["changes"]
    assert [change["subject"] for change in changes] == ["costs", "threshold", "approval rate"]


def blocking(numbers, age=21):
    return {"blocked": {"when": f"amount in {list(numbers)} or age < {age}", "then": "bad"}}


YOUNG = {"young": {"when": "age < 19", "then": "good"}}
CARDS = range(4_000_001, 4_000_021)
BLOCKED = "bad when amount in [20 values] or age < 21"


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        (blocking(CARDS) | YOUNG, None),
        (blocking(CARDS, 25) | YOUNG, f"blocked: {BLOCKED} becomes bad when amount in [20 values] or age < 25"),
        (
            blocking([*CARDS[2:], 5_000_001, 5_000_002]) | YOUNG,
            f"blocked: {BLOCKED} (only hidden values change: 2 added and 2 removed)",
        ),
        (
            blocking([*CARDS, 5_000_001]) | YOUNG,
            f"blocked: {BLOCKED} becomes {BLOCKED.replace('20', '21')} (hidden values: 1 added and 0 removed)",
        ),
        (YOUNG | blocking(CARDS), "they are tried in the order young, blocked, in place of blocked, young"),
    ],
)
def test_a_change_of_rules_is_said_in_words_without_the_hidden_values(registry, rules, said):
    breakeven.policy(registry=registry, rules={"rules": blocking(CARDS) | YOUNG}, data=loans(), promote=True)
    breakeven.policy(registry=registry, rules={"rules": rules})
    changes = breakeven.promote(version=3, registry=registry).changes
    assert [change.text for change in changes if change.subject == "rules"] == ([said] if said else [])


def test_a_change_in_the_hidden_values_of_a_cost_is_said_too(registry):
    for numbers in (CARDS, [*CARDS[1:], 5_000_001]):
        breakeven.policy(
            registry=registry, cost_fn=f"9 if amount in {list(numbers)} else 1", data=loans(), promote=True
        )
    [change] = breakeven.rollback(registry=registry).changes
    assert change.text.endswith("9 if amount in [20 values] else 1 (only hidden values change: 1 added and 1 removed)")


def test_rules_caps_and_the_fields_that_come_with_them_go_only_when_asked(shared_registry, tmp_path):
    rules = {"rules": {"young": {"when": "age < 21", "then": "decline"}}}
    plain = {"target": "status", "positive": "bad", "costs": REVIEW_COSTS, "model": "logistic", "registry": tmp_path}
    breakeven.train(loans(300), **plain, rules=rules, max_rate="review=0.1")
    with pytest.raises(
        InputError, match=r"(?s)predictions lose rule\n.*none for max_rate review.*rules: none for young"
    ):
        breakeven.train(loans(300), **plain, promote=True)
    breakeven.policy(registry=tmp_path, rules={"rules": {}}, no_limits=True, promote=True)
    assert breakeven.load(registry=tmp_path).version == 3

    registry = shutil.copytree(shared_registry, tmp_path / "others")
    breakeven.policy("amounts", registry=registry, cost_fn=900, promote=True)
    assert breakeven.load("amounts", registry=registry).version == 2


@pytest.mark.parametrize(("control", "setting"), [("explore", 0.05), ("label_delay", "30d")])
def test_a_version_without_the_live_loops_options_needs_force(registry, control, setting):
    breakeven.policy(registry=registry, promote=True, **{control: setting})
    with pytest.raises(InputError, match=f"drops a control: feedback: none for {control}"):
        breakeven.promote(version=1, registry=registry)
