"""The formula language, against SQLite and against Python."""

import math
import sqlite3
from contextlib import closing, suppress
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from breakeven import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.checking import read_formula
from breakeven.features.formulas.program import compile_formulas
from breakeven.features.formulas.syntax import LONGEST, parse, quoted
from breakeven.features.schema import Schema, Variable
from support.decimals import DECIMAL_FORMULAS, decimal_cases

KINDS = {"a": "number", "b": "number", "s": "category", "t": "category", "f": "boolean", "d": "date", "e": "date"}


def find(name, asker):
    if name.lower() not in KINDS:
        raise InputError(f"{asker} {name} is not a column")
    return name.lower(), KINDS[name.lower()]


def read(text):
    return read_formula(text, "--derive", find, ["number", "boolean"]).formula


def evaluated(text, rows):
    """As a server would, from a request's rows."""
    variables = (*(Variable(*each) for each in KINDS.items()), Variable("x", "number", read(text).text))
    encoder = Encoder(Schema((), variables=variables), ["x", *KINDS])
    return encoder.encode_rows([dict.fromkeys(KINDS) | row for row in rows]).values[:, 0].tolist()


def both(ours, theirs, *parts):
    """A formula beside its SQL."""
    return st.tuples(*parts).map(lambda own: (ours.format(*(p[0] for p in own)), theirs.format(*(p[1] for p in own))))


def same(*texts):
    return st.sampled_from([(text, text) for text in texts])


def finite(sql):
    return f"(SELECT CASE WHEN abs(r) < 9e999 THEN r END FROM (SELECT {sql} AS r))"


def seconds(column):
    return f"CAST(strftime('%s', {column}) AS REAL)"


TEXT = same("s", "t", "'de'", "'fr'")
DATE = same("d", "e", "'2024-02-29'")
ORDER = same("<", "<=", ">", ">=", "==", "!=")
LEAVES = st.one_of(
    same("a", "b", "0.0", "1.0", "2.0", "0.5", "(-3.0)", "1e99"),
    both("hour({})", "1.0 * strftime('%H', {})", DATE),
    both("month({})", "1.0 * strftime('%m', {})", DATE),
    both("weekday({})", "((strftime('%w', {}) + 6) % 7 + 1.0)", DATE),
    both("days({0}, {1})", f"(({seconds('{1}')} - {seconds('{0}')}) / 86400)", DATE, DATE),
).map(lambda pair: (pair[0], f"({pair[1]})"))


def conditions(numbers):
    simple = st.one_of(
        same("f"),
        both("({} {} {})", "({} {} {})", numbers, ORDER, numbers),
        both("({0} < {1} <= {2})", "({0} < {1} AND {1} <= {2})", numbers, numbers, numbers),
        both("({} {} {})", "(lower({}) {} lower({}))", TEXT, same("==", "!="), TEXT),
        both("({0} {1} {2})", f"({seconds('{0}')} {{1}} {seconds('{2}')})", DATE, ORDER, DATE),
        both("({} in [0, -1, 2.5])", "({} IN (0, -1, 2.5))", numbers),
        both("({} not in ['DE', 'es'])", "(lower({}) NOT IN ('de', 'es'))", TEXT),
        both("missing({})", "({} IS NULL)", numbers | TEXT | DATE),
    )
    joined = both("({} {} {})", "({} {} {})", simple, same("and", "or"), simple)
    return st.one_of(simple, joined, both("(not {})", "(NOT {})", simple | joined))


NUMBERS = st.recursive(
    LEAVES,
    lambda part: st.one_of(
        both("({} {} {})", finite("{} {} {}"), part, same(*"+-*/"), part),
        both("({} ** {})", finite("power({}, {})"), part, part),
        both("{}({}, {})", "{}({}, {})", same("min", "max"), part, part),
        both("({}({}))", "({}({}))", same("abs", "sqrt", "-"), part),
        both("log({})", "ln({})", part),
        both("({0} if {1} else {2})", "(CASE {1} WHEN 1 THEN {0} WHEN 0 THEN {2} END)", part, conditions(part), part),
    ),
    max_leaves=6,
)


def some_rows():
    random, start = np.random.default_rng(0), datetime(1899, 1, 1)
    moments = [str(start + timedelta(seconds=int(n))) for n in random.integers(0, 65 * 10**8, 30)]
    choices = {"number": [0, 1, -1, 2.5, 7, 1e300], "category": ["DE", "de", "fr", "es"], "boolean": [True, False]}
    choices["date"] = [
        *moments,
        "2024-02-29",
        "2000-02-29 23:59:59",
        "2024-03-01T00:30:00+01:00",
        "1969-12-31 23:00:00",
    ]

    def draw(kind):
        value = None if random.random() < 0.2 else choices[kind][random.integers(len(choices[kind]))]
        return float(value) if kind == "number" and value is not None else value

    return [{name: draw(kind) for name, kind in KINDS.items()} for _ in range(40)]


ROWS = some_rows()


@settings(max_examples=300)
@given(NUMBERS | conditions(NUMBERS))
def test_the_evaluator_agrees_with_sqlite(pair):
    formula, sql = pair
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE rows ({', '.join(KINDS)})")
        database.executemany(f"INSERT INTO rows VALUES ({', '.join(':' + name for name in KINDS)})", ROWS)
        expected = [math.nan if value is None else value for (value,) in database.execute(f"SELECT {sql} FROM rows")]
    assert evaluated(formula, ROWS) == pytest.approx(expected, rel=1e-12, abs=0, nan_ok=True)


@pytest.mark.parametrize("formula", DECIMAL_FORMULAS)
def test_comparisons_agree_with_exact_arithmetic(formula):
    rows, expected = decimal_cases(formula)
    values = np.array([list(row.values()) for row in rows])
    assert compile_formulas([parse(formula)], "abc").run(values)[:, 0].tolist() == expected


def test_a_rule_can_compare_a_derived_column():
    derived = Variable("excess", "number", "a - b")
    batch = Encoder(Schema((), variables=(derived,)), ["excess"]).encode_rows([{"a": 1000.35, "b": 1000}])
    assert compile_formulas([parse("excess > 0.35")], ["excess"]).run(batch.values).item() == 0


@pytest.mark.parametrize(
    ("formula", "row"),
    [
        ("d < e", {"d": "2026-01-31T09:30:00", "e": "2026-01-31T09:30:00.000001"}),
        ("days(d, e) > 30", {"d": "2026-01-01", "e": "2026-01-31T00:00:01"}),
        ("a + 1 > b + 0 and a + 1 - b == 1", {"a": 2**53 - 2, "b": 2**53 - 2}),
        ("a + 0.01 > b and a + 0.01 - b == 0.01", {"a": 1e10, "b": 1e10}),
        ("a * b > 0 and a + b > a", {"a": 1e-30, "b": 1e-30}),
        ("s != t", {"s": "9007199254740991", "t": "9007199254740990"}),
    ],
)
def test_small_real_differences_still_count(formula, row):
    assert evaluated(formula, [row]) == [1]


def test_every_day_of_eight_centuries_has_its_month_and_weekday():
    days = np.arange("1600-01-01", "2401-01-01", dtype="datetime64[D]")
    program = compile_formulas([parse("month(d)"), parse("weekday(d)")], "d")
    months, weekdays = program.run(days.astype("datetime64[s]").astype(float)[:, None] + 86_399.5).T
    assert months.tolist() == [day.month for day in days.tolist()]
    assert weekdays.tolist() == [day.isoweekday() for day in days.tolist()]


@pytest.mark.parametrize(
    ("formula", "sent", "expected"),
    [
        ("s == 'Car'", [" car ", "CAR", "cart", "", "n/a"], [1, 1, 0, math.nan, math.nan]),
        ("s in [5411, '5412']", [5411, "5411.0", 5412.0, "05411", "x"], [1, 1, 1, 0, 0]),
        ("s == '4.10'", ["4.10", "4.1", 4.1], [1, 0, 0]),
        ("s == '00501'", ["00501", 501], [1, 0]),
        ("s in [4111111111111111111]", [4111111111111111111, "4111111111111111111", 4111111111111111112], [1, 1, 0]),
        ("s != 4111111111111111111", [4111111111111111111, 4111111111111111112], [0, 1]),
        ("s == True", [True, "TRUE", 1, "0"], [1, 1, 1, 0]),
        ("s == 'a `b` # c'", ["a `b` # c", "a"], [1, 0]),
        ("s\n  in []", ["a", None], [0, math.nan]),
    ],
)
def test_text_compares_as_categories_do(formula, sent, expected):
    assert evaluated(formula, [{"s": value} for value in sent]) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a % 2", r"character 1 \(a % 2\): this is not part of the language; a formula holds"),
        ("a = 2", r"character 3 \(= 2\): .* write == for equal"),
        ("f AND a > 1", "character 3 .* in lower case"),
        ("a is None", r"missing\(COLUMN\)"),
        ("a ^ 2", r"write \*\* for a power"),
        ("s == 00501", "quote a code"),
        ("(a + 1", "never closed"),
        ("a +", "its end|character"),
        ("'é' == s or s < 'x'", r"character 13 \(s < 'x'\): < takes numbers or dates, but this is text"),
        ("1 + s", "character 5 .*arithmetic takes numbers, but this is text"),
        ("d - e", r"days\(a, b\)"),
        ("hour(a)", "character 6 .*hour takes a column of dates"),
        ("d > '31/01/2024'", "two numbers or two dates"),
        ("a == 1 or 2", r"character 11 \(2\): a condition is needed"),
        ("a == 'high'", "a number can never equal 'high'"),
        ("f in ['yes']", "true or false can never equal 'yes'"),
        ("a in [4111111111111111111]", "too many digits"),
        ("a in b", "in takes a list"),
        ("a in [b]", "character 7 .*a number or quoted text"),
        ("s == ''", r"missing\(COLUMN\)"),
        ("1 if f else 'x'", "of one kind"),
        ("max(a)", "max takes two values or more"),
        ("s", "the result must be a number, but this is text"),
        ("c + 1", "c is not a column"),
        ("1e999", "at most 1e"),
        ("inf", "backticks"),
    ],
)
def test_an_error_points_at_the_place_and_names_the_rule(formula, message):
    with pytest.raises(InputError, match=f"^--derive.*(?:{message})"):
        read(formula)


@pytest.mark.parametrize(
    "formula",
    [
        "__import__('os').system('true')",
        "a.__class__",
        "(lambda: 1)()",
        "[x for x in [1]]",
        "f'{a}'",
        "(a := 1)",
        "abs(*[a])",
        "abs(x=a)",
        "a[0]",
        "b'x'",
        "s in ['DE' 'FR']",
        "f'" + "{a}" * 300_000 + "'",
        "1j",
        "a # b",
        "a\0",
        "(" * 900,
        "-" * 100_000 + "a",
        "+".join("a" * 100_000),
        "min(" + "a," * 5000 + "a)",
        "9" * 5000,
        "s in [" + "1," * LONGEST + "]",
    ],
    ids=lambda formula: formula[:20],
)
def test_what_could_run_code_or_take_long_is_refused(formula):
    with pytest.raises(InputError):
        read(formula)


def test_a_tower_of_powers_is_only_a_missing_value():
    assert evaluated("missing(a ** 9 ** 9 ** 9 ** 9)", [{"a": 9}]) == [1]


PIECES = [*"abs01.+-*/()[]`#,e_ \n\\'\"<=", "1e308", "**", "nan", "`a`", " if ", " else ", " in ", "not ", "min(", "é"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(st.characters(exclude_categories=())))
def test_any_text_is_refused_or_reads_back_and_runs(text):
    formula = parse("a")
    with suppress(InputError):
        formula = read(text)
    assert parse(formula.text) == formula
    assert compile_formulas([formula], formula.columns).run(np.ones((1, len(formula.columns)))).shape == (1, 1)


@given(
    st.sampled_from(["nan", "class", "min", "\u00b5", "a'b", "a#b"])
    | st.text(min_size=1).filter(lambda n: not {*"`\0"} & {*n})
)
def test_any_name_can_be_quoted(name):
    formula = read_formula(
        "2 * A + `b`", "--cost-fn", lambda typed, _: (name if typed == "A" else typed, "number"), ["number"]
    )[0]
    assert formula.text == f"2 * {quoted(name)} + `b`"
    assert formula.columns[0] == name


@pytest.mark.parametrize("name", ["\u00b5", "\u00aa", "\ufb01", "größe"])
def test_a_name_is_taken_as_it_was_typed(name):
    assert parse(f"`b` + 2*{name}").columns == ("b", name)


def test_a_long_list_is_only_counted_for_readers():
    assert parse(f"s in {list(range(10_000))} or a in [1, 2]").shortened() == "s in [10,000 values] or a in [1, 2]"


@pytest.mark.parametrize(
    ("formula", "shown"),
    [
        ('card in ["4111111111111111", "5500 0055 5555 5559"]', "card in [2 values]"),
        ("card not in [4111111111111111000] and amount > 5000", "card not in [1 value] and amount > 5000"),
        ('card == "4111-1111-1111-1111" or 4111111111111111 != card', "card == [hidden] or [hidden] != card"),
        ("städte == 'Köln' and email == 'al@example.com'", "städte == 'Köln' and email == [hidden]"),
        (
            "ip == '10.0.0.1' or device == 'a3f9c2e1' or id == 'Cust-77'",
            "ip == [hidden] or device == [hidden] or id == [hidden]",
        ),
        ("0 if customer == 104233 else 104.5", "0 if customer == [hidden] else 104.5"),
    ],
)
def test_values_that_look_like_identifiers_are_not_shown(formula, shown):
    assert parse(formula).shortened() == shown


@pytest.mark.parametrize(
    "formula",
    [
        "amount == 5000 or amount in [9999, 250000, -999999] or amount > 12345678 or 1234567 * rate < 1",
        "mcc in [5411, '7995'] and postcode == '94110' and country in ['DE', 'FR']",
        "at < '2026-03-09' or at == '2026-03-09T10:30:00Z'",
        "term == '36 months' or purpose in ['A410', 'tier_2', '18-25'] or card_1234567 == True",
    ],
)
def test_amounts_codes_and_dates_stay_visible(formula):
    assert parse(formula).shortened() == formula
