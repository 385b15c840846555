"""Objects within rows, against the same table written flat."""

import json

import pandas as pd
import polars as pl
import pytest

from breakeven import InputError
from breakeven.tables import read_table, score_file

ROWS = [
    {"n": 1, "card": {"country": "DE", "issuer": {"age": 6}}},
    {"n": 2, "card": None},
    {"n": 3, "card": {"country": "NL", "issuer": None}},
]
FLAT = {"n": [1, 2, 3], "card.country": ["DE", None, "NL"], "card.issuer.age": [6, None, None]}
FIELDS = {"card.country": "category", "Card.Issuer.Age": "number"}


@pytest.fixture
def saved(tmp_path):
    def saved(rows, suffix=".jsonl"):
        path = tmp_path / f"t{suffix}"
        if suffix == ".parquet":
            pl.DataFrame(rows).write_parquet(path)
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return path

    return saved


def read_by_score(path, fields=FIELDS, suffix=".csv"):
    seen = []
    score_file(
        path,
        path.with_name(f"out{suffix}"),
        fields,
        lambda read: seen.extend(read.rows()) or read.select(read=pl.nth(0)),
    )
    return seen


def test_every_source_gives_dotted_columns(saved):
    for source in (saved(ROWS), saved(ROWS, ".parquet"), ROWS, pl.DataFrame(ROWS), pd.DataFrame(ROWS)):
        assert read_table(source).frame.to_dict(as_series=False) == FLAT


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_score_reads_them_and_writes_them_to_csv(saved, suffix):
    assert read_by_score(path := saved(ROWS, suffix)) == [("DE", 6), (None, None), ("NL", None)]
    assert pl.read_csv(path.with_name("out.csv")).select(*FLAT).to_dict(as_series=False) == FLAT


def test_parquet_is_written_back_nested(saved):
    read_by_score(path := saved(ROWS, ".parquet"), suffix=".parquet")
    assert pl.read_parquet(path.with_name("out.parquet")).select("n", "card").to_dicts() == ROWS


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_a_row_with_a_null_object_scores_alone_too(saved, suffix):
    assert read_by_score(saved(ROWS[1:2], suffix)) == [(None, None)]
    assert read_by_score(saved(ROWS[2:], suffix)) == [("NL", None)]
    with pytest.raises(InputError, match=r"needs the missing columns card\.country"):
        read_by_score(saved([{"n": 1}], suffix))


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_an_object_is_ignored_whole(saved, suffix):
    assert read_table(saved(ROWS, suffix), unused=["card"]).frame.columns == ["n", "card"]


def test_a_model_that_learned_an_object_as_text_is_given_that_text(saved):
    assert read_by_score(saved(ROWS[:1]), {"card": "category"}) == [(json.dumps(ROWS[0]["card"]),)]


def test_rows_may_be_nested_or_dotted_but_one_row_not_both(saved):
    assert read_table(saved([{"a": {"b": 1}}, {"a.b": 2}])).frame.to_dict(as_series=False) == {"a.b": [1, 2]}
    with pytest.raises(InputError, match=r'line 1: "a\.b" is given both'):
        read_table(saved([{"a": {"b": 1}, "a.b": 2}]))
    with pytest.raises(InputError, match="duplicate header"):
        read_table(saved([{"a": {"b": 1}, "a.b": 2}], ".parquet"))


def test_splitting_stops_at_a_long_name(saved):
    row = 1
    for _ in range(400):
        row = {"a": row}
    assert read_table(saved([row])).frame.columns == [".".join("a" * 101)]
