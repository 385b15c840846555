from datetime import date, timedelta

import polars as pl
import pytest

import breakeven
from breakeven.errors import InputError
from support.samples import LOANS, loans

OPTIONS = LOANS | {"time": "day", "label_delay": "100d", "model": "logistic", "folds": 2}


def daily(first, seed=0):
    return loans(600, seed).with_columns(day=pl.date_range(first, first + timedelta(599), eager=True))


FRAME = daily(date(2020, 1, 1))  # Its last day is 2021-08-22.


@pytest.mark.parametrize(
    ("as_of", "left_out"),
    [
        (None, {"within 100d of the last row (2021-08-22); --as-of says when the outcomes were read": 100}),
        ("2021-09-21", {"under 100d old on 2021-09-21": 70}),
        (date(2021, 11, 30), {}),
    ],
)
def test_the_label_delay_runs_back_from_when_the_outcomes_were_read(as_of, left_out):
    assert breakeven.train(FRAME, **OPTIONS, as_of=as_of, registry=None).provenance.left_out == left_out


def test_a_later_table_has_its_own_date(tmp_path):
    breakeven.train(FRAME, **OPTIONS, as_of="2022-01-01", registry=tmp_path)
    later = daily(date(2022, 1, 1), seed=1)
    for as_of, mature in ((None, 500), ("2025-01-01", 600)):
        result = breakeven.retrain(later, as_of=as_of, registry=tmp_path)
        record = result.model.provenance
        assert (record.training_rows + record.test_rows, record.spec.as_of) == (mature, as_of)
        assert result.comparison["rows"] == record.test_rows
        assert (
            breakeven.compare(daily(date(2023, 1, 1), seed=2), as_of=as_of and "2026-01-01", registry=tmp_path)["rows"]
            == mature
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"as_of": "2999-01-01"}, "is in the future"),
        ({"as_of": "01/02/2022"}, "must be a date such as"),
        ({"as_of": "2022-01-01", "label_delay": None}, "needs label_delay"),
    ],
)
def test_a_date_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        breakeven.train(FRAME, **OPTIONS | options, registry=None)
