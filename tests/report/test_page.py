import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp

import breakeven
from breakeven.model.model import Stored
from breakeven.model.provenance import Profile
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Release
from breakeven.report.deciles import deciles, ks
from breakeven.report.explorer import FACTORS, explorer_tables, round_cutoffs
from breakeven.report.page import render
from support.browser import chromium, visit
from support.processes import cli
from support.samples import GERMAN_CREDIT, LOANS, REVIEW_COSTS, grades, loans

pytestmark = pytest.mark.slow

QUICK = {"model": "logistic", "folds": 2, "registry": None}
RULES = {"rules": {"young": {"when": "age < 21", "then": "bad"}, "old": {"when": "age > 70", "then": "good"}}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's report. Afterwards, it must have asked for nothing else and logged no error."""
    visits, file = [], tmp_path / "report.html"

    def open_report(model):
        file.write_text(render(model), encoding="utf-8")
        visits.append(visit(browser, file.as_uri()))
        return visits[-1][0]

    yield open_report
    for page, requests, errors in visits:
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert (requests, errors) == ([file.as_uri()], [])
        page.close()


def assert_shows(page, answer):
    """The explorer against an answer of `/threshold`, to the digits shown."""
    counts = np.array([int(text) for text in page.locator("#outcome td b").all_inner_texts()])
    assert counts.sum() == answer["rows"]
    assert float(page.inner_text("#cost").replace(",", "")) == pytest.approx(answer["cost_per_row"], rel=5.1e-4)
    if answer["flag_rate"] is None:
        shares = list(answer["action_rates"].values())
        assert counts.reshape(-1, len(shares)).sum(axis=0) / counts.sum() == pytest.approx(shares)
    else:
        assert counts[3] / counts[2:].sum() == pytest.approx(answer["rates"]["recall"])
        assert counts[1] / counts[:2].sum() == pytest.approx(answer["rates"]["false_positive_rate"])
        assert float(page.inner_text("#flagged")[:-1]) == pytest.approx(100 * answer["flag_rate"], rel=5.1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"prevalence": 0.1}, {"max_flag_rate": 0.3, "rules": RULES}, {"min_precision": 0.6}, {"threshold": 0.4321}],
)
def test_typed_costs_and_a_dragged_cutoff_give_the_apis_numbers(opened, options):
    model = breakeven.train(loans(), **LOANS, **QUICK, **options)
    page = opened(model)
    assert_shows(page, model.threshold())
    for fp, fn, tp in ((1, 3.7, 0), (3.1416, 1, 0), (2, 12, 1)):
        for name, cost in (("fp", fp), ("fn", fn), ("tp", tp)):
            page.fill(f"[name={name}]", str(cost))
        assert_shows(page, model.threshold(cost_fp=fp, cost_fn=fn, cost_tp=tp))
    page.fill("[name=cutoff]", "35")
    assert_shows(page, model.threshold(cost_fp=2, cost_fn=12, cost_tp=1, threshold=0.35))
    page.fill("[name=fn]", "0.5")
    assert "must cost more" in page.inner_text("#status")
    page.click("button")
    page.get_by_text("the policy of this version").wait_for()
    assert_shows(page, model.threshold())


def test_per_row_costs_scale(opened, shared_registry):
    model = breakeven.load("amounts", registry=shared_registry)
    page = opened(model)
    assert_shows(page, model.threshold())
    page.select_option("[name=lever]", "the cost of a miss")
    page.fill("[name=factor]", str(FACTORS.index(2)))
    assert_shows(page, model.threshold(cost_fn="1.5*amount"))
    page.fill("[name=cutoff]", "40")
    assert_shows(page, model.threshold(cost_fn="1.5*amount", threshold=0.4))


def compared_costs(page):
    """The costs that the explorer gives beside its main one, by the policy that it names."""
    found = re.findall(r"(left unchanged|re-optimised)[^.]* would cost ([\d,.]+) per case", page.inner_text("#others"))
    return {policy: pytest.approx(float(cost.replace(",", "")), rel=5.1e-4) for policy, cost in found}


def test_each_cost_in_the_explorer_names_its_policy(opened, shared_registry):
    model = breakeven.load("amounts", registry=shared_registry)
    scores, page = model.evidence.out_of_fold, opened(model)
    amounts, bad = scores.columns["amount"], scores.classes == 1
    flagged = scores.probabilities[:, 0] >= 200 / (200 + 0.75 * amounts)
    unchanged = np.mean(200 * (flagged & ~bad) + 1.5 * amounts * (bad & ~flagged))
    assert (page.inner_text("#policy"), compared_costs(page)) == ("This version's policy", {})
    page.select_option("[name=lever]", "the cost of a miss")
    page.fill("[name=factor]", str(FACTORS.index(2)))
    assert "re-optimised" in page.inner_text("#policy")
    assert compared_costs(page) == {"left unchanged": unchanged}
    page.fill("[name=cutoff]", "40")
    assert "by hand" in page.inner_text("#policy")
    reoptimised = model.threshold(cost_fn="1.5*amount")["cost_per_row"]
    assert compared_costs(page) == {"left unchanged": unchanged, "re-optimised": reoptimised}


def test_typed_costs_also_price_the_unchanged_policy(opened, shared_registry):
    model = breakeven.load("loans", registry=shared_registry)
    page = opened(model)
    page.fill("[name=fn]", "4")
    assert "re-optimised" in page.inner_text("#policy")
    assert compared_costs(page) == {"left unchanged": model.threshold(cost_fn=4, threshold=0.2)["cost_per_row"]}


# The words and dates that are on two lines. Checksums have to be.
CUT_WORDS = """() => {
  const cut = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\\d{4}-\\d\\d-\\d\\d|[A-Z]?[a-z]{4,}/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top)));
      if (lines.size > 1 && !/^[a-f]+$/.test(word[0])) cut.push(word[0]);
    }
  }
  return cut;
}"""


def test_a_phone_shows_long_names_with_no_overflow_and_no_word_cut_in_two(opened):
    options = {"target": "creditability", "positive": "bad", "cost_fp": 1, "cost_fn": 5}
    page = opened(
        breakeven.train(GERMAN_CREDIT, **options, **QUICK | {"model": "scorecard"}, audit="personal_status_and_sex")
    )
    page.set_viewport_size({"width": 360, "height": 700})
    assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(CUT_WORDS)) == (360, [])
    assert "status_of_existing_checking_account" in page.inner_text("#scorecard")


@pytest.mark.parametrize("name", ["loans", "amounts"])
def test_a_cutoff_is_said_to_break_the_limits_exactly_when_it_does(opened, shared_registry, name):
    model = breakeven.load(name, registry=shared_registry).with_policy(max_flag_rate=0.2)
    page, stops, said = opened(model), round_cutoffs(model), set()
    for at in {5, 90, int(np.searchsorted(stops, model.policy.threshold or 0.5))}:
        page.fill("[name=cutoff]", "0")
        page.fill("[name=cutoff]", str(at))
        said.add(breaks := "breaks the policy's limits" in page.inner_text("#status"))
        assert breaks == (model.threshold(threshold=float(stops[at]))["flag_rate"] > 0.2)
    assert said == {False, True}


def test_costs_in_proportion_show_their_one_cutoff_and_others_their_range(opened, shared_registry):
    model = breakeven.load("amounts", registry=shared_registry)
    amounts = model.evidence.out_of_fold.columns["amount"]
    low, high = (200 / (200 + 0.75 * amount) for amount in (amounts.max(), amounts.min()))
    assert f"{low:.1%} to {high:.1%}" in render(model)
    page = opened(model.with_policy(cost_fp="0.1*amount", cost_fn="0.6*amount"))
    assert "at least 14.29%" in page.inner_text("h2.lead")
    assert page.get_by_role("slider", name="Cutoff", exact=True).get_attribute("aria-valuetext") == "14.29%"
    page.set_viewport_size({"width": 390, "height": 700})
    page.locator(".wide.cut[tabindex='0']").first.wait_for()


def test_scaled_costs_keep_the_rules_and_the_caps(opened, shared_registry):
    costs = {
        "approve": {"good": 0, "bad": "amount"},
        "review": {"good": 60, "bad": 60},
        "decline": {"good": 400, "bad": 0},
    }
    rules = {"rules": {"large": {"when": "amount > 4000", "then": "review"}}}
    model = breakeven.load("amounts", registry=shared_registry)
    model = model.with_policy(costs={"actions": costs}, rules=rules, max_rate="review=0.1")
    page = opened(model)
    page.select_option("[name=lever]", "the cost of approve when a case is bad")
    page.fill("[name=factor]", str(FACTORS.index(3)))
    answer = model.threshold(costs={"actions": costs | {"approve": {"good": 0, "bad": "3 * amount"}}})
    assert 0.09 < answer["action_rates"]["review"] <= 0.1
    assert_shows(page, answer)


def test_an_actions_cost_scales(opened, shared_registry):
    model = breakeven.load("review", registry=shared_registry)
    page = opened(model)
    page.select_option("[name=lever]", "the cost of review when a case is good")
    page.fill("[name=factor]", str(FACTORS.index(0.5)))
    cheaper = REVIEW_COSTS["actions"] | {"review": {"good": 0.5, "bad": 3}}
    assert_shows(page, model.threshold(costs={"actions": cheaper}))


def test_six_classes_without_a_profile_or_candidates(opened):
    model = breakeven.train(grades(classes=6), target="grade", **QUICK)
    page = opened(replace(model, provenance=replace(model.provenance, candidates=[], fit={}, profile=Profile(0, []))))
    assert_shows(page, model.threshold())
    page.select_option("[name=lever]", "every cost when a case is C")
    page.fill("[name=factor]", str(FACTORS.index(3)))
    costs = {a: {b: (a != b) * (3 if b == "C" else 1) for b in model.classes} for a in model.classes}
    assert_shows(page, model.threshold(costs={"actions": costs}))


def test_users_text_stays_text(opened):
    markup = "</script><b>x"
    frame = loans().with_columns(
        pl.col("purpose").replace("car", markup),
        pl.col("status").replace("bad", f"{markup} $\\bad$"),
        region=pl.when(pl.col("age") % 2 == 0).then(pl.lit(markup)).otherwise(pl.lit("北京")),
    )
    model = breakeven.train(
        frame.rename({"purpose": markup, "amount": f"{markup}2"}),
        **LOANS | {"positive": f"{markup} $\\bad$", "cost_fp": 200, "cost_fn": f"`{markup}2`"},
        **QUICK | {"model": ["lasso", "knn"]},
        audit="region",
        reason_codes={"reasons": {markup: {"text": markup, "features": [markup]}}},
    )
    assert markup not in render(replace(model, stored=Stored(1, "", "")), [Release(1, "promote", "", markup, markup)])
    page = opened(model)
    for section in ("decision", "outcomes", "explorer", "candidates", "features", "audit", "sample", "provenance"):
        assert markup in page.inner_text(f"#{section}")
    assert_shows(page, model.threshold())


def test_random_labels_claim_no_saving():
    frame = loans().with_columns(pl.col("status").shuffle(seed=0))
    assert "No saving is shown" in render(breakeven.train(frame, **LOANS, **QUICK))


def test_no_amount_can_be_read_from_neighbouring_sums(shared_registry):
    model = breakeven.load("amounts", registry=shared_registry)
    tables, amounts = explorer_tables(model), model.evidence.out_of_fold.columns["amount"]
    alone = (np.diff(tables["counts"], axis=1).T[:-1] == [0, -1]).all(axis=1)
    totals = np.array(tables["levers"][0]["outcomes"][FACTORS.index(1)]["by_cutoff"]) * len(amounts)
    guesses = np.diff(totals)[alone] / 0.75
    assert len(guesses) > 3
    assert np.median(np.abs(guesses[:, None] - amounts).min(axis=1)) > 0.05


def test_deciles_and_ks_match_a_plain_sort(shared_registry):
    scores = breakeven.load("amounts", registry=shared_registry).evidence.test
    probability, bad = scores.probabilities[:, 0], scores.classes == 1
    tenths = np.argsort(-probability).reshape(10, -1)
    bands = deciles(scores, 0)
    assert [band["observed"] for band in bands] == pytest.approx(bad[tenths].mean(axis=1))
    assert [band["predicted"] for band in bands] == pytest.approx(probability[tenths].mean(axis=1))
    assert [band["caught"] for band in bands] == pytest.approx(bad[tenths].sum(axis=1).cumsum() / bad.sum())
    assert ks(scores.sweeps[0]) == pytest.approx(ks_2samp(probability[bad], probability[~bad]).statistic)


def test_the_command_writes_the_report_or_says_why_not(registry, tmp_path):
    cli("report", "--registry", registry, "--output", tmp_path / "a.html", "--json").json()
    assert (tmp_path / "a.html").read_text(encoding="utf-8") == render(
        breakeven.load(registry=registry), Registry(registry).history("loans")
    )
    for output, message in (("a.csv", "must end in .html"), ("nowhere/a.html", "cannot write")):
        result = cli("report", "--registry", registry, "--output", tmp_path / output)
        assert (result.status, message in result.err) == (2, True)
