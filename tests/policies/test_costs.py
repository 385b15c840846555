import numpy as np
import pytest

from breakeven import InputError
from support.scores import costs_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (0.25, 0.25),
        (" 1e-3 ", 0.001),
        ("1/4", 0.25),
        ("5 + 0.75*amount", 11),
        ("amount*2 - (amount - 1)/2", 12.5),
        ("-`loan amount` + `class`", 1),
        ("amount - amount + 3", 3),
        ("+".join(["amount"] * 280), 2240),
        ("amount * `class` / 12 if amount > 5 else 1", 2),
    ],
)
def test_a_cost_is_any_formula(text, expected):
    costs, row = costs_of(cost_fp=1, cost_fn=text), {"amount": 8.0, "loan amount": 2.0, "class": 3.0}
    values = np.array([[row[name] for name in costs.columns]])
    assert costs.of_rows(np.array([1]), values).tolist() == [[expected, 0]]


@pytest.mark.parametrize(
    "text", ["", "1/0", "nan", "1e999", "1e99*1e99", "0,25", "25%", "True", "a > 1", "'a'", "f(1)"]
)
def test_anything_else_is_refused_by_option(text):
    with pytest.raises(InputError, match=r"^cost_fn"):
        costs_of(cost_fp=1, cost_fn=text)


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
