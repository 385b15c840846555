import gzip
import hashlib
import math
from datetime import datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from breakeven.errors import InputError
from breakeven.tables import ReadOptions, blocks, read_table

CLEAN = "amount,kind,y\n1200.5,car,1\n3,tv,0\n,car,0\n"
COLUMNS = {"amount": [1200.5, 3.0, None], "kind": ["car", "tv", "car"], "y": [1, 0, 0]}


@pytest.fixture
def read(tmp_path):
    def read(text, unused=(), **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, ReadOptions(**options), expect=["y"], unused=unused)

    return read


def column(*cells, by=","):
    return f"x{by}y\n" + "".join(f'"{cell}"{by}{row % 2}\n' for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n3", "\n\n  \n,,\n3") + "\n\n",
        CLEAN.replace("1200.5", '"$1,200.50"').replace("\n,", "\nN/A,"),
        CLEAN.replace(",tv", ', "tv"'),
        CLEAN.replace(",", " "),
        '  amount  kind y\r\n  1200.5  car  1 \r\n\r\n       3\t"tv" 0\r\n      NA  car  0',
        '"amount" "kind" "y"\n"1" 1200.5 "car" 1\n"2" 3 "tv" 0\n"3" NA "car" 0\n',
        "Loans\n\namount kind y\n1200,5 car 1\n3 tv 0\n? car 0\n",
        "Loans\nExported,2024-01-31\n\n" + CLEAN,
        "sep=;\namount;kind;y\n1.200,5;car;1\n3;tv;0\n;car;0",
        '"","amount","kind","y"\n"1",1200.5,"car",1\n"2",3,"tv",0\n"3",NA,"car",0\n',
        '"amount","kind","y"\n"1",1200.5,"car",1\n"2",3,"tv",0\n"3",NA,"car",0\n',
    ],
)
def test_every_spelling_gives_the_clean_table(read, text):
    assert read(text).frame.to_dict(as_series=False) == COLUMNS


def test_every_format_gives_the_clean_table(tmp_path):
    frame = pl.DataFrame(COLUMNS)
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    frame.write_excel(tmp_path / "t.xlsx")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for path in tmp_path.iterdir():
        table = read_table(path)
        assert table.frame.to_dict(as_series=False) == COLUMNS
        assert (table.name, table.digest) == ("t", hashlib.sha256(path.read_bytes()).hexdigest())
    for data in (frame, COLUMNS, frame.to_dicts(), pd.DataFrame(COLUMNS)):
        assert read_table(data).frame.to_dict(as_series=False) == COLUMNS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty.*line 1"),
        ("x,y\n", "no rows"),
        ("1,a\n2,b\n3,a\n", "line 1: there is no header"),
        ("1 a 5\n2 b 6\n3 a 7\n", "line 1: there is no header"),
        ("x  z y\n1  2 0\n1    0\n3  4 1\n", "line 3: ragged"),
        ("x,X ,y\n1,2,3\n", "line 1: duplicate header"),
        (CLEAN + "4,tv\n", "line 5: ragged"),
        (CLEAN + "4,000,tv,\n", "line 5: ragged"),
        (CLEAN + '4,"t,v"\n', "line 5: ragged"),
        (CLEAN + '4,"tv,1\n5,tv,0\n', "line 5: a quoted cell"),
        (CLEAN + CLEAN, "line 5: the header is repeated"),
        (CLEAN + "1203.5,Total,1\n", "line 5: this is a totals row"),
        (column(2, 3, 4, 5, 6, 7) + "27,\n", "line 8: this is a totals row"),
        ("x,y\nkg,flag\n1,0\n2,1\n", "line 2: a row of units"),
        (column(1, 2, "oops", 4), '"oops" on line 4.* categorical'),
        (column(1, 2, "inf", 4), '"inf" on line 4'),
        (column("1,234", 5), "ambiguous.*line 2.* decimal"),
        (column("1.234", 5, by=";"), "ambiguous.*line 2.* decimal"),
        (column("1,5", "2,5", "3.5"), "line 4.*one decimal mark"),
        (column("5%", "6%", 7), "line 4.*one unit"),
        (column("$5", "$6", "€7"), "line 4.*one unit"),
        (column(*(f"{n} kg" for n in range(30))), "has a unit"),
        ("x,y\ncafé,1\n".encode("cp1252"), "with encoding"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["NA", "DE", "ZA", ""], {}, ["NA", "DE", "ZA", None]),
        (["NA", "car", " Van "], {}, [None, "car", "Van"]),
        (["00501", "10001"], {}, ["00501", "10001"]),
        (["00501", "10001"], {"numeric": ("X",)}, [501, 10001]),
        ([f"{n}xx" for n in range(900, 930)], {}, [f"{n}xx" for n in range(900, 930)]),
        ([1, 2], {"categorical": ("x",)}, ["1", "2"]),
        ([1, 2, 3, ">4"], {}, ["1", "2", "3", ">4"]),
        (["1,234", 5], {"decimal": "."}, [1234, 5]),
        (["1,234", 5], {"decimal": ","}, [1.234, 5]),
        (["1.234", "2,5"], {}, [1234, 2.5]),
        (["7.1%", "0"], {}, [0.071, 0]),
        ([2**53 + 1, 1], {}, [2**53 + 1, 1]),
        (["TRUE", "false", "NA"], {}, [True, False, None]),
        ([1, 2, "oops"], {"unused": ["x"]}, ["1", "2", "oops"]),
    ],
)
def test_column_values(read, cells, options, values):
    assert read(column(*cells), **options).frame["x"].to_list() == values


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024", "January 31, 2024",
     "2024-01-31T01:00:00+01:00", "1/31/2024 12:00 AM", "31JAN2024"],
)  # fmt: skip
def test_dates(read, cell):
    assert read(column(cell)).times("x").to_list() == [datetime(2024, 1, 31)]


def test_an_open_date_order_stops_only_what_needs_it(read):
    table = read(column("01/02/2024"))
    assert table.kinds["x"] == "date"
    with pytest.raises(InputError, match=r"line 2.* date_order"):
        table.times("x")
    assert read(column("01/02/2024"), date_order="mdy").times("x")[0] == datetime(2024, 1, 2)


@pytest.mark.parametrize("size", [1, 7, 15, 1000])
def test_cells_and_lines_do_not_depend_on_where_a_block_ends(read, monkeypatch, size):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", size)
    table = read('Title\nx,y\n"a\r\nb,c",1\n5" pipe,0\n\n"say ""hi""",1\n')
    assert table.frame["x"].to_list() == ["a\r\nb,c", '5" pipe', 'say "hi"']
    assert [table.locate(row) for row in range(3)] == ["line 3", "line 5", "line 7"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('a b y\n1  0\n2 "x  y" 1\n', [(1, None, 0), (2, "x  y", 1)]),
        ('a  b  y\n1  ""  0\n2  "x  ""y"""  1\n', [(1, None, 0), (2, 'x  "y"', 1)]),
        ("full name\nAda King\nAl Khwarizmi\n", [("Ada King",), ("Al Khwarizmi",)]),
        ("a,is y\n1,no way\n2,of course\n", [(1, "no way"), (2, "of course")]),
    ],
)
def test_spaces_that_do_not_separate(read, text, rows):
    assert read(text).frame.rows() == rows


def test_a_workbook_keeps_its_digits_and_row_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Loans")
        for row, cells in enumerate([("x", "zip", "y"), (math.pi, "00501", 1), ("n/a", 10001, 0)], 2):
            sheet.write_row(row, 1, cells)
    table = read_table(tmp_path / "t.xlsx")
    assert table.frame.rows() == [(math.pi, "00501", 1), (None, "10001", 0)]
    assert table.locate(0) == "row 4"
    with pytest.raises(InputError, match="Notes, Loans"):
        read_table(tmp_path / "t.xlsx", ReadOptions(sheet="Other"))


def test_a_typed_name_finds_its_header(read):
    assert read(CLEAN).find(" KIND", "--target") == "kind"
    with pytest.raises(InputError, match=r"--target.*amount, kind, y"):
        read(CLEAN).find("other", "--target")


def test_codes_stay_as_they_were_typed_and_need_not_be_there():
    table = read_table(
        {"Shop": ["1.10", "1.1"], "day": ["2024-01-31"] * 2, "n": ["1.10", "2"]}, codes=["shop", "day", "x"]
    )
    assert table.frame.rows() == [("1.10", "2024-01-31", 1.1), ("1.1", "2024-01-31", 2.0)]
