"""A cell past the limit on a value's length stops only a command that uses its column."""

import polars as pl
import pytest

import breakeven
from breakeven import InputError
from breakeven.tables import read_table, score_file

LONG = "1" * 16_000 + "x"
REFUSAL = "t.csv, line 7: column {} must be at most 10,000 characters long"


@pytest.fixture
def table(tmp_path):
    def table(column, cell):
        cells = {
            "amount": [f"{row * 37 % 101}.5" for row in range(200)],
            "kind": ["car", "tv", "van", "tv"] * 50,
            "note": [f"note {row}" for row in range(200)],
            "y": ["0", "0", "1", "0", "1"] * 40,
        }
        cells[column][5] = cell
        pl.DataFrame(cells).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return table


def train(path, **options):
    return breakeven.train(path, target="y", positive=1, cost_fp=1, cost_fn=2, model="logistic", folds=2, **options)


def score(path):
    fields = {"amount": "number", "kind": "category"}
    score_file(
        path, output := path.with_name("out.csv"), fields, lambda frame: frame.select(twice=2 * pl.col("amount"))
    )
    return pl.read_csv(output)


@pytest.mark.parametrize("command", [train, score])
@pytest.mark.parametrize("column", ["amount", "kind"])
@pytest.mark.parametrize("cell", [LONG, "1." + "0" * 32_000], ids=["no number", "a number"])
def test_a_feature_is_refused_with_its_line(table, command, column, cell):
    with pytest.raises(InputError, match=REFUSAL.format(column)):
        command(table(column, cell))


@pytest.mark.parametrize("role", ["id", "group", "time"])
def test_a_column_with_a_role_is_refused_with_its_line(table, role):
    with pytest.raises(InputError, match=REFUSAL.format("note")):
        train(table("note", LONG), **{role: "note"})


def test_a_column_that_is_left_out_or_ignored_may_hold_anything(table):
    assert list(train(table("note", LONG)).schema.names) == ["amount", "kind"]
    assert list(train(table("amount", LONG), ignore=["amount"]).schema.names) == ["kind"]


def test_score_passes_long_text_through(table):
    assert score(table("note", "-" + "é" * 200_000))["note"][5] == "'-" + "é" * 200_000


def test_a_long_header_or_date_takes_linear_time(tmp_path):
    name, date = "a" + "\u0301\u0316" * 60_000, "2024-01-31 10:00:00." + "0" * 100_000 + "x"
    (path := tmp_path / "t.csv").write_text(f"{name},y\n" + f"{date},1\n" * 30)
    assert read_table(path, expect=["y"]).frame.rows() == [(date, 1)] * 30
