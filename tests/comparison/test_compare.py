import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.comparison.compare import compare
from breakeven.errors import InputError
from breakeven.evaluation.difference import cost_difference
from breakeven.policies.costs import Costs
from breakeven.stats.scores import Scores
from support.processes import cli
from support.samples import LOANS, REVIEW_COSTS, loans

COSTS = Costs(((0.0, 1.0), (4.0, 0.0)))


def costs_by_hand(model, frame, miss=1.0):
    flagged, bad = (model.score(frame)["label"] == "bad").to_numpy(), (frame["status"] == "bad").to_numpy()
    return 0.25 * (flagged & ~bad) + miss * (~flagged & bad)


def test_the_difference_and_its_interval_match_a_paired_calculation(registry, tmp_path):
    old, new = breakeven.load(registry=registry), breakeven.policy(registry=registry, threshold=0.6)
    (frame := loans(3000, seed=9)).write_csv(file := tmp_path / "fresh.csv")
    gaps = costs_by_hand(new, frame) - costs_by_hand(old, frame)
    result = cli("compare", file, "--registry", registry, "--json").json()
    assert (result["baseline"]["version"], result["candidate"]["version"], result["cheaper"]) == (1, 2, "baseline")
    assert result["difference"]["per_row"] == pytest.approx(gaps.mean())
    assert result["candidate"]["cost"]["total"] == pytest.approx(costs_by_hand(new, frame).sum())
    margin = 1.96 * gaps.std() / len(gaps) ** 0.5
    assert result["difference"]["per_row_interval"] == pytest.approx(
        gaps.mean() + [-margin, margin] * np.ones(2), abs=margin / 5
    )
    assert "Version 1 is cheaper" in cli("compare", file, "--registry", registry).out


def test_both_versions_are_charged_the_same_costs(registry):
    old, new = breakeven.load(registry=registry), breakeven.policy(registry=registry, cost_fn=5)
    frame = loans(500, seed=9)
    for terms, miss in (({}, 5), ({"cost_fn": "0.001*amount"}, 0.001 * frame["amount"].to_numpy())):
        result = compare(frame, registry=registry, **terms)
        totals = [result[side]["cost"]["total"] for side in ("baseline", "candidate")]
        assert totals == pytest.approx([costs_by_hand(model, frame, miss).sum() for model in (old, new)])


def test_on_the_training_table_only_rows_that_neither_learned_from_count(registry):
    new = breakeven.train(loans(), **LOANS, name="loans", model="logistic", folds=2, seed=1, registry=registry)
    held_out = set(new.evidence.test.positions) & set(breakeven.load(registry=registry).evidence.test.positions)
    assert compare(loans(), registry=registry)["rows"] == len(held_out) < 150


def test_codes_that_look_like_numbers_stay_the_categories_of_training(tmp_path):
    def coded(frame):
        return frame.with_columns(pl.col("shop").str.replace("s29", "other").str.replace("s", "0"))

    options = {"model": "logistic", "folds": 2, "reading": breakeven.ReadOptions(categorical=("shop",))}
    model = breakeven.train(coded(loans()), **LOANS, **options, registry=tmp_path / "models")
    (frame := coded(loans(400, seed=3))).write_csv(file := tmp_path / "fresh.csv")
    result = compare(file, baseline=1, candidate=1, registry=tmp_path / "models")
    assert result["candidate"]["cost"]["total"] == pytest.approx(costs_by_hand(model, frame).sum())


def test_a_version_does_not_differ_from_itself(registry):
    result = compare(loans(200, seed=2), baseline=1, candidate=1, registry=registry)
    assert (result["changed"], result["difference"]["total_interval"], result["cheaper"]) == (0, [0, 0], None)


def test_two_lucky_rows_do_not_make_a_winner():
    classes = np.arange(1000) % 2
    scores = Scores(np.full((1000, 1), 0.5), classes, np.ones(1000))
    for missed, cheaper in ((2, None), (20, "candidate")):
        before = np.where(np.arange(1000) < 2 * missed, 0, classes)
        assert cost_difference(scores, COSTS, before, classes)["cheaper"] == cheaper


def test_the_interval_covers_no_difference_between_equally_good_rules():
    random, covered = np.random.default_rng(0), 0
    for _ in range(100):
        classes = (random.random(300) < 0.2).astype(np.int64)
        before, after = (classes ^ (random.random(300) < 0.1) for _ in range(2))
        scores = Scores(np.full((300, 1), 0.5), classes, np.ones(300))
        covered += cost_difference(scores, COSTS, before, after)["cheaper"] is None
    assert 90 <= covered < 100


def test_what_cannot_be_compared_is_refused_by_name(registry):
    frame = loans(100, seed=2)
    with pytest.raises(InputError, match="both sides would be version 1"):
        compare(frame, registry=registry)
    breakeven.policy(registry=registry, cost_fn=2)
    for data, terms, message in (
        (frame.drop("age"), {}, "age"),
        (frame.drop("status"), {}, "status"),
        (frame.with_columns(status=pl.lit("fine")), {}, "none of good, bad"),
        (frame, {"threshold": 0.3}, "keeps its own policy"),
        (frame, {"costs": REVIEW_COSTS}, "own choices"),
    ):
        with pytest.raises(InputError, match=message):
            compare(data, registry=registry, **terms)
    breakeven.policy(registry=registry, costs=REVIEW_COSTS)
    with pytest.raises(InputError, match="different classes or actions"):
        compare(frame, registry=registry)


def dated(rows, seed, days):
    """With the day before the month, and only `bad` ever recorded."""
    at = pl.Series(np.datetime64("2025-01-01") + np.random.default_rng(seed).choice(days, rows))
    frame = loans(rows, seed=seed).with_columns(at=at.dt.strftime("%d/%m/%Y"), loan=pl.row_index() + 10_000 * seed)
    return frame.with_columns(status=pl.when(pl.col("status") == "bad").then("status")), at


def test_a_table_is_read_with_the_dates_the_delay_and_the_assumption_of_training(tmp_path):
    options = {"time": "at", "id": "loan", "label_delay": "60d", "assume": "good", "derive": "season = month(at)"}
    model = breakeven.train(dated(800, 0, 365)[0], **LOANS, **options, model="logistic", folds=2, registry=tmp_path)
    # No day is past the 12th, so the file alone cannot tell the day from the month.
    frame, at = dated(400, 1, [day for start in (31, 90, 151, 243) for day in range(start, start + 12)])
    superseded = frame.head(50).with_columns(at=pl.lit("05/01/2025"), status=pl.lit("bad"))
    costs = costs_by_hand(model, frame.with_columns(pl.col("status").fill_null("good")))
    for delay, old in ((None, (at.dt.month() < 9).to_numpy()), ("0d", np.ones(400, bool))):
        rows = pl.concat([frame.filter(old), superseded.filter(old[:50]), frame.filter(~old)])
        result = compare(rows, baseline=1, candidate=1, label_delay=delay, registry=tmp_path)
        assert (result["rows"], result["candidate"]["cost"]["total"]) == (old.sum(), pytest.approx(costs[old].sum()))
        assert any("with no label count as good" in remark for remark in result["remarks"])


def test_a_fault_stops_a_comparison_only_in_a_column_that_it_uses(shared_registry):
    frame = loans(100, seed=2).with_columns(fee=pl.Series(["#DIV/0!", *map(str, range(99))]))
    options = {"name": "loans", "baseline": 1, "candidate": 1, "registry": shared_registry}
    assert compare(frame, **options)["rows"] == 100
    for use in ("cost_fp", "weight"):
        with pytest.raises(InputError, match="#DIV/0!"):
            compare(frame, **options, **{use: "fee"})
