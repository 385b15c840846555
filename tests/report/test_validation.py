from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest, ks_2samp, mannwhitneyu

import breakeven
from breakeven.registry.history import Canary, Release
from breakeven.report.backtest import backtest
from breakeven.report.page import render
from breakeven.report.regions import regions
from breakeven.report.standing import standing_in_words
from breakeven.report.validation import by_period, direction_on_card, discrimination, information_values, points_cutoff
from breakeven.stats.scores import Scores, prevalence_factors
from support.samples import LOANS, loans
from support.traffic import client_of

ROWS = 1200
FRAME = loans(ROWS).with_columns(
    day=pl.Series([date(2023, 1, 1) + timedelta(at * 365 // ROWS) for at in range(ROWS)]).shuffle(seed=0)
)


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    options = {"model": "scorecard", "time": "day", "grades": "A=0.001,B=0.1,C=0.4,D=1", "increasing": "amount"}
    registry = tmp_path_factory.mktemp("card")
    breakeven.train(FRAME, **LOANS, **options, where="age > 19", folds=2, registry=registry)
    return breakeven.load(registry=registry)


def test_gini_and_ks_are_scipys(card):
    for scores in card.evidence:
        bad, good = (scores.probabilities[scores.classes == label, 0] for label in (1, 0))
        found = discrimination(scores)
        assert found["gini"] == pytest.approx(2 * mannwhitneyu(bad, good).statistic / len(bad) / len(good) - 1)
        assert found["ks"] == pytest.approx(ks_2samp(bad, good).statistic)


def test_each_test_period_is_what_its_own_rows_give_under_the_current_costs(card):
    model = card.with_policy(cost_fn=3)
    tested = FRAME[model.evidence.test.positions]
    bad, flagged = pl.col("status") == "bad", pl.lit(model.score(tested.drop("status"))["label"]) == "bad"
    tested = tested.with_columns(cost=0.25 * (flagged & ~bad) + 3 * (bad & ~flagged))
    expected = tested.group_by(pl.col("day").dt.quarter()).agg(pl.len(), bad.mean(), pl.col("cost").mean()).sort("day")
    found = [
        (own["period"], own["rows"], own["observed"], own["cost_per_row"]) for own in by_period(model) if own["tested"]
    ]
    assert found == [(f"2023 Q{q}", n, pytest.approx(r), pytest.approx(c)) for q, n, r, c in expected.rows() if n >= 5]
    assert model.provenance.timeline.test == (str(tested["day"].min()), "2023-12-31")


def test_the_page_has_the_sample_the_grades_and_the_constraints(card):
    page = render(card)
    for text in (
        f"Rows where age &gt; 19 is false: {(FRAME['age'] <= 19).sum()}",
        "2023-01-01 to ",
        "B, up to 10.0%",
        "withheld: fewer than 5 cases",
        "never falls as <em>amount</em> rises",
    ):
        assert text in page
    assert page.index('id="provenance"') < page.index('id="candidates"')


def test_the_cutoff_in_points_and_the_cards_own_figures(card):
    scored = card.score(FRAME.drop("status"))
    assert ((scored["points"] <= points_cutoff(card, 0.2)) == (scored["label"] == "bad")).all()
    printed = card.provenance.fit["card"]
    amount = next(own for own in printed.characteristics if own.feature == "amount")
    bad, good = np.array(
        [(own.count * own.bad_rate, own.count * (1 - own.bad_rate)) for own in amount.bins if own.count]
    ).T
    bad, good = bad / bad.sum(), good / good.sum()
    assert information_values(printed)["amount"] == pytest.approx((good - bad) @ np.log(good / bad))
    assert direction_on_card(amount) == 1


def bands_of(probabilities, bad, **others):
    scores = Scores(probabilities[:, None], bad.astype(np.int64), **{"weights": np.ones(len(bad)), **others})
    return backtest(scores, np.arange(len(bad)) % 2, 2)


def test_a_bands_test_and_interval_are_scipys():
    probabilities, bad = np.tile([0.1, 0.3], 200), np.random.default_rng(0).random(400) < 0.28
    bands = bands_of(probabilities, bad)
    for band, hits, rate in zip(bands, (bad[::2].sum(), bad[1::2].sum()), (0.1, 0.3), strict=True):
        tails = (binomtest(hits, 200, rate, alternative=side).pvalue for side in ("less", "greater"))
        assert band["p_value"] == pytest.approx(min(2 * min(tails), 1))
        assert band["interval"] == pytest.approx(list(binomtest(hits, 200).proportion_ci(method="wilson")))
    assert [band["marked"] for band in bands] == [True, False]


def test_oversampling_and_a_customers_repeated_rows_add_no_evidence_and_take_none_away():
    probabilities, bad = np.tile([0.2, 0.3], 200), np.random.default_rng(0).random(400) < 0.28
    plain = [band["p_value"] for band in bands_of(probabilities, bad)]
    factors = prevalence_factors(bad.astype(int), np.ones(400), 0.01)
    odds = probabilities / (1 - probabilities) * factors[1] / factors[0]
    weighted = bands_of(odds / (1 + odds), bad, weights=factors[bad.astype(int)])
    repeated = bands_of(np.tile(probabilities, 5), np.tile(bad, 5), groups=np.tile(np.arange(400), 5))
    for bands in (weighted, repeated):
        assert [band["p_value"] for band in bands] == pytest.approx(plain)
        assert all(band["interval"][0] < band["observed"] < band["interval"][1] for band in bands)


@pytest.mark.parametrize(
    "terms",
    [
        {"max_flag_rate": 0.2},
        {
            "costs": {
                "actions": {
                    "approve": {"good": 0, "bad": "amount"},
                    "review": {"good": 60, "bad": 60},
                    "decline": {"good": 400, "bad": 0},
                }
            },
            "max_rate": "review=0.2",
        },
    ],
)
def test_the_picture_of_the_actions_is_what_the_policy_decides(shared_registry, terms):
    model = breakeven.load("amounts", registry=shared_registry).with_policy(**terms)
    found, grid = regions(model), np.linspace(0.001, 0.999, 200)
    for amount, bands in zip(found.amounts, found.bands, strict=True):
        actions = model.policy.decide(grid[:, None].copy(), np.full((200, 1), amount)).actions
        drawn = [next(band["action"] for band in bands if band["from"] <= p < band["to"]) for p in grid]
        assert drawn == [model.choices[at] for at in actions]


def test_each_version_is_told_where_it_stands():
    history = [
        Release(1, "promote", "2024-01-01", "ann", "first version"),
        Release(2, "promote", "2024-02-01", "bo", "cheaper"),
        Release(1, "rollback", "2024-03-01", "cy", "too many declines"),
        Release(1, "canary", "2024-04-01", "di", "", Canary(3, 0.1)),
    ]
    expected = {
        1: (True, "live, since a rollback on 2024-03-01 by cy (“too many declines”). Version 3 is a canary"),
        2: (False, "not live: version 1 is. It was last served until 2024-03-01"),
        3: (True, "a canary, for 10.0% of the requests, since its release on 2024-04-01 by di."),
        4: (False, "never been released"),
    }
    for version, (live, words) in expected.items():
        found = standing_in_words(version, history)
        assert (found[0], words in found[1]) == (live, True)


def test_the_server_follows_the_history_and_shows_no_cost_of_an_earlier_policy(registry):
    breakeven.policy(registry=registry, cost_fn=3)
    with client_of(registry) as client:
        before = client.get("/models/loans/report?version=2").text
        breakeven.promote(version=2, registry=registry, reason="signed off in committee")
        after = client.get("/models/loans/report?version=2").text
    assert "never been released" in before
    assert "signed off in committee" in after
    assert "Cost per case" not in before[before.index('id="candidates"') :]


def test_a_version_of_format_1_says_what_it_did_not_keep():
    registry = Path(__file__).parent.parent / "released/format-1/models"
    model = breakeven.load(min(path.name for path in registry.iterdir()), registry=registry)
    assert "format did not keep it" in render(model)
