from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.scoring.scorers import Blend
from support.processes import cli
from support.samples import LOANS, grades, loans

CODES = """
[reasons.01]
text = "Income too low for the amount"
features = ["Amount", "income"]

[reasons.02]
text = "Purpose of the loan"
features = ["purpose"]
"""


@pytest.fixture(scope="module")
def models(shared_registry):
    trees, spline = (breakeven.load(name, registry=shared_registry) for name in ("loans", "review"))
    return {
        "trees": trees,
        "spline": spline,
        "blend": replace(
            trees,
            predictor=replace(trees.predictor, scorer=Blend(spline.predictor.scorer, trees.predictor.scorer, 0.4, 0.6)),
        ),
        "knn": breakeven.train(loans(200), **LOANS, model="knn", folds=2, registry=None),
    }


@pytest.mark.parametrize("kind", ["trees", "spline", "blend", "knn"])
def test_all_reasons_add_up_to_the_log_odds_and_the_first_are_the_largest(models, kind):
    model, rows = models[kind], loans(40, seed=1).to_dicts()
    rows[0]["purpose"] = "a boat"
    for row, prediction in zip(rows, model.predict(rows, reasons=99)["predictions"], strict=True):
        reasons, p = prediction["reasons"], prediction["probability"]
        sizes = [reason["contribution"] for reason in reasons]
        assert prediction["base"] + sum(sizes) == pytest.approx(np.log(p / (1 - p)), abs=1e-9)
        assert sizes == sorted(sizes, reverse=True)
        assert {r["feature"]: r["value"] for r in reasons} == {name: row[name] for name in model.schema.names}
        assert model.predict(row, reasons=2)["predictions"][0]["reasons"] == reasons[:2]


def test_with_more_classes_the_reasons_are_for_the_most_probable(shared_registry):
    model = breakeven.load("grades", registry=shared_registry)
    predictions = model.predict(grades(30, seed=1), reasons=3)["predictions"]
    for prediction in predictions:
        logs = {label: np.log(p) for label, p in prediction["probabilities"].items()}
        assert prediction["reasons_for"] == max(logs, key=logs.get)
        odds = logs.pop(prediction["reasons_for"]) - np.mean(list(logs.values()))
        assert prediction["base"] + sum(r["contribution"] for r in prediction["reasons"]) == pytest.approx(odds)
    assert model.score(grades(30, seed=1), reasons=1)["reasons_for"].to_list() == [p["label"] for p in predictions]


@pytest.mark.parametrize("kind", ["trees", "spline"])
def test_adverse_only_leaves_out_the_reasons_of_those_let_through_and_nothing_else(models, kind):
    model, rows = models[kind], loans(60, seed=1)
    full, brief = (model.predict(rows, reasons=2, adverse_only=only)["predictions"] for only in (False, True))
    through = [prediction.get("label", prediction.get("action")) in ("good", "approve") for prediction in full]
    assert 0 < sum(through) < 60
    assert brief == [own | {"reasons": []} if passed else own for own, passed in zip(full, through, strict=True)]
    assert model.score(rows, reasons=2, adverse_only=True)["reason_1_contribution"].is_null().to_list() == through


def test_adverse_only_needs_reasons_and_two_classes(models, shared_registry):
    with pytest.raises(breakeven.InputError, match="ask for some with reasons"):
        models["trees"].predict(loans(1), adverse_only=True)
    with pytest.raises(breakeven.InputError, match="needs two classes"):
        breakeven.load("grades", registry=shared_registry).predict(grades(1), reasons=1, adverse_only=True)


def test_no_rows_and_a_negative_count(models):
    assert models["trees"].predict([], reasons=4)["predictions"] == []
    with pytest.raises(breakeven.InputError, match="whole number"):
        models["trees"].predict(loans(1), reasons=-1)


def test_codes_merge_features_and_word_only_what_counted_against(models, registry, tmp_path):
    (tmp_path / "codes.toml").write_text(CODES)
    cli("policy", "--registry", registry, "--reason-codes", tmp_path / "codes.toml", "--promote", "--json").json()
    coded, rows = breakeven.policy(registry=registry, cost_fn=2), loans(30, seed=1)
    plain, merged = (model.predict(rows, reasons=9)["predictions"] for model in (models["trees"], coded))
    for row, before, after in zip(rows.to_dicts(), plain, merged, strict=True):
        sizes = {reason["feature"]: reason["contribution"] for reason in before["reasons"]}
        [both] = [reason for reason in after["reasons"] if reason["feature"] in ("amount", "income")]
        assert both["feature"] == max(("amount", "income"), key=sizes.get)
        assert both["contribution"] == pytest.approx(sizes["amount"] + sizes["income"])
        is_true = both["contribution"] > 0 and (row["income"] is not None or sizes["income"] <= 0)
        wording = ("01", "Income too low for the amount") if is_true else (None, None)
        assert (both["code"], both["text"]) == wording
        assert len(after["reasons"]) == len(sizes) - 1

    rows.write_csv(tmp_path / "in.csv")
    output = tmp_path / "out.parquet"
    cli("score", tmp_path / "in.csv", "--registry", registry, "--output", output, "--reasons", 2, "--json").json()
    for field in ("feature", "contribution", "code", "text"):
        assert pl.read_parquet(output)[f"reason_2_{field}"].to_list() == [p["reasons"][1][field] for p in merged]


def reason_for(feature, prediction):
    return next((reason for reason in prediction["reasons"] if reason["feature"] == feature), None)


def test_a_missing_value_has_no_wording_though_an_unseen_one_does():
    codes = {"reasons": {name: {"text": f"Poor {name}", "features": [name]} for name in ("income", "purpose")}}

    def reasons(lacking, row):
        """The rows whose purpose is `lacking` have none in training."""
        table = loans(1500).with_columns(pl.when(pl.col("purpose") != lacking).then("purpose"))
        model = breakeven.train(table, **LOANS, reason_codes=codes, model="boosting", folds=1, registry=None)
        (prediction,) = model.predict(model.example() | row, reasons=9)["predictions"]
        return [reason_for(name, prediction) for name in codes["reasons"]]

    # An unseen purpose counts against a row only where the missing ones are safer than the known.
    found = [reasons("travel", {"income": None, "purpose": "n/a"}), reasons("car", {"income": 5, "purpose": "boat"})]
    assert all(reason["contribution"] > 0 for row in found for reason in row)
    assert [[reason["text"] for reason in row] for row in found] == [[None, None], ["Poor income", "Poor purpose"]]


def test_each_feature_takes_the_first_code_that_holds_and_those_that_share_it_merge(tmp_path):
    codes = {
        "LOW": (["income", "burden"], None, None),
        "NONE": (["income", "burden", "age"], "missing(Income)", lambda row: row["income"] is None),
        "TRIP": (["purpose"], 'purpose in ["TRAVEL", "boat"]', lambda row: row["purpose"] in ("travel", "boat")),
        "RENT": (["purpose", "owner"], "not owner and amount > 900", lambda r: not r["owner"] and r["amount"] > 900),
        "BIG": (["burden"], "burden > 30", lambda row: row["amount"] / (row["income"] or np.inf) > 30),
    }
    tables = {code: {"text": code, "features": own} | ({"when": w} if w else {}) for code, (own, w, _) in codes.items()}
    options = {"derive": "burden = amount / income", "ignore": "amount", "model": "spline", "registry": tmp_path}
    plain = breakeven.train(loans(), **LOANS, **options, folds=2)
    breakeven.policy(registry=tmp_path, reason_codes={"reasons": tables}, promote=True)
    coded, rows = breakeven.load(registry=tmp_path), loans(200, seed=1).to_dicts()
    rows[0]["purpose"] = "boat"
    before, after = (model.predict(rows, reasons=9)["predictions"] for model in (plain, coded))
    for row, unmerged, prediction in zip(rows, before, after, strict=True):
        holding = [code for code, (*_, holds) in codes.items() if holds and holds(row)]
        sums = {}
        for reason in unmerged["reasons"]:
            code = next((code for code in (*holding, "LOW") if reason["feature"] in codes[code][0]), None)
            sums.setdefault(code or reason["feature"], [reason["feature"], code, 0])[2] += reason["contribution"]
        ranked = sorted(sums.values(), key=lambda own: -own[2])
        expected = [(feature, code if size > 0 else None, pytest.approx(size)) for feature, code, size in ranked]
        assert [(r["feature"], r["code"], r["contribution"]) for r in prediction["reasons"]] == expected
        assert coded.predict(row, reasons=9)["predictions"] == [prediction]
    assert {reason["code"] for prediction in after for reason in prediction["reasons"]} == {None, *codes}
    with pytest.warns(breakeven.InputWarning):
        last = coded.score(pl.DataFrame(rows), reasons=9)["reason_6_contribution"]
    assert last.is_null().to_list() == [len(prediction["reasons"]) < 6 for prediction in after]


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_a_field_says_when_a_rows_own_costs_turned_it_away(positive):
    costs = dict(zip(("cost_fp", "cost_fn"), (200, "0.75*amount")[:: 1 if positive == "bad" else -1], strict=True))
    options = LOANS | costs | {"positive": positive, "favourable": "good", "ignore": "amount", "model": "logistic"}
    model = breakeven.train(loans(), **options, folds=2, registry=None)
    typical = 200 / (200 + 0.75 * np.median(model.evidence.out_of_fold.columns["amount"]))
    scored = model.score(loans(300, seed=1), reasons=1)
    risk = scored["probability"] if positive == "bad" else 1 - scored["probability"]
    assert (scored["costs_decided"] == ((scored["label"] == "bad") & (risk < typical))).all()
    assert 0 < scored["costs_decided"].sum() < (scored["label"] == "bad").sum()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"A": {}}, r"\[reasons.CODE\] tables"),
        ({"reasons": {"A": {"text": "x", "features": "age"}}}, "must hold text"),
        ({"reasons": {"A": {"text": "x", "features": ["agee"]}}}, "agee, but the features are: amount"),
        ({"reasons": {code: {"text": "x", "features": ["age"]} for code in "AB"}}, "a feature has one code"),
        ({"reasons": {"A": {"text": "x", "features": ["age"], "when": "age +"}}}, r"\[reasons.A\] when, at"),
        ({"reasons": {"A": {"text": "x", "features": ["age"], "when": "status == 1"}}}, "only the model's inputs"),
        ({"reasons": {"A": {"text": "x", "features": ["age"], "when": True}}}, "may hold when"),
        ("nowhere.toml", "cannot be read"),
    ],
)
def test_bad_codes_are_refused(document, message):
    with pytest.raises(breakeven.InputError, match=message):
        breakeven.train(loans(), **LOANS, reason_codes=document, registry=None)


def test_the_profile_holds_the_means_of_the_training_rows_reasons(models):
    model = models["trees"]
    rows = loans()[np.sort(model.evidence.out_of_fold.positions)]
    reasons = [p["reasons"] for p in model.predict(rows, reasons=9)["predictions"]]
    own = [reason for row in reasons for reason in row if reason["feature"] == "purpose"]
    [profiled] = [feature for feature in model.training["profile"]["features"] if feature["name"] == "purpose"]
    assert profiled["importance"] == pytest.approx(np.mean([abs(reason["contribution"]) for reason in own]))
    levels = dict(enumerate(model.schema.features[1].levels))
    assert len(profiled["shape"]) == 4
    for entry in profiled["shape"]:
        inside = [reason["contribution"] for reason in own if reason["value"] == levels.get(entry["bin"])]
        assert entry["contributions"] == pytest.approx([np.mean(inside)])
