"""Months, quarters and dates written as numbers, against the dates that they were written from."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import breakeven
from breakeven import InputError
from breakeven.comparison.compare import compare
from breakeven.tables import ReadOptions, read_table

MONTHS = [datetime(year, month, 1) for year in (2019, 2020, 2021) for month in range(1, 13)]
DAYS = [datetime(2022, 11, 1) + timedelta(days=day) for day in range(0, 500, 3)]


def written(dates, form):
    return [date.strftime(form) for date in dates]


def times(cells, **options):
    return read_table({"x": cells}, ReadOptions(**options), time="x").times("x").to_list()


@pytest.mark.parametrize("form", ["%b-%Y", "%B %Y", "%b%Y", "%b-%y", "%Y-%b", "%m/%Y", "%m.%Y", "%Y/%m", "%YM%m"])
def test_months_are_dates(form):
    assert read_table({"x": [*written(MONTHS, form), "NA"]}).frame["x"].to_list() == [*MONTHS, None]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_dotted_months_that_were_saved_as_floats(dtype):
    assert read_table({"x": np.array(written(MONTHS, "%m.%Y"), dtype)}).frame["x"].to_list() == MONTHS


@pytest.mark.parametrize("form", ["{0}Q{1}", "{0}-Q{1}", "{0}q{1}", "Q{1} {0}", "{1}Q{0}"])
def test_quarters_are_dates(form):
    assert times([form.format(year, quarter) for year in (2019, 2020, 2021) for quarter in (1, 2, 3, 4)]) == MONTHS[::3]


def test_a_stray_word_among_months_is_named():
    with pytest.raises(InputError, match='holds dates, but also "soon" on row 36'):
        times([*written(MONTHS, "%b-%Y"), "soon"])


def test_days_without_a_year_are_not_taken_for_months():
    with pytest.raises(InputError, match="neither dates nor numbers"):
        times(written(DAYS, "%b-%d"))


def test_sas_dates():
    assert times(["31JAN2024:10:15:00"]) == [datetime(2024, 1, 31, 10, 15)]
    days = [(day - datetime(1960, 1, 1)).days for day in DAYS]
    table = read_table(dict.fromkeys(["app_date", "APPDATE", "dt_open", "income", "balance_at_due_date"], days))
    assert [table.frame[name].to_list() for name in table.kinds] == [DAYS] * 3 + [days] * 2


@pytest.mark.parametrize("cell", [str, int])
@pytest.mark.parametrize(
    ("form", "dates"), [("%m%d%Y", DAYS), ("%d%m%Y", DAYS), ("%m%d%Y%H%M", DAYS), ("%m%Y", MONTHS)]
)
def test_digits_with_the_year_last_are_dates_as_the_time_or_under_a_dates_name(form, dates, cell):
    cells = list(map(cell, written(dates, form)))
    assert times(cells) == read_table({"open_date": cells}).frame["open_date"].to_list() == dates
    assert read_table({"account": cells}).kinds["account"] != "date"


def test_digits_may_leave_the_order_of_day_and_month_open():
    with pytest.raises(InputError, match=r"ambiguous.*date_order"):
        times([1022024, 3012024])
    assert times([1022024, 3012024], date_order="mdy") == [datetime(2024, 1, 2), datetime(2024, 3, 1)]


@pytest.mark.parametrize(
    "cells",
    [
        *(list(map(int, written(DAYS, form))) for form in ("%m%d%y", "%d%m%y", "%m%y")),
        [float(f"{month.year}.{month.month}") for month in MONTHS],
        list(map(float, written(MONTHS, "%m.%y"))),
        [*map(float, written(MONTHS, "%m.%Y")), 0],
        [*map(int, written(DAYS, "%m%d%Y")), 99999999],
    ],
)
def test_numbers_that_would_put_dates_out_of_order_are_refused_as_the_time(cells):
    with pytest.raises(InputError, match=r"out of order as numbers.*numeric"):
        times(cells)
    assert times(cells, numeric=("x",)) == cells


@pytest.mark.parametrize(
    "cells",
    [
        *(list(map(int, written(DAYS, form))) for form in ("%Y%m%d", "%y%m%d", "%Y%m", "%y%m", "%Y", "%Y%j")),
        *(list(range(*ends)) for ends in ((1, 744), (101, 365), (190, 211), (100, 1300, 100), (10**6, 10**7, 997))),
        [200901, 201012, 201101],
        [hundredths / 100 for hundredths in range(100, 1300)],
        [0.5, 1e300],
        [2023.01, 2023.1, 2023.11],
        [2023.0, 2023.25, 2023.5],
    ],
)
def test_numbers_that_are_in_order_stay_numbers(cells):
    assert times(cells) == cells


@pytest.mark.parametrize("cells", [[1.2, 2.2, 3.2], [1.1995, 1.2003, 1.2021], [1.2023, 2.2023, 3.5]])
def test_measurements_are_not_months(cells):
    assert read_table({"x": cells}).frame["x"].to_list() == cells


@pytest.mark.parametrize("form", ["%m.%Y", "%-m15%Y"])
def test_the_test_rows_are_the_latest(form):
    random, months = np.random.default_rng(0), np.repeat(MONTHS, 10)
    rows = {"a": random.normal(size=360), "y": random.integers(2, size=360), "at": written(months, form)}
    options = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 1, "model": "logistic", "folds": 2}
    model = breakeven.train(rows, **options, time="at", test_share=0.25, registry=None)
    assert set(months[model.evidence.test.positions]) == set(MONTHS[-9:])


def test_a_version_that_takes_day_numbers_as_a_feature_can_be_compared(tmp_path):
    random = np.random.default_rng(0)
    old, new = (
        {"a": random.normal(size=200), "app_date": random.integers(22_000, 23_000, 200), "y": np.arange(200) % 2}
        for _ in range(2)
    )
    where = {"name": "m", "registry": tmp_path}
    options = where | {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 1, "model": "logistic", "folds": 2}
    assert "app_date" in breakeven.train(old, **options, reading=ReadOptions(numeric=("app_date",))).schema.names
    assert "app_date" not in breakeven.train(old, **options).schema.names
    assert compare(new, **where, baseline=1, candidate=2)["rows"] == 200
