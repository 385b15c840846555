import numpy as np
import polars as pl
import pytest
from scipy.stats import beta

import breakeven
from breakeven.errors import InputError
from support.processes import cli
from support.samples import loans_with_truth

ROWS, TRUTH = loans_with_truth(3000, seed=9)
NOISY = np.log(TRUTH / (1 - TRUTH)) + np.random.default_rng(0).normal(0, 4, len(TRUTH))
BAD = (ROWS["status"] == "bad").to_numpy()
BAND = np.digitize(NOISY, [-5, -2, 0, 3])


@pytest.fixture(scope="module")
def flagged(shared_registry):
    return (breakeven.load("loans", registry=shared_registry).score(ROWS)["label"] == "bad").to_numpy()


@pytest.fixture
def against(shared_registry):
    def compare(values, name="loans", rows=ROWS, **options):
        frame = rows.with_columns(old=pl.Series(values))
        return breakeven.compare(frame, name, baseline_score="old", registry=shared_registry, **options)

    return compare


def cost(flags):
    """`flags` may be chances."""
    return 0.25 * flags * ~BAD + (1 - flags) * BAD


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_flags_as_many_rows_and_the_swap_sets_explain_the_money(sign, against, flagged):
    result, theirs = against(600 + sign * 20 * NOISY), np.sort(NOISY)[-flagged.sum()] <= NOISY
    gaps = cost(flagged * 1.0) - cost(theirs * 1.0)
    assert result["baseline"]["rates"]["flag_rate"] == pytest.approx(flagged.mean())
    assert result["baseline"]["cost"]["total"] == pytest.approx(cost(theirs * 1.0).sum())
    margin = 1.96 * gaps.std() * len(gaps) ** 0.5
    assert result["difference"]["total_interval"] == pytest.approx(gaps.sum() + np.array([-1, 1]) * margin, rel=0.06)
    assert (result["cheaper"], result["changed"]) == ("candidate", (theirs != flagged).sum())
    for name, inside in (("swap_in", theirs & ~flagged), ("swap_out", flagged & ~theirs)):
        swap, bads = result[name], BAD[inside].sum()
        assert (swap["rows"], swap["bad_rate"]) == (inside.sum(), pytest.approx(BAD[inside].mean()))
        assert swap["difference"] == pytest.approx(gaps[inside].sum())
        jeffreys = beta(bads + 0.5, inside.sum() - bads + 0.5).interval(0.95)
        assert swap["bad_rate_interval"] == pytest.approx(jeffreys, abs=0.008)
    assert f"a higher old is taken as {'riskier' if sign > 0 else 'safer'}, as it ranks" in result["remarks"]


def test_a_direction_that_is_given_is_kept(against):
    assert against(NOISY, high_is_good=True)["baseline"]["auc"] == pytest.approx(1 - against(NOISY)["baseline"]["auc"])


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["A", "B", "C", "D", "E"], {}),
        (["R12", "R11", "R10", "R9", "R2"], {}),
        (["AAA", "AA", "A", "BBB", "B"], {}),
        (["AAA", "AA", "A", "BBB", "B"], {"baseline_order": "aaa, AA, A, BBB, BB, B"}),
        ([3, 1, 2, 5, 4], {"baseline_order": [3, 1, 2, 5, 4]}),
    ],
)
def test_a_grade_at_the_cutoff_is_shared_out_whatever_the_rows_order(names, options, against, flagged):
    worse, same = (np.array([compare(BAND, own).sum() for own in range(5)])[BAND] for compare in (np.greater, np.equal))
    chances, order = ((flagged.sum() - worse) / same).clip(0, 1), np.argsort(BAD)
    assert ((chances > 0) & (chances < 1)).sum() > 300
    result = against(np.array(names)[BAND][order], rows=ROWS[order], **options)
    assert result["baseline"]["cost"]["total"] == pytest.approx(cost(chances).sum())
    assert result["swap_in"]["rows"] == result["swap_out"]["rows"] == round(chances[~flagged].sum())
    assert result["swap_in"]["bad_rate"] == pytest.approx(np.average(BAD[~flagged], weights=chances[~flagged]))
    assert np.sum(result["baseline"]["confusion_matrix"]["counts"], axis=1).tolist() == [(~BAD).sum(), BAD.sum()]
    assert any("flatters it" in remark for remark in result["remarks"]) == (names[0] == "AAA" and not options)


def test_rows_with_no_score_are_left_out_of_both_sides(against):
    scores = (600 - 20 * NOISY).round()
    kept = against(scores[300:], rows=ROWS[300:])
    texts = [None] * 100 + ["NO HIT"] * 100 + ["9999"] * 100 + [f"{own:.0f}" for own in scores[300:]]
    result = against(texts, missing="no hit")
    assert (result["rows"], result["difference"], result["candidate"]) == (2700, kept["difference"], kept["candidate"])
    assert "left out: 200 row(s) with no old" in result["remarks"]


def test_with_three_actions_each_gets_the_same_share(against):
    result = against(BAND, "review")
    theirs, ours = (
        np.sum(result[side]["confusion_matrix"]["weighted_counts"], 0) for side in ("baseline", "candidate")
    )
    assert theirs == pytest.approx(ours)
    counts = np.array(result["baseline"]["confusion_matrix"]["weighted_counts"])
    assert (np.diff(counts[1] / counts.sum(axis=0)) > 0).all()


def test_weights_and_a_good_positive_class(against, tmp_path):
    frame, _ = loans_with_truth(600)
    options = {"target": "status", "model": "logistic", "registry": tmp_path, "folds": 2}
    breakeven.train(frame, name="bad", positive="bad", cost_fp=0.25, cost_fn=1, **options)
    breakeven.train(frame, name="good", positive="good", cost_fp=1, cost_fn=0.25, favourable="good", **options)
    rows = ROWS.with_columns(old=pl.Series(NOISY), w=pl.row_index() % 4 + 1)
    given = {"baseline_score": "old", "high_is_good": False, "weight": "w", "registry": tmp_path}
    usual, turned = (breakeven.compare(rows, name, **given) for name in ("bad", "good"))
    assert usual["swap_in"]["share"] == pytest.approx(usual["swap_out"]["share"])
    for name in ("swap_in", "swap_out"):
        assert turned[name]["bad_rate"] == pytest.approx(usual[name]["bad_rate"], abs=0.01)


def test_two_versions_have_swap_sets_too(registry, flagged):
    looser = (breakeven.policy(registry=registry, threshold=0.5).score(ROWS)["label"] == "bad").to_numpy()
    result, inside = breakeven.compare(ROWS, registry=registry), flagged & ~looser
    assert (result["swap_in"]["rows"], result["swap_in"]["bad_rate"]) == (
        inside.sum(),
        pytest.approx(BAD[inside].mean()),
    )
    assert result["swap_in"]["difference"] == pytest.approx(result["difference"]["total"])
    assert (result["swap_out"]["rows"], result["swap_out"]["bad_rate"]) == (0, None)


def test_the_command(registry, tmp_path):
    ROWS.with_columns(old=pl.Series(np.array(list("ABCDE"))[BAND])).write_csv(file := tmp_path / "rows.csv")
    arguments = "compare", file, "--baseline-score", "OLD", "--registry", registry
    shown = cli(*arguments).out
    assert all(words in shown for words in ("OLD (baseline)", "swap-in", "swap-out", "Version 1 is cheaper", "tie at"))
    assert cli(*arguments, "--json").json()["baseline"]["version"] is None


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (BAND * 0, {}, "two values or more"),
        (BAND, {"baseline": 1}, "is the baseline"),
        (BAND, {"baseline_order": "0,1,2"}, "lacks: 3, 4"),
        (BAND, {"name": "grades"}, "separates two classes"),
        ([f"x{n}y" for n in range(len(BAND))], {}, "at most 100 grades"),
    ],
)
def test_refusals(values, options, message, against):
    with pytest.raises(InputError, match=message):
        against(values, **options)
