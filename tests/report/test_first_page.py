"""What a committee reads: the checks' results, and sentences that must be true and read well."""

import html
import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.model.provenance import Divergence
from breakeven.report.charts import actions_by_amount
from breakeven.report.page import render
from breakeven.report.regions import regions
from breakeven.stats.scores import Scores
from support.samples import LOANS, REVIEW_COSTS, grades, loans

pytestmark = pytest.mark.slow

QUICK = {"model": "logistic", "folds": 2, "registry": None}


def text_of(page, section):
    markup = re.search(rf'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]
    markup = re.sub(r"<svg.*?</svg>|</?(?:strong|em)>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def finding(page, title):
    """The mark and the text of one row of the first page's checks."""
    mark, text = re.search(rf'">{title}</a></th><td class="(\w*)">(.*?)</td>', page).groups()
    return mark, html.unescape(text)


def with_test_rows(model, probabilities, classes, **others):
    test = Scores(np.asarray(probabilities, float)[:, None], np.asarray(classes), np.ones(len(classes)), **others)
    return replace(model, evidence=model.evidence._replace(test=test))


@pytest.fixture(scope="module")
def audited():
    frame = loans().with_columns(sex=np.resize(["f", "m"], 600))
    return breakeven.train(frame, **LOANS, **QUICK, audit="sex", grades="A=1")


def test_a_marked_decile_is_on_the_first_page_though_every_grade_passes(audited):
    probabilities = np.repeat(np.arange(5, 55, 5) / 100, 100)
    bad = np.concatenate([np.arange(100) < count for count in (18, 10, 15, 20, 25, 30, 35, 40, 45, 50)]).astype(int)
    page = render(with_test_rows(audited, probabilities, bad, audits={"sex": np.resize(["f", "m"], 1000)}))
    assert text_of(page, "calibration").count("predicts too few") == 1
    assert finding(page, "Calibration") == (
        "alert",
        "In 1 of 10 deciles, chance does not explain the gap: the model predicts 5.0% where 18.0% is observed.",
    )


@pytest.mark.parametrize(
    ("size", "declined", "mark", "sentences"),
    [
        (1000, (166, 35), "caution", ["passes the four-fifths test", "Chance does not explain the gap for “f”"]),
        (1000, (400, 35), "alert", ["adverse for “f”: the four-fifths test is failed"]),
        (20, (7, 2), "caution", ["the four-fifths test is failed for “f”, but chance can explain that"]),
        (1000, (40, 35), "", ["passes the four-fifths test"]),
    ],
)
def test_the_audit_names_the_four_fifths_test_and_shows_the_gap(audited, size, declined, mark, sentences):
    flagged = np.concatenate([np.arange(size) < count for count in declined])
    audits = {"sex": np.repeat(["f", "m"], size)}
    page = render(with_test_rows(audited, np.where(flagged, 0.9, 0.05), flagged.astype(int), audits=audits))
    women, men = (count / size for count in declined)
    gap = f"flagged is {men:.1%} for “m”, against {women:.1%} for “f” (impact ratio {(1 - women) / (1 - men):.3f})"
    found_mark, text = finding(page, "Audit")
    assert found_mark == mark
    assert [sentence for sentence in (*sentences, gap) if sentence not in text] == []


def test_the_first_page_has_dead_rules_uncoded_features_and_a_shift_in_a_random_split():
    rules = {"rules": {"ancient": {"when": "age > 200", "then": "bad"}}}
    codes = {"reasons": {"R1": {"text": "Amount", "features": ["amount", "purpose", "age", "income", "shop"]}}}
    model = breakeven.train(loans(), **LOANS, **QUICK, rules=rules, reason_codes=codes)
    sample = replace(model.provenance.sample, stability={"age": Divergence(0.3, True)})
    page = render(replace(model, provenance=replace(model.provenance, sample=sample)))
    assert "“ancient” never fires" in finding(page, "Rules")[1]
    assert finding(page, "Reasons")[1] == "There is no reason code for owner."
    assert finding(page, "Stability")[1].startswith("Shifted between training and test: age.")


@pytest.mark.parametrize("out_of_fold_baseline", [True, False])
def test_a_stored_shift_from_the_fitted_rows_scores_is_withheld(out_of_fold_baseline):
    model = breakeven.train(loans(), test=loans(seed=1), **LOANS, **QUICK)
    shifted = {"score_stability": Divergence(0.9, True), "out_of_fold_baseline": out_of_fold_baseline}
    page = render(
        replace(model, provenance=replace(model.provenance, sample=replace(model.provenance.sample, **shifted)))
    )
    mark, text = finding(page, "Stability")
    if out_of_fold_baseline:
        assert (mark, text) == ("alert", "Shifted between training and test: the score.")
    else:
        assert (mark, text.endswith("The score's stability is not known.")) == ("", True)
        assert "overfitting looks like a shift. Train it again" in text_of(page, "stability")
        assert "large shift" not in page


def test_a_column_named_at_labels_0_and_1_a_categorys_bin_and_one_candidate_read_well():
    days = [date(2026, 1, 1) + timedelta(row // 100) for row in range(1200)]
    frame = loans(1200).with_columns(at=pl.Series(days), status=(pl.col("status") == "bad").cast(pl.Int64))
    options = LOANS | QUICK | {"positive": 1, "model": "scorecard"}
    page = render(breakeven.train(frame, **options, time="at", min_recall=0.99))
    assert "By the column “at”, they run from 2026-01-10 to 2026-01-12." in text_of(page, "decision")
    assert "at least 99.0% of the status=1 cases are caught" in text_of(page, "decision")
    assert "the latest by the column “at”" in text_of(page, "sample")
    assert "“travel”" in text_of(page, "scorecard")
    assert "[" not in text_of(page, "scorecard")
    assert "scorecard was the only candidate" in text_of(page, "candidates")
    assert "best" not in text_of(page, "candidates")


def test_the_bands_are_shown_with_the_caps_price_and_without_it(shared_registry):
    model = breakeven.load("review", registry=shared_registry).with_policy(max_rate="review=0.1")
    price, text = model.threshold()["max_rate"]["review"]["worth_of_one_more"], text_of(render(model), "decision")
    assert REVIEW_COSTS["actions"]["review"] == {"good": 1, "bad": 3}
    # Review costs 1 + 2p + price, approving 10p, and declining 4 - 4p.
    assert f"review 1 3 {(1 + price) / 8:.1%} to {(3 - price) / 6:.1%} 12.5% to 50.0%" in text
    assert f"as if it cost {price:.3g} more" in text


@pytest.mark.parametrize("order", [("approve", "review", "decline"), ("decline", "approve", "review")])
def test_decline_is_red_and_approve_blue_in_any_order(shared_registry, order):
    costs = {"approve": (0, "amount"), "review": (60, 60), "decline": (400, 0)}
    actions = {name: dict(zip(("good", "bad"), costs[name], strict=True)) for name in order}
    model = breakeven.load("amounts", registry=shared_registry)
    model = model.with_policy(costs={"actions": actions}, max_rate="review=0.2")
    legend = actions_by_amount(model, regions(model)).legend
    strongest = {name: "rgb"[np.argmax(list(bytes.fromhex(colour[1:7])))] for name, colour, _ in legend}
    assert (strongest["approve"], strongest["decline"], len({colour for _, colour, _ in legend})) == ("b", "r", 3)
    assert "They include the price of the cap on review" in text_of(render(model), "outcomes")


def test_a_policy_that_is_shown_to_cost_more_says_so(shared_registry):
    model = breakeven.load("loans", registry=shared_registry).with_policy(threshold=0.99)
    money = model.metrics()["cost"]
    extra = money["total"] - min(money["blankets"].values())
    assert f"the policy costs {extra:g} more" in text_of(render(model), "decision")


def test_classes_too_small_for_an_auc_are_in_no_mean_and_the_report_says_so():
    frame = grades(600, classes=4).filter((pl.col("grade") != "D") | (pl.int_range(pl.len()).over("grade") < 10))
    model = breakeven.train(frame, target="grade", **QUICK)
    held_out, test = (
        np.mean([roc_auc_score(part.classes == label, part.probabilities[:, label]) for label in range(3)])
        for part in model.evidence
    )
    (candidate,), page = model.provenance.candidates, render(model)
    assert (candidate["auc"], model.metrics()["auc"]) == pytest.approx((held_out, test))
    assert f"Mean AUC, 3 of 4 classes {test:.3f}" in text_of(page, "decision")
    assert "The mean AUC leaves out D" in finding(page, "Test cases")[1]
    assert f"Test {len(model.evidence.test)} {2 * test - 1:.3f}" in text_of(page, "ranking")
    assert f"{held_out:.3f}" in text_of(page, "candidates")
    older = replace(model.provenance, candidates=[candidate | {"auc": 0.777}])
    assert "0.777" not in text_of(render(replace(model, provenance=older)), "candidates")


def test_there_is_no_mean_auc_where_every_class_is_too_small():
    model = breakeven.train(grades(72).drop("kind"), target="grade", **QUICK)
    assert model.metrics()["auc"] is None
    assert "There is no mean AUC" in finding(render(model), "Test cases")[1]
