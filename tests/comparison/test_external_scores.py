import numpy as np
import polars as pl
import pytest

import breakeven
from support.processes import cli
from support.samples import LOAN_OPTIONS, LOANS, REVIEW_COSTS, loans_with_truth

FRAME, TRUTH = loans_with_truth(2000)
FRAME = FRAME.with_columns(p=TRUTH.round(2), fico=850 - 500 * TRUTH.round(2))


def test_a_credit_score_gives_the_mirror_of_its_probability():
    by_probability, by_score = (breakeven.threshold(FRAME, score=score, **LOANS) for score in ("p", "fico"))
    assert (by_probability["flag_when"], by_score["flag_when"]) == ("score >= threshold", "score <= threshold")
    assert by_score["threshold"] == 850 - 500 * by_probability["threshold"]
    assert by_score["confusion_matrix"] == by_probability["confusion_matrix"]
    assert by_score["flag_rate"] == (FRAME["fico"] <= by_score["threshold"]).mean()
    assert (by_probability["bayes"]["threshold"], by_score["bayes"]) == (0.2, None)
    bare = breakeven.threshold(FRAME, score="fico", **LOANS, figures=False)
    assert (bare["threshold"], bare["cost_per_row"]) == (by_score["threshold"], by_score["cost"]["per_row"])
    low, high = by_probability["empirical"]["range"]
    assert low < 0.2 < high


def test_probabilities_are_never_turned_round():
    scores = {"p": [0.1, 0.2, 0.3, 0.4], "y": [1, 0, 0, 0]}
    answer = breakeven.threshold(scores, score="p", target="y", positive=1, cost_fp=1, cost_fn=1)
    assert (answer["flag_rate"], answer["cost"]["total"]) == (0, 1)


@pytest.mark.parametrize("score", ["p", "fico"])
def test_a_limit_gives_the_cheapest_cutoff_that_holds_it(score):
    bad, p = (FRAME["status"] == "bad").to_numpy(), FRAME["p"].to_numpy()
    flags = [p >= cutoff for cutoff in np.unique(p) if (p >= cutoff).mean() <= 0.1]
    answer = breakeven.threshold(FRAME, score=score, **LOANS, max_flag_rate=0.1)
    assert answer["cost"]["total"] == min(0.25 * (f & ~bad).sum() + (~f & bad).sum() for f in flags)


def test_a_costs_file_gives_bands():
    answer = breakeven.threshold(FRAME, score="fico", target="status", positive="bad", costs=REVIEW_COSTS)
    assert [band["action"] for band in answer["bands"]] == ["decline", "review", "approve"]
    for band in answer["bands"]:
        share = FRAME["fico"].is_between(band["from"], band["through"]).mean()
        assert answer["rates"][f"{band['action']}_rate"] == share


def test_the_command_reads_only_the_columns_that_it_needs(tmp_path):
    notes = pl.Series(["see file", *map(str, range(len(FRAME) - 1))])
    FRAME.with_columns(notes=notes).write_csv(path := tmp_path / "scores.csv")
    result = cli("threshold", path, "--score", "fico", *LOAN_OPTIONS, "--threshold", 700)
    assert "Flag as bad when fico is at most 700.0." in result.out
