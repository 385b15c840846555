import pytest

from breakeven import InputError
from breakeven.decisions.formula import Formula, parse
from support.scores import costs_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (0.25, Formula(0.25)),
        (" -1e-3 ", Formula(-0.001)),
        ("5 + 0.75*amount", Formula(5, {"amount": 0.75})),
        ("amount*2 - (amount - 1)/2", Formula(0.5, {"amount": 1.5})),
        ("-`loan amount` + `class`", Formula(0, {"loan amount": -1, "class": 1})),
        ("amount - amount + 3", Formula(3)),
    ],
)
def test_a_formula_is_read_and_written_back(text, expected):
    assert parse(text, "cost_fn") == expected
    assert parse(expected.written(), "cost_fn") == expected


@pytest.mark.parametrize(
    "text",
    ["", "a*b", "1/a", "a**2", "1/0", "nan", "1e999", "0,25", "25%", "True", "f(1)", "a.b", "1 # 2", "(" * 900, "1\0"],
)
def test_anything_else_is_refused_by_option(text):
    with pytest.raises(InputError, match="cost_fn must be a number"):
        parse(text, "cost_fn")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({}, "give cost_fp and cost_fn"),
        ({"cost_fp": 1}, "give cost_fn"),
        ({"cost_fp": 0, "cost_fn": 1}, "cost_fp must be more than cost_tn"),
        ({"cost_fp": 1, "cost_fn": -1}, "cost_fn must be more than cost_tp"),
        ({"cost_fp": 1, "cost_fn": "a", "cost_tp": "a"}, "cost_fn must be more than cost_tp"),
        ({"cost_fp": 1, "costs": {}}, "leave out cost_fp"),
        ({"costs": {"actions": {"a": {"0": 0, "1": 1}}}}, "two or more"),
        ({"costs": {"actions": {"a": {"0": 0, "1": 1}, "b": {"0": 1}}}}, r"\[actions.b\] has no cost for the class 1"),
        ({"costs": {"actions": {"a": {"0": 0, "2": 1}, "b": {}}}}, "names the class 2, but the classes are: 0, 1"),
        ({"costs": {"actions": {"a": {"0": 0, "1": 1}, "b": {"0": 1, "1": 2}}}}, "a is cheapest for every class"),
        ({"costs": "no-such.toml"}, "costs=.no-such.toml. cannot be read"),
    ],
)
def test_costs_that_make_no_sense_are_refused(terms, message):
    with pytest.raises(InputError, match=message):
        costs_of(**terms)


def test_a_costs_file_may_come_from_windows(tmp_path):
    text = '[actions.pass]\r\nGOOD = 0\r\nbad = "2*amount"\r\n[actions.stop]\r\nbad = 0\r\ngood = 1\r\n'
    (path := tmp_path / "costs.toml").write_bytes(text.encode("utf-8-sig"))
    costs = costs_of(("good", "bad"), costs=path)
    assert (costs.actions, costs.cells) == (("pass", "stop"), ((0, 1), ("2*amount", 0)))
