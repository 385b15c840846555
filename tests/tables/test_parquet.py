"""Parquet files with types that Polars does not take as they are."""

import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import breakeven
from breakeven.batch import score_folder
from breakeven.comparison.compare import compare
from breakeven.tables import read_table, score_file
from support.samples import LOANS, loans

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)


def scored(path, suffix, fields=None):
    output = path.with_name(f"out{suffix}")
    score_file(path, output, fields or {"n": "number"}, lambda frame: frame.rename(lambda name: f"read_{name}"))
    return output


def written(tmp_path, column):
    pq.write_table(pa.table({"n": range(len(column)), "x": column}), path := tmp_path / "t.parquet")
    return path


@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+05:45", "+0530", "+01:00", "Asia/Kolkata"])
def test_a_time_keeps_its_instant_in_any_zone(tmp_path, zone):
    path = written(tmp_path, pa.array([NOON], pa.timestamp("us", "UTC")).cast(pa.timestamp("us", zone)))
    assert read_table(path).times("x").to_list() == [datetime(2024, 1, 31, 12)]
    assert datetime.fromisoformat(pd.read_csv(scored(path, ".csv"))["x"][0]) == NOON
    assert datetime.fromisoformat(json.loads(scored(path, ".jsonl").read_text())["x"]) == NOON
    assert pq.read_table(scored(path, ".parquet"))["x"].to_pylist() == [NOON]


def test_a_zone_within_a_nested_column(tmp_path):
    path = written(tmp_path, pa.array([[{"at": NOON}]], pa.list_(pa.struct({"at": pa.timestamp("us", "+05:30")}))))
    assert read_table(path, unused=["x"]).frame["n"].to_list() == [0]
    assert datetime.fromisoformat(json.loads(scored(path, ".jsonl").read_text())["x"][0]["at"]) == NOON


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pd.array(["2024-01", None], "period[M]"), "2024-01"),
        (pd.array(["2024Q3", None], "period[Q-MAR]"), "2024Q3"),
        (pd.array(["2024-01-31", None], "period[D]"), "2024-01-31"),
        (pd.arrays.IntervalArray.from_tuples([(0.5, 2.5), None]), "(0.5, 2.5]"),
        (pd.arrays.IntervalArray.from_tuples([(0.5, 2.5), None], closed="left"), "[0.5, 2.5)"),
        (pa.array(["car", None], pa.opaque(pa.string(), "kind", "vendor")), "car"),
    ],
)
def test_an_extension_type_means_what_its_text_does(tmp_path, column, text):
    path = written(tmp_path, pa.array(column))
    assert read_table(path).frame["x"].to_list() == read_table({"x": [text, None]}).frame["x"].to_list()
    rows = pd.read_csv(scored(path, ".csv", {"x": "category"})).fillna("")
    assert rows["x"].to_list() == rows["read_x"].to_list() == [text, ""]
    assert json.loads(scored(path, ".jsonl").read_text().splitlines()[0])["x"] == text
    before, after = (pq.read_table(each)["x"] for each in (path, scored(path, ".parquet")))
    assert (after.type.extension_name, after.to_pylist()) == (before.type.extension_name, before.to_pylist())


def test_an_interval_of_times_in_a_zone_without_a_name(tmp_path):
    start = pd.Timestamp("2024-01-31T17:30+05:30")
    path = written(tmp_path, pa.array(pd.interval_range(start, periods=1).array))
    for text in (read_table(path).frame["x"][0], pd.read_csv(scored(path, ".csv"))["x"][0]):
        assert [datetime.fromisoformat(end) for end in text[1:-1].split(", ")] == [NOON, NOON + timedelta(days=1)]


def test_every_command_reads_them(tmp_path):
    frame = loans().to_pandas()
    frame["at"] = pd.date_range("2024-01-01T00:00+05:30", periods=len(frame), freq="h")
    frame["month"] = pd.PeriodIndex([f"2023-{12 - row % 10:02}" for row in range(len(frame))], freq="M")
    (folder := tmp_path / "in").mkdir()
    frame.to_parquet(path := folder / "all.parquet")
    frame.head(0).to_parquet(folder / "none.parquet")
    options = LOANS | {"name": "m", "registry": tmp_path / "models", "model": "logistic", "folds": 2, "time": "month"}
    model = breakeven.train(path, **options, test_share=0.2)
    assert set(frame["month"][model.evidence.test.positions].astype(str)) == {"2023-11", "2023-12"}
    assert score_folder(model, folder, tmp_path / "out")[0].rows == len(frame)
    assert pd.read_parquet(tmp_path / "out" / "all.parquet")["month"].equals(frame["month"])
    breakeven.train(path, **options, test_share=0.2, ignore=["amount"])
    frame.tail(300).to_parquet(later := tmp_path / "later.parquet")
    assert compare(later, name="m", registry=tmp_path / "models", baseline=1, candidate=2)["rows"] == 60


def sorted_by_label():
    return loans().to_pandas().sort_values(LOANS["target"], ignore_index=True).sample(frac=1, random_state=0)


@pytest.mark.parametrize("levels", [1, 2])
def test_a_nameless_index_is_left_out_as_in_csv(tmp_path, levels):
    frame = sorted_by_label()
    frame.set_index([frame.index] * levels).to_parquet(path := tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")
    table = read_table(path)
    assert table.frame.columns == read_table(tmp_path / "t.csv").frame.columns == list(frame.columns)
    assert "index" in table.remarks[0]


def test_a_named_index_is_no_feature_unless_named_but_can_play_a_part(tmp_path):
    frame = sorted_by_label()
    frame.set_index(pd.Index(frame.index % 50 / 2, name="batch")).to_parquet(path := tmp_path / "t.parquet")
    options = LOANS | {"registry": None, "model": "logistic", "folds": 2}
    assert "batch" not in breakeven.train(path, **options).schema.names
    assert "batch" in breakeven.train(path, **options, feature=["batch", "amount"]).schema.names
    tested = breakeven.train(path, **options, time="batch", test_share=0.2).evidence.test.positions
    assert set(frame.index[tested] % 50) == set(range(40, 50))
