import math

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss

import breakeven
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError
from breakeven.features.schema import Feature, Schema
from breakeven.training.families.bins import bin_indices, fine_bins
from breakeven.training.families.steps import step_path
from support.cards import line_for, lines_of, points_by_hand, train_card
from support.processes import cli
from support.samples import LOAN_OPTIONS, LOANS, grades, loans, loans_with_truth

FRAME = loans(4000).with_columns(
    age=pl.when((pl.col("status") == "good") & (pl.row_index() % 9 == 0)).then(-9999999).otherwise("age"),
    w=pl.row_index() % 3 + 1,
)


@pytest.fixture(scope="module")
def model():
    return train_card(FRAME, ignore="w")


@pytest.mark.parametrize("scale", [{}, {"points": 50, "odds": 2, "pdo": 2}])
def test_what_is_served_is_the_printed_card(scale):
    model = train_card(FRAME, ignore="w", optional=FRAME.columns, **scale)
    lines, rows = lines_of(model), FRAME.head(200).to_dicts()
    edges = [(own.feature, edge) for own in model.provenance.fit["card"].characteristics for edge in own.binning.edges]
    rows += [rows[0] | {name: x} for name, edge in edges for x in (edge, math.nextafter(edge, -math.inf))]
    rows += [dict.fromkeys(rows[0]), rows[0] | {"shop": "a new one"}, rows[0] | {"age": -9999998}]
    points, odds, pdo = ({"points": 600, "odds": 50, "pdo": 20} | scale).values()
    for row, served in zip(rows, model.predict(rows, reasons=9)["predictions"], strict=True):
        assert served["points"] == points_by_hand(lines, row)
        good_to_bad = odds * 2 ** ((served["points"] - points) / pdo)
        assert served["probability"] == pytest.approx(1 / (1 + good_to_bad), rel=1e-12)
        total = served["base"] + sum(reason["contribution"] for reason in served["reasons"])
        assert total == pytest.approx(-math.log(good_to_bad))


def test_bins_are_few_round_and_monotone(model):
    card = {own.feature: own for own in model.provenance.fit["card"].characteristics}
    for name, sign in (("amount", -1), ("age", 1), ("income", 1)):
        edges, ordinary = card[name].binning.edges, card[name].bins[: card[name].binning.ordinary]
        assert 1 <= len(edges) < 8
        assert all(float(f"{edge:.3g}") == edge for edge in edges)
        assert (sign * np.diff([own.points for own in ordinary]) > 0).all()
        assert (sign * np.diff([own.bad_rate for own in ordinary]) < 0).all()
    assert 30 in card["age"].binning.edges
    assert 2 <= len(card["shop"].binning.groups) <= 8


def test_a_code_and_a_gap_have_bins_of_their_own(model):
    lines = lines_of(model)
    code, youngest = line_for(lines, "age", -9999999), line_for(lines, "age", 18)
    assert (code["bin"], code["bad_rate"]) == ("code -9999999", 0)
    assert code["points"] > 50 > 0 > youngest["points"]
    assert line_for(lines, "income", None)["points"] < 0
    assert [line_for(lines, "amount", None)[name] for name in ("points", "count", "bad_rate")] == [0, 0, None]


def test_the_evidence_is_weighted_and_at_the_true_prevalence():
    model = train_card(FRAME, weight="w", prevalence=0.05)
    lines, rows = lines_of(model), FRAME[model.evidence.out_of_fold.positions]
    bad, weights = (rows["status"] == "bad").to_numpy(), rows["w"].to_numpy()
    for line in (line for line in lines if line["feature"] in ("income", "purpose") and line["bin"] != "unseen"):
        inside = np.array([line_for(lines, line["feature"], value) is line for value in rows[line["feature"]]])
        goods, bads = (weights[inside & side].sum() / weights[side].sum() for side in (~bad, bad))
        assert line["count"] == inside.sum()
        assert line["share"] == pytest.approx(0.95 * goods + 0.05 * bads)
        assert line["bad_rate"] == pytest.approx(0.05 * bads / line["share"])
        assert line["weight_of_evidence"] == pytest.approx(math.log(goods / bads))
    test = model.evidence.test
    assert np.average(test.probabilities[:, 0], weights=test.weights) == pytest.approx(0.05, abs=0.006)


def test_weights_move_the_points():
    frame = loans(2000).with_columns(w=pl.when(pl.col("owner") & (pl.col("status") == "bad")).then(12).otherwise(1))
    plain, weighted = (lines_of(train_card(frame, **own)) for own in ({"ignore": "w"}, {"weight": "w"}))
    assert line_for(plain, "owner", True)["points"] > 0 > line_for(weighted, "owner", True)["points"]


def test_the_card_comes_close_to_the_truth():
    frame, truth = loans_with_truth(6000, seed=3)
    served, bad = train_card(loans(6000)).score(frame)["probability"], frame["status"] == "bad"
    assert log_loss(bad, served) < 1.03 * log_loss(bad, truth)


def test_a_direction_is_held_against_the_data():
    model = train_card(loans(2000), decreasing="amount", increasing=["age", "income"])
    for name, sign in (("amount", -1), ("age", 1), ("income", 1)):
        served = model.score([model.example() | {name: x} for x in np.geomspace(1, 9000, 300)])["probability"]
        assert (sign * np.diff(served) >= 0).all()


def test_hundreds_of_levels_of_noise_earn_next_to_nothing():
    noise = np.random.default_rng(1).integers(0, 400, 4000)
    model = train_card(loans(4000).with_columns(branch=pl.Series([f"b{n}" for n in noise])), keep="branch")
    assert all(abs(line["points"]) <= 3 for line in lines_of(model) if line["feature"] == "branch")


def test_points_stay_exact_where_probabilities_run_out():
    x = np.random.default_rng(0).normal(size=(3000, 30)).round(2)
    frame = pl.DataFrame(x).with_columns(status=pl.Series(np.where(x.sum(axis=1) > 0, "bad", "good")))
    model, worst = train_card(frame), dict.fromkeys(frame.columns, 9.0)
    (served,) = model.predict(worst)["predictions"]
    assert served["probability"] == 1 - 1e-15
    assert served["points"] == points_by_hand(lines_of(model), worst)


def test_the_solver_finds_the_constrained_optimum():
    random = np.random.default_rng(0)
    x = random.integers(0, 4, (3000, 2)).astype(float)
    x[:, 1] += x[:, 0]
    y, weights = (random.random(3000) < expit(x[:, 0] - 0.6 * x[:, 1])).astype(np.int64), random.uniform(0.5, 1.5, 3000)
    rows = Rows(Schema((Feature("a", "number"), Feature("b", "number"))), ("0", "1"), x, y, weights)
    fine = [fine_bins(rows, at, way) for at, way in enumerate((1, -1))]
    ((intercept, terms),) = step_path(rows, fine, [0.0])
    ours = intercept + sum(term.values[bin_indices(term.binning, own)] for term, own in zip(terms, x.T, strict=True))
    steps = [own.direction * (x[:, at] >= edge) for at, own in enumerate(fine) for edge in own.binning.edges]
    design = np.column_stack([np.ones(3000), *steps])

    def loss(margins):
        return weights @ np.logaddexp(0, (1 - 2 * y) * margins)

    bounds = [(None, None)] + [(0, None)] * len(steps)
    best = minimize(lambda b: loss(design @ b), np.zeros(len(bounds)), bounds=bounds, tol=1e-12)
    assert len(steps) > 4
    assert loss(ours) == pytest.approx(best.fun, abs=0.05)


def test_a_default_run_says_what_readability_costs(tmp_path):
    x = np.random.default_rng(0).normal(size=(800, 2)).round(2)
    frame = pl.DataFrame(x).with_columns(status=pl.Series(np.where(x[:, 0] * x[:, 1] > 0.2, "bad", "good")))
    frame.write_csv(data := tmp_path / "crossed.csv")
    shown = cli("train", data, *LOAN_OPTIONS, "--folds", 2, "--registry", tmp_path / "models").out
    record = breakeven.load(registry=tmp_path / "models").provenance
    costs = {entry["name"]: entry["cost_per_row"] for entry in record.candidates}
    assert record.readability.per_row == pytest.approx(costs["scorecard"] - costs[record.chosen])
    assert 0 < record.readability.interval[0] < record.readability.per_row
    assert f"the scorecard costs {record.readability.per_row:.4g} a row more than {record.chosen}" in shown


def test_it_is_a_candidate_wherever_a_direction_is_held():
    model = breakeven.train(loans(300), **LOANS, increasing="amount", folds=2, registry=None)
    assert {entry["family"] for entry in model.provenance.candidates} == {"scorecard", "boosting"}


def test_recalibration_moves_the_base_and_keeps_the_card_true(tmp_path):
    old = train_card(loans(2000), tmp_path)
    safer = loans(6000, seed=8).filter((pl.col("status") == "good") | (pl.row_index() % 4 == 0))
    breakeven.retrain(safer, registry=tmp_path, calibration_only=True)
    new, rows = breakeven.load(registry=tmp_path, version=2), safer.head(50).to_dicts()
    assert lines_of(new)[1:] == lines_of(old)[1:]
    # A quarter of the odds of being bad is two doublings.
    assert lines_of(new)[0]["points"] - lines_of(old)[0]["points"] == pytest.approx(40, abs=5)
    for row, served in zip(rows, new.predict(rows)["predictions"], strict=True):
        assert served["points"] == points_by_hand(lines_of(new), row)
        assert served["probability"] == pytest.approx(1 / (1 + 50 * 2 ** ((served["points"] - 600) / 20)))


def test_three_classes_are_refused():
    with pytest.raises(InputError, match=r"scorecard.* needs two classes"):
        breakeven.train(grades(), target="grade", model="scorecard", registry=None)
