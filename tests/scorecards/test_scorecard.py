import math
import re
import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import polars as pl
import psycopg
import pytest

import breakeven
from breakeven.features.schema import Schema, Variable
from breakeven.report.page import render
from breakeven.scorecards.sql_columns import requiring
from breakeven.scorecards.sql_formulas import Translator
from support.cards import points_by_hand, train_card
from support.decimals import DECIMAL_FORMULAS, decimal_cases
from support.postgres import running_postgres
from support.processes import cli
from support.samples import loans

NAME, FORMULA = 'it\'s "a\\b" */ 100%; --', "=cmd|x"
LEVELS = ["O'Brien", "back\\slash\\", 'say "hi"', "Łódź", "Straße", "=1+1", "a, b", "'); DROP TABLE t; --"]
TYPES = {
    NAME: "TEXT",
    FORMULA: "INTEGER",
    "ratio": "DOUBLE PRECISION",
    "bureau": "TEXT",
    "owner": "BOOLEAN",
    "flag": "INTEGER",
    "mcc": "NUMERIC(12, 6)",
    "release": "TEXT",
}
NO_SUCH_COLUMN = (sqlite3.OperationalError, psycopg.errors.UndefinedColumn)
LOAN_TYPES = {"amount": "NUMERIC(12, 2)", "age": "INTEGER", "income": "DOUBLE PRECISION", "owner": "BOOLEAN"}
LOAN_TYPES |= {"purpose": "TEXT", "shop": "TEXT"}
OTHER_VALUES = {
    NAME: [
        *map(str.upper, LEVELS),
        *map(str.lower, LEVELS),
        " O'Brien\t",
        "Ło\u0301dz\u0301",
        "OBrien",
        "",
        "N/A",
        "x",
    ],
    FORMULA: [-9999999, -9999998, -1, 10**9],
    "ratio": [-999.0, -998.9, 1e300, -1e300, math.nan],
    "bureau": ["NO HIT", " no hit ", "NA", "", "-999", " 650 ", "6.5e2"],
    "owner": [True, False],
    "flag": [0, 1, 2],
    "mcc": [Decimal("5411.000000"), Decimal("2.500000"), Decimal("70.000000"), Decimal(7), Decimal(54110)],
    "release": ["4.1", "4.10", "4.100", "5.0", "5.00", "5", "50"],
}


def awkward(rows=6000):
    random = np.random.default_rng(0)
    level, kind, release = (random.integers(0, n, rows) for n in (len(LEVELS), 3, 3))
    age, ratio, bureau = random.integers(18, 80, rows), random.normal(0, 0.3, rows), random.integers(300, 900, rows)
    owner, flag, coded, gap, no_hit = random.random((5, rows)) < np.array([[0.5], [0.5], [0.1], [0.1], [0.1]])
    logit = level % 2 * 1.5 + kind - release + owner - flag + 3 * ratio * ~gap + 2 * gap - 1.5
    logit += np.where(coded, 2, (50 - age) / 20) + np.where(no_hit, 2, (600 - bureau) / 200)
    return pl.DataFrame(
        {
            NAME: np.array(LEVELS)[level],
            FORMULA: np.where(coded, -9999999, age),
            "ratio": np.where(gap, -999, ratio),
            "bureau": np.where(no_hit, "NO HIT", bureau.astype(str)),
            "owner": owner,
            "flag": flag,
            "mcc": np.array([5411, 2.5, 70])[kind],
            "release": np.array(["4.1", "4.10", "5"])[release],
            "status": np.where(random.random(rows) < 1 / (1 + np.exp(-logit)), "bad", "good"),
        }
    )


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    path, reading = tmp_path_factory.mktemp("cards"), breakeven.ReadOptions(categorical=["mcc", "release"])
    train_card(awkward(), path, name="awkward", missing=[-999, "bureau=NO HIT"], reading=reading)
    breakeven.policy("awkward", registry=path, optional=list(TYPES))
    train_card(loans(2000), path, name="loans")
    return path


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request):
    if request.param == "sqlite":
        with closing(sqlite3.connect(":memory:")) as connection:
            yield connection
    else:
        with running_postgres() as server, psycopg.connect(server.new_database(), autocommit=True) as connection:
            yield connection


def points_in(database, sql, types, rows):
    lite = isinstance(database, sqlite3.Connection)
    columns = ", ".join('"{}" {}'.format(name.replace('"', '""'), kind) for name, kind in types.items())
    database.execute("DROP TABLE IF EXISTS t")
    database.execute(f"CREATE TABLE t (place INTEGER, {columns})")
    cells = [[at, *(row[name] for name in types)] for at, row in enumerate(rows)]
    cells = [[str(cell) if isinstance(cell, Decimal) else cell for cell in row] for row in cells]
    marks = ", ".join(["?" if lite else "%s"] * (len(types) + 1))
    database.cursor().executemany(f"INSERT INTO t VALUES ({marks})", cells)
    return [points for (points,) in database.execute(f"SELECT {sql} AS points FROM t ORDER BY place")]


@pytest.mark.parametrize("version", [1, 2], ids=["required", "optional"])
def test_the_sql_gives_the_services_points(cards, database, version, tmp_path):
    model = breakeven.load("awkward", registry=cards, version=version)
    card = {own.feature: own for own in model.provenance.fit["card"].characteristics}
    assert card.keys() == TYPES.keys()
    rows = awkward(300).with_columns(pl.col("flag").cast(int)).drop("status").to_dicts()
    others = {name: [None, *values] for name, values in OTHER_VALUES.items()}
    others["ratio"] += [x for edge in card["ratio"].binning.edges for x in (edge, math.nextafter(edge, -9))]
    others[FORMULA] += [int(edge) - less for edge in card[FORMULA].binning.edges for less in (0, 1)]
    others["bureau"] += [f"{edge - less:g}" for edge in card["bureau"].binning.edges for less in (0, 0.5)]
    rows += [rows[0] | {name: value} for name, values in others.items() for value in values]
    named = ("--name", "awkward", "--version", version, "--registry", cards)
    assert cli("scorecard", *named, "--output", tmp_path / "c.sql").status == 0
    sent = [{name: None if value != value else value for name, value in row.items()} for row in rows]
    served = model.score(sent)["points"].to_list()
    assert (None in served) == (version == 1)
    assert points_in(database, (tmp_path / "c.sql").read_bytes().decode(), TYPES, rows) == served


DERIVED = {
    "burden": "amount / (age - 18) / 2",
    "curve": "log(income - 30) + sqrt(income - 25) + (income - 40) ** 2 / 900 - abs(-income) / 1e3",
    "power": "(age - 40) ** (0.5 if owner else -1)",
    "risky": "purpose in ['travel', \"it's\"] or not owner and age < 30",
    "capped": "min(max(age, 25), 33, 100 - income) + missing(purpose) - (purpose != 'CAR') + (age in [19, 20])",
    "band": "'young' if age < 30 else 'Owner' if owner else 'other'",
    "big": "(amount > 1000) + (amount > 2000)",
    "twice": "2 * burden + missing(income) + (band == 'young')",
}


@pytest.mark.parametrize("feature", DERIVED)
def test_a_derived_feature_is_computed_in_sql(feature, database, tmp_path):
    names = ["burden", "band", feature] if feature == "twice" else [feature]
    options = {"reading": breakeven.ReadOptions(categorical=["big"] * (feature == "big")), "missing": "income=-1"}
    options["optional"] = "owner"
    derive, hidden = [f"{name} = {DERIVED[name]}" for name in names], ["amount", "age", "income", "purpose", "owner"]
    model = train_card(loans(1500), tmp_path, derive=derive, ignore=hidden + names[:-1], folds=2, **options)
    card, rows = breakeven.scorecard(registry=tmp_path), loans(300, seed=5).to_dicts()
    odd = {"age": [18, 40, 30, None], "income": [30, 25, -1, 0], "purpose": [" TRAVEL", "It's", "NA", "new"]}
    rows += [
        row | {name: value} for name, own in (odd | {"owner": [None]}).items() for value in own for row in rows[:9]
    ]
    assert len({line["points"] for line in card["bins"] if line["feature"] == feature}) > 2
    assert card["supplied"] == {}
    assert points_in(database, card["sql"], LOAN_TYPES, rows) == model.score(rows)["points"].to_list()


def test_a_formula_on_dates_is_a_column_that_the_query_supplies(database, tmp_path):
    hours = np.random.default_rng(0).integers(0, 24, 1500)
    frame = loans(1500).with_columns(h=hours, at=pl.Series([f"2026-01-05T{hour:02}:30:00" for hour in hours]))
    frame = frame.with_columns(status=pl.when(pl.col("h") < 3).then(pl.lit("bad")).otherwise("status"))
    derive = ["clock = hour(at)", "night = clock < 3"]
    model = train_card(frame.drop("h"), tmp_path, derive=derive, ignore="clock", keep="night")
    said = cli("scorecard", "--registry", tmp_path, "--output", tmp_path / "c.sql").out
    sql, rows = (tmp_path / "c.sql").read_text(), frame.head(200).rename({"h": "clock"}).to_dicts()
    assert "must supply the column clock, which is: hour(at)" in said
    assert 'must supply the column "clock", which is: hour(at)' in sql
    assert points_in(database, sql, LOAN_TYPES | {"clock": "INTEGER"}, rows) == model.score(rows)["points"].to_list()
    with pytest.raises(NO_SUCH_COLUMN, match="clock"):
        points_in(database, sql, LOAN_TYPES, rows)


@pytest.mark.parametrize("renamed", TYPES)
def test_a_renamed_column_is_an_error(renamed, cards, database):
    types = {"other" if name == renamed else name: kind for name, kind in TYPES.items()}
    with pytest.raises(NO_SUCH_COLUMN, match=re.escape(renamed)):
        points_in(database, breakeven.scorecard("awkward", registry=cards)["sql"], types, [])


@pytest.mark.parametrize("name", ["a /* b", "*/*/ `c`", "/*/**/\n--"])
def test_comment_marks_in_a_name_do_not_escape_the_check_for_columns(name, database):
    assert points_in(database, f"(7 {requiring([name])}\n)", {name: "INTEGER"}, [{name: 1}]) == [7]


def test_single_precision_values_on_an_edge_get_the_services_points(database, tmp_path):
    random = np.random.default_rng(0)
    ratio = random.integers(0, 20, 3000) / 10
    bad = random.random(3000) < np.select([ratio < 0.7, ratio < 1.3], [0.05, 0.4], 0.8)
    frame = pl.DataFrame({"ratio": ratio, "status": np.where(bad, "bad", "good")})
    model = train_card(frame, tmp_path, missing="ratio=-9.9")
    edges = model.provenance.fit["card"].characteristics[0].binning.edges
    assert any(float(np.float32(edge)) < edge for edge in edges)
    rows = [{"ratio": value} for value in (*edges, -9.9, None)]
    sql = breakeven.scorecard(registry=tmp_path)["sql"]
    assert points_in(database, sql, {"ratio": "REAL"}, rows) == model.score(rows)["points"].to_list()


def sql_of(formula):
    return Translator(Schema((), variables=(Variable("x", "number", formula),))).derived("x").number


@pytest.mark.parametrize("formula", DECIMAL_FORMULAS)
def test_sql_allows_for_binary_rounding(formula, database):
    rows, expected = decimal_cases(formula)
    assert points_in(database, sql_of(formula), dict.fromkeys("abc", "DOUBLE PRECISION"), rows) == expected


def test_a_long_sum_is_computed_in_sql(database):
    assert points_in(database, sql_of(" + ".join("a" * 40)), {"a": "REAL"}, [{"a": 0.1}]) == [4]


def test_a_long_chain_of_derived_columns_is_computed_in_sql(database):
    variables = tuple(Variable(f"x{at + 1}", "number", f"x{at} + x{at}") for at in range(30))
    sql = Translator(Schema((), variables=variables)).derived("x30").number
    assert points_in(database, sql, {"x0": "INTEGER"}, [{"x0": 1}]) == [2**30]


def test_the_table_adds_up_to_the_services_points(cards, tmp_path):
    card = breakeven.scorecard("loans", registry=cards, output=tmp_path / "card.csv")
    table, rows = pl.read_csv(tmp_path / "card.csv"), loans(100, seed=2)
    assert table.columns == ["feature", "bin", "points", "count", "share", "bad_rate", "weight_of_evidence"]
    assert table.to_dicts() == card["bins"]
    assert set(table.group_by("feature").agg(pl.sum("count"))["count"]) == {1500}
    served = breakeven.load("loans", registry=cards).score(rows)["points"].to_list()
    assert [points_by_hand(table.to_dicts(), row) for row in rows.to_dicts()] == served
    assert cli("scorecard", "--name", "loans", "--registry", cards, "--json").json() == card | {"output": None}


def test_users_text_stays_text_in_a_spreadsheet(cards, tmp_path):
    breakeven.scorecard("awkward", registry=cards, output=tmp_path / "card.csv")
    table = pl.read_csv(tmp_path / "card.csv")
    assert f"'{FORMULA}" in table["feature"]
    assert table["bin"].str.contains("^[a-z]").all()


def test_the_summary_and_the_report_print_the_card(cards):
    shown = cli("show", "--name", "loans", "--registry", cards).out
    page = render(breakeven.load("loans", registry=cards))
    for line in breakeven.scorecard("loans", registry=cards)["bins"]:
        if line["feature"] == "amount" and line["points"]:
            assert f"amount {line['bin']} {line['points']} {line['count']:,}" in " ".join(shown.split())
            assert f"{line['bin']}</th><td><b>{line['points']:+d}</b></td><td>{line['count']:,}</td>" in page


def test_the_report_lists_no_levels_that_could_be_customers():
    shop = np.random.default_rng(0).integers(0, 150, 4000)
    bad = np.random.default_rng(1).random(4000) < 0.1 + 0.6 * (shop % 2)
    frame = pl.DataFrame({"shop": [f"shop-{n}" for n in shop], "status": np.where(bad, "bad", "good")})
    page = render(train_card(frame, keep="shop"))
    section = page[page.index('<section id="scorecard">') :].partition("</section>")[0]
    assert " levels</th>" in section
    assert "shop-" not in section


def test_refusals_write_nothing(cards, registry, tmp_path):
    other = cli("scorecard", "--registry", registry, "--output", tmp_path / "card.csv")
    assert (other.status, "is not a scorecard" in other.err, "--model scorecard" in other.err) == (2, True, True)
    text = cli("scorecard", "--name", "loans", "--registry", cards, "--output", tmp_path / "card.txt")
    assert (text.status, "must end in .csv" in text.err) == (2, True)
    assert not list(tmp_path.glob("card.*"))


def test_a_text_column_of_percentages_gives_the_services_points(database, tmp_path):
    frame = loans(1000).select("status", used=pl.format("{}.70%", "age"))
    card = [{"feature": "used", "bin": label} for label in ("below 0.407", "from 0.407")]
    served = train_card(frame, tmp_path, card=card).score(frame)["points"].to_list()
    sql = breakeven.scorecard(registry=tmp_path)["sql"]
    assert len(set(served)) == 2
    assert points_in(database, sql, {"used": "TEXT"}, frame.to_dicts()) == served
