from datetime import UTC, date, datetime

import polars as pl
import pytest

from breakeven.features.dates import Dates
from breakeven.options.reading import ReadOptions
from breakeven.tables import read_table

SPELLINGS = [
    "2024-03-13",
    "2024-03-13T09:30:15.25",
    "2024-03-13 09:30:00+05:30",
    "2024-03-13T23:30:00Z",
    "2024-03-13 09:30:00 UTC",
    "2024/3/13 9:30",
    "13/03/2024 9:30 PM",
    "13.03.68",
    "13.03.70",
    "13-Mar-2024",
    "March 13, 2024",
    "13MAR2024:10:15:00",
    "Dec-2011",
    "Jan-85",
    "2023Q2",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_request_reads_a_date_as_a_file_does(text):
    table = read_table(pl.DataFrame({"at": [text] * 3}), ReadOptions(date_order="dmy"))
    assert Dates("dmy", last_year=table.last_years["at"])[text] == table.frame["at"].dt.epoch("us")[0] / 1e6


def test_objects_digits_and_gaps():
    dates = Dates(missing=["unknown"])
    assert {dates[v] for v in (date(1970, 1, 2), datetime(1970, 1, 2, tzinfo=UTC), 19700102, " 1970-01-02 ")} == {
        86_400
    }
    assert all(dates[value] != dates[value] for value in (None, "", "N/A", "Unknown"))


@pytest.mark.parametrize(
    "value", ["01/02/2024", "2024-02-30", "soon", 1710000000000, 45000, True, [1], "2024-01-31+02:00"]
)
def test_what_is_not_surely_a_date_is_refused(value):
    with pytest.raises(ValueError, match="must be a date such as"):
        Dates().code(value)
