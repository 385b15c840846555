"""Retraining where declined cases never get an outcome."""

import json
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import breakeven
from breakeven.errors import InputError
from breakeven.report.page import render
from support.cards import lines_of
from support.lender import play
from support.processes import cli
from support.samples import LOANS, REVIEW_COSTS
from support.traffic import client_of


def applicants(rows, seed, shift=0.0):
    """Those in arrears are so risky that none is booked."""
    random = np.random.default_rng(seed)
    (bureau, debt), arrears = random.normal(size=(2, rows)).round(3), random.random(rows) < 0.06
    bad = random.random(rows) < expit(-2.4 - 0.9 * bureau + 0.6 * debt + 6 * arrears + shift)
    columns = {"bureau": bureau, "debt": debt, "history": np.where(arrears, "arrears", "clean")}
    return pl.DataFrame(columns | {"status": np.where(bad, "bad", "good")})


def lender(folder, shift=0.0, heard=lambda choice, outcome: choice == "good", **options):
    """The live model, its logged applicants with its choices, and the keywords that name the registry and the log."""
    stores = {"registry": folder / "models", "log": str(folder / "log.db")}
    options = LOANS | {"model": "logistic", "folds": 2, "name": "loans"} | options
    live, frame = (
        breakeven.train(applicants(2000, 0), **options, registry=stores["registry"]),
        applicants(4000, 1, shift),
    )
    return live, frame, play(live, frame, stores["log"], heard), stores


def test_the_refit_is_that_of_recalibrated_soft_labels(tmp_path):
    live, frame, choices, stores = lender(tmp_path, 0.8, unpenalised=True)
    model = breakeven.retrain(**stores, since="1d").model
    training, booked, bad = frame.head(3000), choices[:3000] == "good", (frame["status"] == "bad").to_numpy()[:3000]
    margins = live.predictor.margins(live.encode(training).matrix)
    recalibrated = LogisticRegression(C=1e9).fit(margins[booked], bad[booked]).predict_proba(margins)[:, 1]
    labels, design = (
        np.where(booked, bad, recalibrated),
        training.select("bureau", "debt", pl.col("history") == "arrears"),
    )
    reference = LogisticRegression(C=1e9, tol=1e-8).fit(
        np.tile(design.to_numpy(), (2, 1)), np.repeat([1, 0], 3000), np.concatenate((labels, 1 - labels))
    )
    served = model.predictor.margins(model.encode(training).matrix)[:, 0]
    assert served == pytest.approx(reference.decision_function(design.to_numpy()), rel=0.03, abs=0.03)
    assert (model.provenance.training_rows, model.provenance.imputed_rows) == (booked.sum(), (~booked).sum())


@pytest.mark.parametrize("family", ["logistic", "scorecard", "boosting"])
def test_after_a_recession_real_outcomes_release_a_model_that_still_knows_the_sharp_risk(family, tmp_path):
    live, frame, choices, stores = lender(tmp_path, 1.3, model=family)
    result = breakeven.retrain(**stores, promote=True)
    model, tested = breakeven.load(registry=stores["registry"]), frame[3000:].filter(choices[3000:] == "good")
    bad, declined = (tested["status"] == "bad").to_numpy(), (model.score(tested)["label"] == "bad").to_numpy()
    assert (result.promoted, model.version) == (True, 2)
    assert model.evidence.test.classes.tolist() == bad.tolist()
    assert model.metrics()["cost"]["total"] == pytest.approx(np.where(declined, 0.25 * ~bad, bad).sum())
    assert result.comparison["difference"]["total"] == pytest.approx((declined * np.where(bad, -1, 0.25)).sum())
    assert (choices[model.evidence.out_of_fold.positions] == "good").all()
    assert model.score(frame.filter(history="arrears"))["probability"].mean() > 0.8
    assert model.provenance.spec == live.provenance.spec
    assert "inferred" in render(model)


@pytest.mark.parametrize("calibration_only", [False, True])
def test_a_laxer_model_is_left_to_be_promoted_by_hand(calibration_only, tmp_path):
    # Underwriters override a few declines, and pick only good ones.
    random = np.random.default_rng(0)
    live, _, _, stores = lender(
        tmp_path, -1, lambda choice, outcome: "good" in (choice, random.random() < 0.5 and outcome)
    )
    flags = ["--log", stores["log"], "--registry", stores["registry"], *["--calibration-only"] * calibration_only]
    shown = " ".join(cli("retrain", *flags, "--promote").out.split())
    assert "version 1 stays live" in shown
    assert "breakeven promote --name loans --version 2" in shown
    # Taken as evidence, the overrides would make the declined cases look far safer than they are.
    declined = (fresh := applicants(5000, 2, -1)).filter(live.score(fresh)["label"] == "bad")
    served = breakeven.load(registry=stores["registry"], version=2).score(declined)["probability"]
    assert (declined["status"] == "bad").mean() - 0.05 < served.mean() < live.score(declined)["probability"].mean()


def test_limits_and_drift_are_judged_on_all_the_applicants(tmp_path):
    rules = {"rules": {"debt": {"when": "debt > 2", "then": "bad"}}}
    _, frame, _, stores = lender(tmp_path, 0.8, max_flag_rate=0.3, rules=rules)
    retrained = breakeven.retrain(**stores).model
    revised = breakeven.policy(registry=stores["registry"], version=2, max_flag_rate=0.35, promote=True, force=True)
    for model, limit in ((retrained, 0.3), (revised, 0.35)):
        assert (model.score(frame)["label"] == "bad").mean() == pytest.approx(limit, abs=0.035)
        assert model.threshold()["flag_rate"] == pytest.approx(limit, abs=0.002)
        assert model.curve()["inferred_rows"] == model.threshold()["inferred_rows"] > 0
    play(revised, applicants(2000, 3), stores["log"], lambda *_: False)
    with client_of(stores["registry"], log=stores["log"]) as client:
        drift = client.get("/drift").json()
    assert (drift["rows"], drift["score"]["drifted"]) == (2000, False)


def test_reviewed_cases_count_with_the_outcomes_that_they_get(tmp_path):
    random, terms = np.random.default_rng(0), {"cost_fp": None, "cost_fn": None, "costs": REVIEW_COSTS}
    heard = []

    def hears(choice, outcome):
        heard.append(choice == "approve" or (choice == "review" and random.random() < 0.5))
        return heard[-1]

    _, _, _, stores = lender(tmp_path, 0.8, hears, **terms)
    record = breakeven.retrain(**stores).model.provenance
    assert (record.training_rows, record.test_rows) == (sum(heard[:3000]), sum(heard[3000:]))
    assert record.imputed_rows == 3000 - record.training_rows


def test_an_edited_card_keeps_its_bins_and_codes_through_a_chain_of_retraining(tmp_path):
    bins = {"bureau": ("below -1", "from -1 to below 0", "from 0"), "history": ("in clean", "in arrears")}
    card = [{"feature": name, "bin": label} for name in bins for label in bins[name]]
    card[-1]["points"] = -150
    codes = {"reasons": {name: {"text": name, "features": [name]} for name in ("bureau", "debt", "history")}}
    live, _, _, stores = lender(tmp_path, 0.8, model="scorecard", card=card, reason_codes=codes)
    breakeven.promote(version=breakeven.retrain(**stores).model.version, registry=stores["registry"])
    second = breakeven.policy(registry=stores["registry"], reason_codes=codes, promote=True)
    play(second, applicants(3000, 2, 0.8), stores["log"], lambda choice, outcome: choice == "good")
    last, fresh = breakeven.retrain(**stores).model, applicants(50_000, 3, 0.8)
    assert [(line["bin"], line["count"] > 0) for line in lines_of(last)[4:7]] == [
        ("missing", False),
        ("in clean", True),
        ("in arrears", False),
    ]
    assert (lines_of(last)[6]["points"], last.provenance.spec) == (-150, live.provenance.spec)
    assert last.score(fresh)["probability"].mean() == pytest.approx((fresh["status"] == "bad").mean(), abs=0.03)


def test_a_class_of_several_labels_is_learned_from_a_log_that_has_one(tmp_path):
    stores = {"registry": tmp_path / "models", "log": str(tmp_path / "log.db")}
    past = applicants(2000, 0).with_columns(
        status=pl.when(pl.row_index() < 20).then(pl.lit("lost")).otherwise("status")
    )
    options = LOANS | {"positive": ["bad", "lost"], "negative": "good", "model": "logistic", "folds": 2}
    live = breakeven.train(past, **options, registry=stores["registry"])
    play(live, applicants(2000, 1), stores["log"], lambda choice, outcome: choice == "good")
    assert breakeven.retrain(**stores).model.provenance.spec.positive == ("bad", "lost")


def test_the_logs_label_delay_runs_back_from_as_of(tmp_path, monkeypatch):
    _, _, choices, stores = lender(tmp_path)
    breakeven.policy(registry=stores["registry"], label_delay="365d", promote=True)
    today, later = ((datetime.now(UTC) + timedelta(days=days)).date() for days in (1, 367))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 400 * 86_400)
    with pytest.raises(breakeven.NotFoundError, match="has an outcome that counts"):
        breakeven.retrain(**stores, as_of=today)
    record = breakeven.retrain(**stores, as_of=later).model.provenance
    assert record.training_rows + record.test_rows == (choices == "good").sum()
    assert [breakeven.compare(**stores, as_of=day)["rows"] for day in (today, later)] == [0, record.test_rows]


def test_only_bad_outcomes_are_too_little(tmp_path):
    _, _, _, stores = lender(tmp_path, heard=lambda choice, outcome: (choice, outcome) == ("good", "bad"))
    with pytest.raises(InputError, match="assume"):
        breakeven.retrain(**stores)


@pytest.mark.parametrize("family", ["logistic", "scorecard"])
def test_a_table_of_booked_loans_can_recalibrate_but_not_refit(family, tmp_path):
    live = breakeven.train(applicants(3000, 0), **LOANS, model=family, folds=2, max_flag_rate=0.4, registry=tmp_path)
    frame = applicants(6000, 1, 1.2)
    booked = frame.filter(live.score(frame)["label"] == "good")
    with pytest.raises(InputError, match=r"approved cases alone.*calibration_only"):
        breakeven.retrain(booked, registry=tmp_path)
    result = breakeven.retrain(booked, calibration_only=True, promote=True, registry=tmp_path)
    served = result.model.score(frame)
    assert result.promoted
    assert served["probability"].mean() == pytest.approx((frame["status"] == "bad").mean(), abs=0.025)
    assert (served["label"] == "bad").mean() == pytest.approx(0.4, abs=0.03)
    assert result.model.schema.features == live.schema.features


@pytest.mark.parametrize("terms", [{"threshold": 0.05}, {"cost_fp": None, "cost_fn": None, "costs": REVIEW_COSTS}])
def test_loans_booked_under_a_laxer_policy_do_not_pass_for_all_applicants(terms, tmp_path):
    live = breakeven.train(applicants(3000, 0), **LOANS | terms, model="logistic", folds=2, registry=tmp_path)
    frame = applicants(3000, 1)
    booked = frame.filter(live.score(frame)["probability"] < 0.4)
    with pytest.raises(InputError, match="lack the declined cases"):
        breakeven.retrain(booked, registry=tmp_path)
    with pytest.raises(InputError, match=r"lack the declined cases.*Give a table that stands for all"):
        breakeven.alternatives(booked, audit="history", registry=tmp_path)
    assert breakeven.retrain(frame, registry=tmp_path).model.declined is None


def test_a_rule_added_after_retraining_on_the_log_is_named_as_untested_and_priced_by_replay(tmp_path):
    _, frame, _, stores = lender(tmp_path, 0.8, max_flag_rate=0.5)
    breakeven.retrain(**stores)
    options = {"registry": stores["registry"], "version": 2}
    rules = {"rules": {"debt": {"when": "debt > 0.5", "then": "bad"}}}
    with pytest.raises(InputError, match=r"retrained on a log.*compare --log"):
        breakeven.policy(**options, rules=rules, data=frame)
    model = breakeven.policy(**options, rules=rules)
    shown = " ".join(cli("show", "--version", 3, "--registry", stores["registry"]).out.split())
    assert all("they leave out “debt”" in text and "cap on" not in text for text in (shown, render(model)))
    assert "compare --log" in shown
    tested = frame[3000:].filter(
        (breakeven.load(**options).score(frame[3000:])["label"] == "good") & (pl.col("debt") > 0.5)
    )
    low, high = breakeven.compare(**stores, baseline=2, candidate=3)["difference"]["total_interval"]
    assert low < np.where(tested["status"] == "bad", -1, 0.25).sum() < high


@pytest.mark.parametrize("shift", [0, 1.3])
def test_a_breach_of_the_bad_rate_limit_is_a_finding(shift, tmp_path):
    _, _, _, stores = lender(tmp_path, shift, max_bad_rate=0.07)
    figures = json.loads(cli("live", "--log", stores["log"], "--registry", stores["registry"], "--json").out)
    assert ("over_bad_rate" in [finding["code"] for finding in figures["findings"]]) == bool(shift)


def test_a_limit_that_the_new_cases_cannot_meet_has_a_way_out(tmp_path):
    _, _, _, stores = lender(tmp_path, 2.5, min_recall=0.5, max_flag_rate=0.2)
    with pytest.raises(InputError, match=r"cannot be met.*breakeven policy --name loans --promote"):
        breakeven.retrain(**stores)


def test_the_audit_that_is_shown_is_the_one_that_stops_a_release(tmp_path):
    def with_group(frame):
        return frame.with_columns(group=pl.when(pl.col("bureau") < 0).then(pl.lit("b")).otherwise(pl.lit("a")))

    stores = {"registry": tmp_path / "models", "log": str(tmp_path / "log.db")}
    options = LOANS | {"cost_fp": 1, "model": "logistic", "folds": 2, "audit": "group"}
    live = breakeven.train(with_group(applicants(2000, 0)), **options, registry=stores["registry"])
    play(live, frame := with_group(applicants(4000, 1, 1.8)), stores["log"], lambda choice, outcome: choice == "good")
    model = breakeven.retrain(**stores).model
    approved = (model.score(frame)["label"] == "good").to_numpy()
    group = model.metrics()["audit"]["group"]["groups"][1]
    assert group["favourable_rate"] == pytest.approx(approved[frame["group"] == "b"].mean(), abs=0.03)
    assert (group["false_positive_rate"], group["cost_per_row"]) == (None, None)
    with pytest.raises(InputError, match=f"impact ratio of {group['adverse_impact_ratio']:.2f}"):
        breakeven.promote(version=2, registry=stores["registry"])
    changes = breakeven.promote(version=2, registry=stores["registry"], force=True).changes
    (rates,) = (change.text for change in changes if change.subject == "approval rate")
    assert float(rates.split()[-1].rstrip("%")) == pytest.approx(100 * approved.mean(), abs=3)
    assert "all the held-out applicants" in render(model)
    assert "adverse" in cli("show", "--registry", stores["registry"]).out
    listed = cli("list", "--registry", stores["registry"]).out
    assert ["*" in line for line in listed.splitlines() if "logistic" in line] == [False, True]


def test_the_summary_says_how_much_laxer_a_version_is_on_cases_that_no_outcome_covers(tmp_path):
    rules = {"rules": {"arrears": {"when": "history == 'arrears'", "then": "bad"}}}
    _, frame, choices, stores = lender(tmp_path, -1.0, rules=rules)
    printed = cli("retrain", "--calibration-only", "--log", stores["log"], "--registry", stores["registry"]).out
    before, printed = choices[3000:] == "good", " ".join(printed.split())
    after = (breakeven.load(registry=stores["registry"], version=2).score(frame[3000:])["label"] == "good").to_numpy()
    bad = (frame[3000:]["status"] == "bad").to_numpy()[before].sum()
    assert (
        f"It decides {(before != after).sum()} of the 1,000 test cases differently, and approves {after.mean():.1%} "
        f"where version 1 approves {before.mean():.1%}. Costs can be compared only on the {before.sum()} that version "
        f"1 approves, of which {bad} went bad."
    ) in printed
    assert after.sum() > before.sum() + 50
    assert "never fires" not in printed
