"""SAS, Stata and SPSS files, against the frames that they were written from."""

from datetime import datetime

import pandas as pd
import pyreadstat
import pytest

from breakeven import InputError
from breakeven.tables import ReadOptions, read_table, score_file

DAYS = [datetime(2024, 1, day) for day in (29, 30, 31)]
COLUMNS = {"amount": [1200.5, None, 3.0], "kind": ["car", "café", None], "day": DAYS, "y": [1, 0, 0]}
WRITERS = {
    ".dta": pyreadstat.write_dta,
    ".sav": pyreadstat.write_sav,
    ".zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    ".xpt": pyreadstat.write_xport,
    ".sas7bdat": pyreadstat.write_sas7bdat,
}


def read_by_score(path, fields):
    seen = []
    score_file(path, path.with_name("out.csv"), fields, lambda read: seen.extend(read.rows()) or read)
    return seen


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_table(tmp_path, suffix):
    WRITERS[suffix](pd.DataFrame(COLUMNS), path := tmp_path / f"t{suffix}")
    assert read_table(path).frame.to_dict(as_series=False) == COLUMNS
    assert read_by_score(path, {"amount": "number"}) == [(1200.5,), (None,), (3,)]
    assert pd.read_csv(tmp_path / "out.csv", dtype=str)["y"].to_list() == ["1", "0", "0"]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_short_or_misnamed_is_refused(tmp_path, suffix):
    WRITERS[suffix](pd.DataFrame({"x": [row / 7 for row in range(5000)], "z": 0.5}), path := tmp_path / f"t{suffix}")
    for content in (b"x,y\n1,0\n", path.read_bytes()[:-2001]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot be read as a"):
            read_table(path)


def test_labels_stand_for_the_codes_of_a_category_only(tmp_path):
    labels = {"home": {1: "own", 2: "rent"}, "age": {99: "refused"}}
    frame = pd.DataFrame({"home": [1, 2, 7, None], "age": [30, 41, 99, 52]})
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels)
    assert read_table(path).frame.rows() == [("own", 30), ("rent", 41), ("7", 99), (None, 52)]
    assert read_table(path, ReadOptions(numeric=("home",))).frame["home"].to_list() == [1, 2, 7, None]
    # The model says which a column is, whatever the rows that happen to be scored together.
    pyreadstat.write_sav(pd.DataFrame({"home": [1, 7], "age": [99, 99]}), path, variable_value_labels=labels)
    assert read_by_score(path, {"home": "category", "age": "number"}) == [("own", 99), ("7", 99)]


def test_a_categorical_that_pandas_wrote_for_stata(tmp_path):
    frame = pd.DataFrame({"kind": pd.Categorical(["tv", None, "car"])})
    frame.to_stata(path := tmp_path / "t.dta", write_index=False)
    assert read_table(path).frame["kind"].to_list() == ["tv", None, "car"]
