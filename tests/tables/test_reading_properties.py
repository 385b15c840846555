"""Any small file is a table or an InputError, and what a library wrote is read back."""

import csv
import io
import json
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from breakeven import InputError
from breakeven.tables import ReadOptions, blocks, read_table, score_file

CELLS = ["x", "y", "1", "0", "2.5", "1,5", "007", "$3", "4%", "NA", "true", "Total", "2024-01-31", "1e999", "9" * 20]
CELLS += ["", " ", "é", "\0", "\ufeff", "^x$", "*", "=1"]
CSV_TEXT = st.lists(st.sampled_from([*CELLS, *',,,;\t|""\n\n\n\r', "x,y\n", "1,0\n"]), max_size=25).map("".join)
GRIDS = st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3).map(";".join), max_size=6).map("\n".join)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*CELLS, "\ud800"]),
    lambda value: st.lists(value, max_size=2) | st.dictionaries(st.sampled_from("xy"), value),
    max_leaves=3,
)
RECORDS = st.dictionaries(st.sampled_from(["x", "y", "X", "", "date", "^x$", "*", "\ud800"]), JSON_VALUES, max_size=3)
JSON_TEXT = st.lists(RECORDS.map(json.dumps) | st.sampled_from(["", "[]", "{"]), max_size=4).map("\n".join)

DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d.%m.%Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%d%b%Y"]
CLOCKS = ["T%H:%M:%S", " %H:%M:%S.%f", " %I:%M:%S %p", "T%H:%M:%SZ", " %H:%M:%S UTC", "T%H:%M:%S%z", ", %H:%M:%S %z"]
NEARLY_DATES = st.from_regex(
    r"([0-9]{1,4}|jan|June|\u017fep)[-/. ]?([0-9]{1,2}|FEB|apr\u0131l)[-/. ][0-9]{2,4}"
    r"([ Tt][0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,12})?)?( pm|z|Z| utc| ?[+-][0-9]{2}:?([0-9]{2})?)?)?",
    fullmatch=True,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def read_and_score(path, content):
    """Anything but an InputError escapes. Whatever both commands take, they count alike."""
    path.write_bytes(content)
    counts = set()
    with suppress(InputError):
        table = read_table(path, expect=["x", "y"])
        assert list(table.kinds) == table.frame.columns
        counts.add(table.frame.height)
    with suppress(InputError):
        fields = {"x": "number", "y": "category"}
        counts.add(score_file(path, path.with_name("out.csv"), fields, lambda read: read.select(read="x")).rows)
    assert len(counts) <= 1
    assert 0 not in counts


@given((CSV_TEXT | GRIDS | GRIDS.map("x;y;z\n".__add__)).map(str.encode) | st.binary(max_size=30))
@example(b"^x$,y\n1,0\n")
@example(b"*,x,y\n=a,1,0\n")
def test_any_csv_is_read_or_refused(folder, content):
    read_and_score(folder / "t.csv", content)


@given(JSON_TEXT.map(str.encode))
@example(rb'{"\ud800": 1}')
def test_any_json_lines_are_read_or_refused(folder, content):
    read_and_score(folder / "t.jsonl", content)


@given(
    st.lists(st.text('ab ,;\t"\r\n', max_size=5).map("<{}>".format), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 60),
)
def test_what_the_csv_module_writes_is_read_back(folder, cells, separator, quoting, block):
    rows = [(cell, row % 2) for row, cell in enumerate(cells)]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows([("x", "y"), *rows])
    (path := folder / "t.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_CHARACTERS", block)
        assert read_table(path, expect=["x", "y"]).frame.rows() == rows


@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=5))
def test_a_column_means_the_same_in_csv_json_lines_and_a_frame(folder, cells):
    frame = pl.DataFrame({"x": cells, "y": "a", "z": "b"})
    frame.write_csv(folder / "t.csv")
    frame.write_ndjson(folder / "t.jsonl")

    def read(source):
        with suppress(InputError):
            return read_table(source, expect=["x", "y"]).frame["x"].to_list()

    assert read(folder / "t.csv") == read(folder / "t.jsonl") == read(frame)


@given(
    st.lists(
        st.tuples(
            st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)).map(lambda time: time.replace(microsecond=0)),
            st.builds(str.__add__, st.sampled_from(DAYS), st.sampled_from(CLOCKS)),
            st.integers(-48, 56).map(lambda quarters: timedelta(minutes=15 * quarters)),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_what_strftime_writes_is_read_back(times):
    cells = [time.replace(tzinfo=timezone(offset)).strftime(form) for time, form, offset in times]
    expected = [time - offset if "%z" in form else time for time, form, offset in times]
    assert read_table({"x": cells}, ReadOptions(date_order="dmy")).times("x").to_list() == expected


@given(st.lists(NEARLY_DATES, min_size=1, max_size=3), st.sampled_from([None, "dmy", "mdy"]))
def test_any_text_like_a_date_orders_every_row_or_is_refused(cells, order):
    with suppress(InputError):
        assert read_table({"x": cells}, ReadOptions(date_order=order)).times("x").count() == len(cells)
