"""Small files that would take all the memory there is."""

import gzip
import re
import tracemalloc
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
import xlsxwriter

from breakeven import InputError
from breakeven.tables import ReadOptions, read_table

ROWS = b"x,y\n" + b"1,0\n" * 200


@pytest.mark.parametrize(
    ("name", "start", "filler", "line"),
    [
        ("t.csv.gz", b"", b"a", 1),
        ("t.csv.gz", b"x,y\n1,0\n", b"1", 3),
        ("t.csv.gz", ROWS, b"1", 202),
        ("t.csv.gz", ROWS + b'1,"', b"a" * 99 + b"\n", 202),
        ("t.csv.gz", ROWS + b'1,"', b"a" * 96 + b'\n","', 202),
        ("t.jsonl.gz", b'{"x": 1}\n{"x": "', b"a", 2),
    ],
    ids=["header", "early row", "late row", "open quote", "endless quoted cells", "JSON Lines"],
)
def test_a_row_of_a_gigabyte_is_refused_unread(tmp_path, name, start, filler, line):
    megabyte = gzip.compress(filler * (1_000_000 // len(filler)))
    (path := tmp_path / name).write_bytes(gzip.compress(start) + megabyte * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"line {line}: a row may have at most 10,000,000 characters.*quote"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_long_rows_within_the_limit_are_read_beside_an_empty_one(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y\n\n" + f"{'a' * 6_000_000},1\n" * 3)
    assert read_table(path, expect=["y"]).frame["x"].str.len_chars().to_list() == [6_000_000] * 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", ",".join(f"c{n}" for n in range(20_001)) + "\n"),
        ("t.jsonl", "".join(f'{{"c{n}": 1}}\n' for n in range(20_001))),
    ],
    ids=["CSV", "JSON Lines"],
)
def test_too_many_columns(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="at most 20,000 columns"):
        read_table(tmp_path / name)


def workbook(path, **sheets):
    """Each sheet has its header over three rows, and perhaps a stray cell."""
    with xlsxwriter.Workbook(path) as book:
        for name, (header, stray) in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate([header, (1, 0), (2, 1), (3, 0)]):
                sheet.write_row(row, 0, cells)
            sheet.write_blank("XFD1048575", None, book.add_format({"bold": True}))
            if stray:
                sheet.write(stray, "x")
    return path


def rewritten(path, part, change):
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, change(content) if name == part else content)
    return path


def test_a_stray_cell_is_named_whatever_size_the_sheet_claims(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Data=("xy", "XFD1048576"))
    rewritten(path, "xl/worksheets/sheet1.xml", lambda xml: re.sub(rb'ref="A1:\w+"', b'ref="A1:B4"', xml))
    with pytest.raises(InputError, match="only 9 cells are filled, yet they reach row 1048576 and column XFD"):
        read_table(path)


@pytest.mark.parametrize("sheet", [None, "Data"])
def test_a_stray_cell_on_another_sheet_does_no_harm(tmp_path, sheet):
    path = workbook(tmp_path / "t.xlsx", Solver=("ab", "XFD1048576"), Data=("xy", None))
    assert read_table(path, ReadOptions(sheet=sheet), expect=["y"]).frame.rows() == [(1, 0), (2, 1), (3, 0)]


def test_a_sheet_with_a_stray_cell_could_still_be_the_table(tmp_path):
    path = workbook(tmp_path / "t.xlsx", New=("xy", "XFD1048576"), Old=("xy", None))
    with pytest.raises(InputError, match="could be the table: New, Old"):
        read_table(path, expect=["y"])


@pytest.mark.parametrize("suffix", [".xlsx", ".xlsb", ".ods"])
def test_a_workbook_that_unpacks_to_something_huge(tmp_path, suffix):
    with ZipFile(path := tmp_path / f"t{suffix}", "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 101_000_000)
    with pytest.raises(InputError, match="unpacks to 101 MB"):
        read_table(path)


def test_a_sheet_that_is_cut_short_is_damaged(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Data=("xy", None))
    rewritten(path, "xl/worksheets/sheet1.xml", lambda xml: xml[: xml.index(b'<row r="3"')])
    with pytest.raises(InputError, match="is damaged"):
        read_table(path)
