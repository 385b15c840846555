"""SAS, Stata and SPSS files, against the frames that they were written from."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import breakeven
from breakeven import InputError
from breakeven.tables import ReadOptions, read_table, score_file
from support.processes import cli
from support.samples import LOANS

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


@pytest.mark.parametrize("trained_on", ["t.sav", "t.csv"])
@pytest.mark.parametrize("use", ["feature", "rule"])
@pytest.mark.parametrize("codes", [list("ABCDE"), [1, 2, 3, 4, 5]])
def test_codes_with_few_labels_score_as_they_do_in_csv(tmp_path, codes, use, trained_on):
    random = np.random.default_rng(0)
    branch = random.choice(codes, 300)
    bad = random.random(300) < np.where(branch == codes[0], 0.8, 0.05)
    frame = pd.DataFrame({"branch": branch, "x": random.normal(size=300), "status": np.where(bad, "bad", "good")})

    def write(rows, stem):
        rows.to_csv(tmp_path / f"{stem}.csv", index=False)
        pyreadstat.write_sav(rows, tmp_path / f"{stem}.sav", variable_value_labels={"branch": {codes[0]: "Online"}})

    write(frame, "t")
    write(frame[branch == codes[0]], "online")
    rule = {"ignore": "branch", "rules": {"rules": {"online": {"when": f"branch == {codes[0]!r}", "then": "good"}}}}
    options = LOANS | {"model": "logistic", "folds": 2, "reading": ReadOptions(categorical=["branch"])}
    registry = tmp_path / "models"
    breakeven.train(tmp_path / trained_on, **options, **rule if use == "rule" else {}, registry=registry)
    for suffix in ("sav", "csv"):
        cli("score", tmp_path / f"online.{suffix}", "--output", tmp_path / "out.csv", "--registry", registry)
        assert set(pd.read_csv(tmp_path / "out.csv")["label"]) == {"good" if use == "rule" else "bad"}


SAS_DAYS = (datetime(2024, 7, 1) - datetime(1960, 1, 1)).days
SPSS_SECONDS = (datetime(2024, 7, 1) - datetime(1582, 10, 14)).total_seconds()


@pytest.mark.parametrize(
    ("suffix", "display", "number"),
    [
        *((".xpt", form, SAS_DAYS) for form in ("MONYY7", "YYQ6", "YYMMN6", "WORDDATE18", "E8601DA10")),
        (".sas7bdat", "MONYY7", SAS_DAYS),
        (".xpt", "DTMONYY7", SAS_DAYS * 86_400),
        *((".sav", form, SPSS_SECONDS) for form in ("MOYR8", "QYR8", "WKYR10", "ADATE8")),
        (".dta", "%tm", 64 * 12 + 6),
        (".dta", "%tq", 64 * 4 + 2),
        (".dta", "%th", 64 * 2 + 1),
        (".dta", "%tw", 64 * 52 + 26),
        (".dta", "%tdMon_CCYY", SAS_DAYS),
        (".dta", "%tcDDmonCCYY", SAS_DAYS * 86_400_000),
    ],
)
def test_a_number_with_a_dates_format_is_a_date(tmp_path, suffix, display, number):
    frame = pd.DataFrame({"opened": [number, None], "n": [1.0, 2.0]})
    WRITERS[suffix](frame, path := tmp_path / f"t{suffix}", variable_format={"opened": display})
    assert read_table(path).frame.rows() == [(datetime(2024, 7, 1), 1), (None, 2)]


def test_a_model_that_took_such_a_column_as_a_number_still_gets_one(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"opened": [774.0]}), path := tmp_path / "t.dta", variable_format={"opened": "%tm"}
    )
    assert read_by_score(path, {"opened": "number"}) == [(774,)]


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "cp1252", "ISO-8859-15"])
@pytest.mark.parametrize("suffix", [".dta", ".sav", ".xpt"])
def test_an_encoding_goes_by_any_of_its_names(tmp_path, suffix, encoding):
    WRITERS[suffix](pd.DataFrame({"kind": ["cafQ", "car"]}), path := tmp_path / f"t{suffix}")
    path.write_bytes(path.read_bytes().replace(b"cafQ", "café".encode("latin-1")))
    assert read_table(path, ReadOptions(encoding=encoding)).frame["kind"].to_list() == ["café", "car"]
