"""An error names an option as its caller writes it."""

import httpx
import polars as pl
import pytest

import breakeven
from support.processes import cli, serving
from support.samples import loans

COSTS = {"target": "y", "positive": "1", "cost_fp": 1, "cost_fn": 2}


def flags(options):
    return [part for name, value in options.items() for part in ("--" + name.replace("_", "-"), value)]


@pytest.mark.parametrize(
    ("cell", "reading", "flag", "keyword"),
    [
        ("oops", {}, "pass --categorical x if", 'pass categorical="x" if'),
        ('"1,234"', {}, 'with --decimal "." or', 'with decimal "." or'),
        ("1.5", {"decimal": ","}, 'but --decimal is ","', 'but decimal is ","'),
        ("é", {}, "with --encoding (", "with encoding ("),
        ("1", {"header_row": 99}, ": --header-row 99 is", ": header_row=99 is"),
        ("1", {"numeric": "z"}, '--numeric "z" is not', 'numeric "z" is not'),
        ("1", {"date_order": "ymd"}, "--date-order is dmy", "date_order is dmy"),
    ],
)
def test_a_reading_option(tmp_path, cell, reading, flag, keyword):
    (table := tmp_path / "t.csv").write_text(f"x,y\n1,0\n2,1\n{cell},0\n4,1\n", encoding="cp1252")
    assert flag in cli("train", table, *flags(COSTS | reading), "--registry", tmp_path / "models").err
    with pytest.raises(breakeven.InputError) as refused:
        breakeven.train(table, **COSTS, reading=breakeven.ReadOptions(**reading), registry=None)
    assert keyword in refused.value.message
    assert "--" not in refused.value.message


def test_a_flag_is_named_from_the_threads_that_score_a_file(registry, tmp_path):
    loans(1).with_columns(age=pl.lit("1,234"), amount=5).write_parquet(table := tmp_path / "in.parquet")
    assert 'with --decimal "."' in cli("score", table, "--output", tmp_path / "out.csv", "--registry", registry).err


def test_a_server_that_the_command_line_started_names_queries(registry, tmp_path):
    with serving(registry, "--log", tmp_path / "log.db") as server:
        for query, part in (
            ("threshold?min_recall=1&max_flag_rate=0.01", "min_recall 1 cannot be met together with max_flag_rate"),
            ("drift?since=soon", "since must"),
        ):
            assert httpx.get(f"{server.url}/{query}").json()["error"]["message"].startswith(part)
