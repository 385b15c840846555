"""Any text is a formula or an InputError; a formula is Python's arithmetic, and is stored without loss."""

from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from breakeven import InputError
from breakeven.decisions.formula import Formula, parse

PIECES = [*"ab01.+-*/()`#,e_ \n\\'", "1e308", "**", "nan", "`inf`", "`a b`", "if", "None", "_quoted_0", "\u00b5"]
NAMES = st.sampled_from(["nan", "Inf", "class", "_quoted_0", "a"]) | st.text(min_size=1).filter(lambda n: "`" not in n)
NUMBERS = st.floats(-1e100, 1e100)

# Powers of two as divisors, and small whole numbers elsewhere, leave no rounding to allow for.
CONSTANTS = st.integers(-9, 9).map(str)
SUMS = st.recursive(
    CONSTANTS | st.sampled_from("abc"),
    lambda part: st.one_of(
        st.builds("{} {} {}".format, part, st.sampled_from("+-"), part),
        st.builds("{} * ({})".format, CONSTANTS, part),
        st.builds("({}) * {}".format, part, CONSTANTS),
        st.builds("({}) / {}".format, part, st.sampled_from([2, -4, 0.5])),
        st.builds("-{}".format, part),
    ),
    max_leaves=8,
)


@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(st.characters(exclude_categories=())))
@example("(" + "+".join(f"c{n}" for n in range(150)) + ")/3")
def test_any_text_is_refused_or_is_a_formula_that_reads_back(text):
    formula = Formula()
    with suppress(InputError):
        formula = parse(text, "--cost-fn")
    assert parse(formula.written(), "--cost-fn") == formula


@given(NUMBERS, st.dictionaries(NAMES, NUMBERS.filter(bool), max_size=4))
@example(0.0, {"inf": 1.0})
def test_a_written_formula_reads_back_exactly(constant, terms):
    assert parse(Formula(constant, terms).written(), "--cost-fn") == Formula(constant, terms)


@given(SUMS, st.fixed_dictionaries(dict.fromkeys("abc", st.integers(-99, 99))))
def test_a_formula_evaluates_as_python_does(text, row):
    formula = parse(text, "--cost-fn")
    value = Fraction(formula.constant) + sum(Fraction(factor) * row[name] for name, factor in formula.terms.items())
    assert value == pytest.approx(eval(text, {}, row), rel=1e-12)


@pytest.mark.parametrize("name", ["\u00b5", "\u00aa", "\ufb01", "_quoted_0", "größe"])
def test_a_name_is_taken_as_it_was_typed(name):
    assert parse(f"`b` + 2*{name}", "--cost-fn").terms == {"b": 1, name: 2}
