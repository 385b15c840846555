import numpy as np
import pytest

from breakeven.features.values import UNSEEN, Codes, as_identifier, as_number

AT_THE_LIMIT = "1." + "0" * 9_998


@pytest.mark.parametrize(
    ("read", "meaning"), [(as_number, 1), (Codes(["0", "1"]).code, 1), (as_identifier, AT_THE_LIMIT)], ids=range(3)
)
@pytest.mark.parametrize("kind", [str, np.str_])
def test_a_value_has_at_most_ten_thousand_characters(read, meaning, kind):
    assert read(kind(AT_THE_LIMIT)) == meaning
    with pytest.raises(ValueError, match=r"^must be at most 10,000 characters long$"):
        read(kind(AT_THE_LIMIT + "0"))


def test_the_limit_counts_characters_and_not_bytes():
    assert Codes(["a"])["漢" * 10_000] == UNSEEN


def test_half_a_surrogate_pair_is_no_category():
    with pytest.raises(ValueError, match="valid Unicode"):
        Codes(["a"])["é\ud800"]
