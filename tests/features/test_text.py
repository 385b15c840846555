import math

import pytest

from breakeven.features.text import category_key, is_missing, parse_number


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
    assert not is_missing("None")
    assert is_missing(" N/A ")


def test_an_accent_is_one_letter_however_it_is_stored():
    assert category_key("CAFE\u0301 ") == "caf\u00e9"
