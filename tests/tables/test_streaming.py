import polars as pl
import pytest

from breakeven.errors import Detail, InputError, RowError
from breakeven.tables import blocks, score_file, write_table

FIELDS = {"x": "number", "zip": "category"}


def double(frame):
    return frame.select(label=pl.col("x") * 2)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 4)
    return tmp_path / "in.csv"


def test_rows_stay_as_typed_and_in_order(source):
    source.write_text("X ,zip,label\n$1.50,00501,=1+1\nNA, 7,-5\n-2,NA,@a\n")
    scored = score_file(source, output := source.with_name("out.csv"), FIELDS, double)
    assert (scored.rows, scored.renamed) == (3, {"label": "label_2"})
    assert output.read_text() == "X ,zip,label,label_2\n$1.50,00501,'=1+1,3.0\nNA, 7,-5,\n-2,NA,'@a,-4.0\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,zip\n1.5,a\n2.5,b\noops,c\n", '"oops" on line 4'),
        ("x;zip\n1.5;a\n2.5;b\n3,5;c\n", "line 4.*one decimal mark"),
        ("x,other\n1,a\n", "missing column zip"),
    ],
)
def test_a_fault_leaves_the_old_output(source, text, message):
    source.write_text(text)
    (output := source.with_name("out.csv")).write_text("old")
    with pytest.raises(InputError, match=message):
        score_file(source, output, FIELDS, double)
    assert output.read_text() == "old"
    assert sorted(source.parent.iterdir()) == [source, output]


def test_a_row_error_names_the_line(source):
    def decide(frame):
        if (rows := (frame["x"] < 0).arg_true()).len():
            raise RowError([Detail(rows[0], "x", "is negative")])
        return double(frame)

    source.write_text("Title\nx,zip\n1,a\n2,b\n\n-3,c\n")
    with pytest.raises(InputError, match="line 6, column x: is negative"):
        score_file(source, source.with_name("out.csv"), FIELDS, decide)


def test_the_input_is_never_replaced(source):
    source.write_text("x,zip\n1,a\n")
    with pytest.raises(InputError, match="is the input"):
        score_file(source, source, FIELDS, double)


@pytest.mark.parametrize(("name", "read"), [("t.parquet", pl.read_parquet), ("t.jsonl", pl.read_ndjson)])
def test_only_csv_is_guarded(tmp_path, name, read):
    assert write_table((pl.DataFrame({"a": [f"={n}"]}) for n in range(12)), tmp_path / name) == 12
    assert read(tmp_path / name)["a"].to_list() == [f"={n}" for n in range(12)]


def test_row_numbers_stay_nameless(source):
    source.write_text(",x,zip\n1,2,=a\n")
    score_file(source, output := source.with_name("out.csv"), FIELDS, double)
    assert output.read_text() == '"",x,zip,label\n1,2,\'=a,4.0\n'
