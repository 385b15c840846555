"""Any text is a value or a ValueError, and means the same whichever way it comes in."""

import math
import unicodedata
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breakeven import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.schema import Feature, Schema
from breakeven.features.text import category_key, fold, read_formatted
from breakeven.features.values import UNSEEN, Codes, as_identifier, as_number
from breakeven.tables import ReadOptions, score_file

PIECES = [*"0123456789.,'+-()%$€eE_ x", "000", "1,234", "kr.", "USD", "NA", "nan", "inf", "none", "\t", "\n"]
PIECES += ["\u00a0", "\u200b", "\ufeff", "\u2212", "\uff11", "\uff0c", "\u0663", "\u0301"]
NEARLY_NUMBERS = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
TEXTS = NEARLY_NUMBERS | st.floats().map(repr) | st.text(max_size=8)
ENCODER = Encoder(Schema((Feature("x", "number"),)))


def outcome(read):
    try:
        number = read()
    except InputError:
        return "refused"
    return "missing" if number is None or math.isnan(number) else number


@given(NEARLY_NUMBERS | st.text(st.characters(exclude_categories=())))
@pytest.mark.parametrize(
    ("read", "is_sound"),
    [
        (as_number, lambda number: not math.isinf(number)),
        (Codes(["1", "x"]).code, lambda code: math.isnan(code) or code in (0, 1, UNSEEN)),
        (as_identifier, str.isprintable),
    ],
    ids=["number", "category", "id"],
)
def test_any_text_is_a_value_or_is_refused_in_the_validators_words(read, is_sound, text):
    try:
        sound = is_sound(read(text))
    except ValueError as error:
        sound = str(error).startswith("must be ")
    assert sound


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_float_reads_back_exactly(number):
    assert as_number(repr(number)) == as_number(f"{number:.17E}") == number


@given(
    st.decimals(0, 10**12, places=2),
    st.sampled_from(["", ",", "'", " ", "\u202f"]),
    st.sampled_from([("{}", 1), ("-${}", -1), ("({})", -1), ("{} EUR", 1), ("{}-", -1), ("{} %", Decimal("0.01"))]),
)
def test_an_amount_as_a_person_writes_it(amount, thousands, dress):
    form, factor = dress
    text = form.format(f"{amount:,.2f}".replace(",", thousands))
    assert as_number(text) == float(amount * factor)
    assert read_formatted(text.translate(str.maketrans(".,", ",."))).comma == float(amount * factor)


@given(st.decimals(-(10**9), 10**9, places=3).filter(bool), st.integers(0, 5))
def test_zeros_after_the_point_do_not_make_another_category(code, zeros):
    assert category_key(f"{code:.3f}" + "0" * zeros) == f"{code.normalize():f}"


@given(st.text(max_size=8))
def test_text_folds_alike_however_its_accents_are_stored(text):
    assert fold(unicodedata.normalize("NFD", text)) == fold(text)


@given(TEXTS)
def test_a_number_means_the_same_in_a_request_a_frame_and_a_file(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    table = pl.DataFrame({"x": ["7", text], "y": [0, 1]})

    def in_file(name, write):
        write(folder / name)
        output = folder / "numbers.parquet"
        score_file(
            folder / name, output, ENCODER.request.kinds, lambda read: read.select(read="x"), ReadOptions(decimal=".")
        )
        return pl.read_parquet(output)["read"][1]

    requested = outcome(lambda: ENCODER.encode_rows([{"x": text}]).matrix[0, 0])
    assert outcome(lambda: encode_frame(ENCODER, table).matrix[1, 0]) == requested

    expected, written = requested, read_formatted(text)
    if fold(text) == "nan":
        expected = "missing"
    elif written and written.unit == "%":
        expected = "refused"  # beside the bare 7
    elif written and written.point is not None:
        expected = written.point  # --decimal settles 1,234
        assert requested == expected or (requested == "refused" and "," in fold(text))
    assert outcome(lambda: in_file("numbers.csv", table.write_csv)) == expected
    assert outcome(lambda: in_file("numbers.jsonl", table.write_ndjson)) == expected
