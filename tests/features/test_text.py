import math

import pytest

from breakeven.features.text import category_key, fold, parse_number, read_formatted
from breakeven.features.values import UNSEEN, Codes


@pytest.mark.parametrize(
    ("text", "number"),
    [(" 12 ", 12), ("1e3", 1000), ("$1,234.50", 1234.5), ("7.1%", 0.071), ("(5)", -5), ("5-", -5), ("\u22122", -2)],
)
def test_numbers_as_people_write_them(text, number):
    assert parse_number(text) == number


@pytest.mark.parametrize("text", ["NaN", "inf", "1e999", "1_2", "1,234", "1,5", "10²", "--5", "$5%", "1.2.3"])
def test_what_is_no_number_or_could_be_two(text):
    with pytest.raises(ValueError, match="not a finite number"):
        parse_number(text)


def test_none_is_a_gap_among_numbers_but_a_level_among_words():
    assert math.isnan(parse_number("None"))
    assert Codes(["car"])["None"] == UNSEEN
    assert math.isnan(Codes(["car"])[" N/A "])


def test_an_accent_is_one_letter_however_it_is_stored():
    assert category_key("CAFE\u0301 ") == "caf\u00e9"


# Work that is quadratic in this many characters would take hours.
LONG = 2_000_000


@pytest.mark.parametrize(
    ("start", "run"), [("", "1"), ("1.", "0"), (".", "1"), ("1e", "1"), ("1", ",000"), ("1", " "), ("$", "1.")]
)
def test_a_near_miss_takes_linear_time(start, run):
    text = start + run * LONG + "x"
    assert category_key(text) == text
    assert read_formatted(text) is None
    with pytest.raises(ValueError, match="not a finite number"):
        parse_number(text)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73"])
def test_a_pile_of_accents_takes_linear_time(marks):
    assert fold("A" + marks * LONG) == "a" + marks * LONG


def test_padding_of_mixed_kinds_is_all_taken_off():
    assert fold("\u200b \ufeff\u00a0A\0 \u200b") == "a"
