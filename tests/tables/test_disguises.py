"""Cells that are not what they seem: a workbook's errors, and dates written as numbers."""

from datetime import datetime

import pytest
import xlsxwriter

from breakeven import InputError
from breakeven.tables import read_table


def test_a_workbooks_error_cell_is_named_and_na_is_missing(tmp_path):
    def book(error):
        with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as workbook:
            workbook.add_worksheet("Notes").write("A1", "see the next sheet")
            sheet = workbook.add_worksheet("Data")
            sheet.write_column("B2", ["x", *range(30)])
            sheet.write_column("C2", ["ratio", *range(30)])
            sheet.write_formula("C5", "=1/0", None, error)
        return read_table(path, expect=["ratio"])

    assert book("#N/A").frame["ratio"].head(4).to_list() == [0, 1, None, 3]
    with pytest.raises(InputError, match=r'column ratio .*"#DIV/0!" on row 5'):
        book("#DIV/0!")


def test_dates_written_as_numbers_or_months_are_dates():
    serials = [45292, 45323]
    table = read_table(
        {"open date": serials, "issue_dt": [20240101, 20240201], "month": ["2024-01", "2024-02"]}
        | {"income": serials, "paid_to_date": serials, "update": serials}
    )
    assert list(table.kinds.values()) == ["date"] * 3 + ["number"] * 3
    for column in ("open date", "issue_dt", "month"):
        assert table.times(column).to_list() == [datetime(2024, 1, 1), datetime(2024, 2, 1)]


def test_a_fault_in_a_column_that_may_be_unused_waits_until_it_is_used():
    table = read_table({"p": list(range(30)), "fee": ["free", *map(str, range(29))]}, expect=["p"], unused=None)
    with pytest.raises(InputError, match='column fee must hold finite numbers, but has "free"'):
        table.strictly("fee")
