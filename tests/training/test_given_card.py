"""`--card`: a scorecard that is written, edited and read back."""

import csv
import math
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import breakeven
from breakeven.errors import InputError
from support.cards import line_for, lines_of, points_by_hand, train_card
from support.processes import cli
from support.samples import LOAN_OPTIONS, loans

ODD = {"car": 'car, "used"', "Home": "[home]", "travel": "=1+1"}
FRAME = loans(3000).with_columns(
    pl.col("purpose").replace(ODD),
    age=pl.when((pl.col("status") == "good") & (pl.row_index() % 9 == 0)).then(-9999999).otherwise("age"),
)
PLAIN, FACTOR = loans(3000), 20 / math.log(2)
AMOUNTS = ["below 700", "from 700 to below 1500", "from 1500"]


def card(text):
    return [dict(zip(("feature", "bin", "points"), line.split("|"), strict=False)) for line in text.split(";")]


def bins(feature, labels, points=None):
    cells = zip(labels, points or [None] * len(labels), strict=True)
    return [{"feature": feature, "bin": label, "points": given} for label, given in cells]


def points_of(model, feature):
    return {line["bin"]: line["points"] for line in lines_of(model) if line["feature"] == feature}


def in_sql(registry, frame, version):
    sql = breakeven.scorecard(registry=registry, version=version)["sql"]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE cases ({', '.join(frame.columns)})")
        database.executemany(f"INSERT INTO cases VALUES ({', '.join('?' * frame.width)})", frame.rows())
        return [points for (points,) in database.execute(f"SELECT {sql} FROM cases")]


INCUMBENT = [
    *bins("amount", AMOUNTS, [90, 60, 20]),
    *bins("owner", ["in true", "in false"], [70, 30]),
    *bins("income", ["below 45", "from 45"], [10, 40]),
]


def test_a_card_that_is_written_and_read_back_gives_the_same_points(tmp_path):
    options = {"derive": "`-burden` = amount / income", "optional": FRAME.columns, "name": "loans"}
    first = train_card(FRAME, tmp_path, feature=["age", "purpose", "shop", "owner", "-burden"], **options)
    breakeven.scorecard(registry=tmp_path, output=tmp_path / "card.csv")
    second = train_card(FRAME, tmp_path, card=tmp_path / "card.csv", **options)
    assert lines_of(second) == lines_of(first)
    rows = pl.concat([FRAME, FRAME.head(1).with_columns(shop=pl.lit("new")), FRAME.clear(1)]).drop("status")
    assert second.score(rows)["points"].to_list() == first.score(rows)["points"].to_list() == in_sql(tmp_path, rows, 2)


def test_a_card_that_a_spreadsheet_sorted_and_saved_is_the_same_card(tmp_path):
    lines = [
        ["Points", "Note", " BIN", "Feature"],
        *([f"{r['points']},0", "", r["bin"], r["feature"]] for r in INCUMBENT),
    ]
    with (tmp_path / "card.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([lines[0], *sorted(lines[1:]), [""] * 4])
    saved, clean = (train_card(PLAIN, card=source) for source in (tmp_path / "card.csv", INCUMBENT))
    assert saved.score(PLAIN)["points"].equals(clean.score(PLAIN)["points"])


def test_the_bins_of_the_released_format_are_read():
    old = bins("purpose", ["in ['car', 'Home']", "in ['travel']", "missing or unseen"], [5, -20, -3])
    assert points_of(train_card(PLAIN, card=old), "purpose") == {
        "in car, Home": 5,
        "in travel": -20,
        "unseen": -3,
        "missing": -3,
    }


@pytest.mark.parametrize("weighted", [False, True])
def test_empty_points_are_those_of_a_logistic_regression(weighted):
    frame = PLAIN.with_columns(w=pl.row_index() % 3 + 1 if weighted else 1)
    model = train_card(frame, weight="w", card=[*bins("amount", AMOUNTS), *bins("owner", ["in true", "in false"])])
    rows = frame[model.evidence.out_of_fold.positions]
    design = rows.select(a=pl.col("amount") >= 700, b=pl.col("amount") >= 1500, c="owner").to_numpy()
    reference = LogisticRegression(C=1e9).fit(design, rows["status"] == "bad", rows["w"])
    expected = 600 - FACTOR * (math.log(50) + reference.decision_function(design))
    assert model.schema.names == ("amount", "owner")
    assert model.score(rows)["points"].to_numpy() == pytest.approx(expected, abs=1.5)


def test_given_points_stay_and_the_rest_are_fitted_around_them():
    given = [*bins("amount", AMOUNTS, [25, None, -25]), *bins("owner", ["in true", "in false"]), *card("(base)||520")]
    model = train_card(PLAIN, card=given)
    assert [points_of(model, "amount")[label] for label in AMOUNTS[::2]] == [25, -25]
    assert lines_of(model)[0]["points"] == 520
    rows = PLAIN[model.evidence.out_of_fold.positions]
    served = model.score(rows).with_columns(rows["owner"], bad=rows["status"] == "bad")
    assert served["probability"].to_numpy() == pytest.approx(1 / (1 + 50 * 2 ** ((served["points"] - 600) / 20)))
    # At the maximum of the likelihood, each fitted bin has as many bad rows as it predicts.
    for _, predicted, observed in served.group_by("owner").agg(pl.col("probability", "bad").mean()).rows():
        assert predicted == pytest.approx(observed, abs=0.01)


def test_fitted_points_are_at_the_true_prevalence():
    model = train_card(PLAIN, card=bins("amount", AMOUNTS, [20, None, None]), prevalence=0.02)
    scores = model.evidence.out_of_fold
    assert np.average(scores.probabilities[:, 0], weights=scores.weights) == pytest.approx(0.02, rel=0.05)
    assert not any("do not suit" in remark for remark in model.provenance.remarks)


def test_points_on_another_scale_are_pointed_out():
    model = train_card(PLAIN, card=bins("amount", AMOUNTS, [200, None, -200]))
    assert any("do not suit the scale" in remark for remark in model.provenance.remarks)


def test_values_without_a_row_get_average_points():
    given = [*bins("income", ["below 45", "from 45"], [10, 40]), *bins("purpose", ["in car", "in travel"], [30, 0])]
    model = train_card(PLAIN, card=given)
    rows = PLAIN[model.evidence.out_of_fold.positions]
    income = math.floor(10 + 30 * (rows["income"] >= 45).mean())
    purpose = math.floor(30 * (rows["purpose"] == "car").sum() / rows["purpose"].is_in(["car", "travel"]).sum())
    served = model.score([{"income": None, "purpose": level} for level in (None, "Home", "new")])["points"]
    assert served.to_list() == [income + purpose] * 3
    assert any("level of purpose that no bin lists" in remark for remark in model.provenance.remarks)


def test_a_direction_holds_across_given_and_fitted_points():
    labels = ["below 25", "from 25 to below 30", "from 30 to below 50", "from 50 to below 200", "from 200"]
    free = train_card(PLAIN, card=bins("age", labels, [None, -60, None, None, None]))
    held = train_card(PLAIN, card=bins("age", labels, [None, -60, None, None, None]), increasing="age")
    assert np.diff([points_of(free, "age")[label] for label in labels]).max() > 0
    assert np.diff([points_of(held, "age")[label] for label in labels]).max() <= 0
    assert points_of(held, "age")[labels[1]] == -60
    with pytest.raises(InputError, match=r"row 2.*row 0, against --decreasing amount"):
        train_card(PLAIN, card=bins("amount", AMOUNTS, [25, None, -25]), decreasing="amount")


def test_an_imported_card_keeps_its_points_and_gives_reasons(tmp_path):
    codes = {"reasons": {"R1": {"text": "The amount is high", "features": ["amount"]}}}
    model = train_card(PLAIN, tmp_path, card=INCUMBENT, reason_codes=codes)
    rows = PLAIN[model.evidence.out_of_fold.positions]
    points = model.score(rows)["points"].to_numpy()
    reference = LogisticRegression(C=1e9, tol=1e-9).fit(points[:, None], rows["status"] == "bad")
    assert model.score(rows)["probability"].to_numpy() == pytest.approx(
        expit(reference.decision_function(points[:, None])), abs=0.003
    )
    (served,) = model.predict({"amount": 5000, "owner": True, "income": 60}, reasons=3)["predictions"]
    assert (served["points"], served["reasons"][0]["code"]) == (20 + 70 + 40, "R1")
    scale = breakeven.scorecard(registry=tmp_path)
    odds = scale["odds"] * 2 ** ((served["points"] - scale["points"]) / scale["pdo"])
    assert served["probability"] == pytest.approx(1 / (1 + odds))


@pytest.mark.parametrize("calibration_only", [False, True])
def test_retraining_never_moves_an_imported_cards_points(tmp_path, calibration_only):
    rules = {"rules": {"low": {"when": "points <= 100", "then": "bad"}}}
    pl.DataFrame(INCUMBENT).write_csv(path := tmp_path / "card.csv")
    old = train_card(PLAIN, tmp_path / "models", card=path, rules=rules)
    path.unlink()
    safer = loans(6000, seed=8).filter((pl.col("status") == "good") | (pl.row_index() % 2 == 0))
    breakeven.retrain(safer, registry=tmp_path / "models", calibration_only=calibration_only)
    new = breakeven.policy(registry=tmp_path / "models", version=2, grades="A=0.1,B=1")
    served = new.score(safer)
    assert served["points"].equals(old.score(safer)["points"])
    assert served["probability"].mean() == pytest.approx((safer["status"] == "bad").mean(), abs=0.01)
    assert served["rule"].is_not_null().equals(served["points"] <= 100, check_names=False)


def test_an_edited_card_survives_retraining_on_rows_that_lack_a_level(tmp_path):
    given = [*bins("amount", AMOUNTS, [25, None, -25]), *bins("purpose", ["in car, Home", "in travel"], [None, 10])]
    old = train_card(PLAIN, tmp_path, card=[*given, *card("(base)||510")], name="loans")
    for seed in (1, 2):
        safer = loans(3000, seed).filter(
            pl.col("purpose") != "travel", (pl.col("status") == "good") | (pl.row_index() % 2 == 0)
        )
        new = breakeven.retrain(safer, registry=tmp_path).model
        breakeven.promote(registry=tmp_path, version=new.version, force=True)
    assert new.provenance.spec.card == old.provenance.spec.card
    assert (points_of(new, "purpose")["in travel"], points_of(new, "amount")["from 1500"]) == (10, -25)
    assert new.score(safer)["probability"].mean() == pytest.approx((safer["status"] == "bad").mean(), abs=0.015)
    for row, served in zip(safer.head(20).to_dicts(), new.score(safer.head(20))["points"], strict=True):
        assert served == points_by_hand(lines_of(new), row)


def test_the_shown_config_trains_the_same_card(tmp_path):
    PLAIN.write_csv(data := tmp_path / "loans.csv")
    pl.DataFrame([*INCUMBENT, *bins("age", ["below 30", "from 30"])]).write_csv(tmp_path / "card.csv")
    registry = ["--registry", tmp_path / "models"]
    cli("train", data, *LOAN_OPTIONS, "--card", tmp_path / "card.csv", *registry)
    assert "from 700 to below 1500" in cli("show", *registry).out
    (tmp_path / "again.toml").write_text(cli("show", "--config", *registry).out)
    cli("train", data, "--config", tmp_path / "again.toml", *registry)
    first, second = (breakeven.load(registry=registry[1], version=version) for version in (1, 2))
    assert lines_of(first) == lines_of(second)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age|below 30;age|from 25", r'line 3: "from 25" of age overlaps "below 30" on line 2'),
        ("age|below 30;age|from 35", r"line 3: .* leaves a gap"),
        ("age|from 30 to below 40;age|from 40", r"line 2: .*gap.* below 30"),
        ("age|below 30;age|from 30 to below 40", r"line 3: .*gap.* from 40"),
        ("age|from 40 to below 30", r"line 2: .*holds no number"),
        ("age|under 30", r"line 2: .*is not a bin"),
        ("age|below 1,500", r"line 2: .*1,500 for a number"),
        ("age|any number;age|missing;age|Missing", r"line 4: missing of age is on line 3 too"),
        ("age|any number|2.5", r"line 2: the points \"2.5\" must be"),
        ("age|missing", r"line 2: age needs"),
        ("age|in 20, 30", r"line 2: .*read as numbers.*categorical"),
        ("purpose|below 3;purpose|from 3", r"line 2: .*bins of numbers"),
        ("purpose|in car;purpose|in travel, CAR", r'line 3: the level "car" of purpose is on line 2 too'),
        ("purpose|in car;purpose|in trvel", r'line 3: the data has no level "trvel"'),
        ("age|any number;height|any number", r'line 3: "height" is not a column'),
        ("age|below 30;agee|from 30", r'line 3: "agee" is not a column'),
        ("age|any number;|missing", r"line 3: each row needs a feature"),
        ("status|in good;status|in bad", r"line 2: status cannot be a feature \(target\)"),
        ("(base)||5;age|any number;(base)||6", r"line 4: line 2 is already"),
        ("age|below 30|50;age|from 30|0", r"more points on the card do not mean less risk"),
    ],
)
def test_a_faulty_card_is_refused_by_line(text, message, tmp_path):
    pl.DataFrame([{"feature": "", "bin": "", "points": None} | row for row in card(text)]).write_csv(
        tmp_path / "card.csv"
    )
    with pytest.raises(InputError, match=message):
        train_card(PLAIN, card=tmp_path / "card.csv")


def test_a_named_feature_stays_on_an_automatic_card():
    frame = PLAIN.with_columns(noise=pl.row_index() % 2 * 1e-3 + (pl.row_index() == 7))
    assert points_of(train_card(frame, feature=["amount", "noise"]), "noise")


def test_automatic_bins_hold_thirty_rows_or_get_average_points():
    coded = (pl.col("status") == "bad") & (pl.col("status").eq("bad").cum_sum() <= 5)
    lines = lines_of(train_card(loans(1000).with_columns(age=pl.when(coded).then(-9999999).otherwise("age"))))
    assert min(line["count"] for line in lines if line["bin"].startswith(("below", "from", "in "))) >= 30
    assert abs(line_for(lines, "age", -9999999)["points"]) <= 1


@pytest.mark.parametrize("fixed", range(3))
def test_fixing_one_bin_leaves_the_features_other_bins_alone(fixed):
    free = points_of(train_card(PLAIN, card=bins("amount", AMOUNTS)), "amount")
    wanted = {label: free[label] - 30 * (label == AMOUNTS[fixed]) for label in AMOUNTS}
    given = [wanted[label] if label == AMOUNTS[fixed] else None for label in AMOUNTS]
    model = train_card(PLAIN, card=bins("amount", AMOUNTS, given))
    assert {label: points_of(model, "amount")[label] for label in AMOUNTS} == wanted
    assert model.score(PLAIN)["probability"].mean() == pytest.approx((PLAIN["status"] == "bad").mean(), abs=0.01)


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ([*INCUMBENT[:-1], INCUMBENT[-1] | {"points": None}], "no points on row 6, so it is not imported"),
        (bins("income", ["below 45", "from 45"]), "income has no `missing` row"),
        (bins("age", ["below 79.5", "from 79.5"]), 'the bin "from 79.5" of age has 0 training rows'),
    ],
)
def test_what_a_modeller_may_have_overlooked_is_noted(rows, note):
    assert any(note in remark for remark in train_card(PLAIN, card=rows).provenance.remarks)


def test_a_spreadsheets_rounding_error_is_no_fraction():
    model = train_card(PLAIN, card=bins("amount", AMOUNTS, ["19.999999999999996", "0", "-70.00000000000001"]))
    assert [points_of(model, "amount")[label] for label in AMOUNTS] == [20, 0, -70]


def test_a_card_in_another_encoding_gets_advice_that_applies_to_it(tmp_path):
    (tmp_path / "card.csv").write_bytes("feature,bin,points\npurpose,in café,\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"not UTF-8 text\. Save the card's sheet alone, as CSV in UTF-8$"):
        train_card(PLAIN, card=tmp_path / "card.csv")


def test_an_imported_card_has_no_scale_to_set(tmp_path):
    train_card(PLAIN, tmp_path, card=INCUMBENT)
    with pytest.raises(InputError, match="scale is fitted to its points, so leave out pdo"):
        breakeven.policy(registry=tmp_path, pdo=40)


def test_sql_reads_a_percentage_as_the_service_does_and_gives_null_for_other_text(tmp_path):
    frame = PLAIN.select("status", used=pl.format("{}.70%", "age"))
    model = train_card(frame, tmp_path, card=bins("used", ["below 0.407", "from 0.407"]))
    assert in_sql(tmp_path, frame, 1) == model.score(frame)["points"].to_list()
    assert in_sql(tmp_path, pl.DataFrame({"used": ["$1,200", "5-", "high"]}), 1) == [None] * 3


@pytest.mark.parametrize("options", [{}, {"model": "logistic"}, {"card": [*bins("amount", AMOUNTS)]}])
def test_with_folds_in_time_the_table_of_cutoffs_is_that_of_the_served_model(options):
    # The earliest rows are safer, so the first folds underrate the risk and the final fit does not.
    frame = PLAIN.with_row_index("day").filter(
        (pl.col("day") > 700) | (pl.col("status") == "good") | (pl.col("day") % 3 == 0)
    )
    model = train_card(frame, time="day", **options)
    scores = model.evidence.out_of_fold
    served = model.score(frame[scores.positions])
    assert model.threshold()["flag_rate"] == pytest.approx((served["label"] == "bad").mean(), abs=0.002)
    if "card" not in options:
        assert served["probability"].mean() == pytest.approx(scores.classes.mean(), abs=0.005)
