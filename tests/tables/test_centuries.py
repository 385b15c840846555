"""Two-digit years and day numbers mean the same in training and wherever its model is used."""

from dataclasses import replace
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven import InputError
from breakeven.batch.scorer import FrameScorer
from breakeven.tables import ReadOptions, centuries, read_table
from support.processes import cli
from support.samples import LOANS
from support.traffic import client_of, predictions

OPTIONS = LOANS | {"model": "logistic", "folds": 2, "derive": "age = days(born, '2026-01-01') / 365"}


@pytest.fixture(autouse=True)
def in_2027(monkeypatch):
    monkeypatch.setattr(centuries, "this_year", lambda: 2027)


def people(years, form="%d-%b-%y", seed=0):
    random = np.random.default_rng(seed)
    born = [date(int(year), int(random.integers(1, 13)), int(random.integers(1, 29))) for year in years]
    bad = random.random(len(born)) < (np.array(years) - 1930) / 100
    return pl.DataFrame({"born": [day.strftime(form) for day in born], "status": np.where(bad, "bad", "good")})


BIRTHS = np.repeat(range(1935, 2006), 5)


@pytest.mark.parametrize("form", ["%d-%b-%y", "%m/%d/%y 10:15", "%d%b%y", "%b-%y"])
@pytest.mark.parametrize(
    "years", [range(1928, 2028), range(1920, 1993), range(1950, 1986), range(1990, 2028), range(2024, 2034)]
)
def test_a_column_gets_its_century(years, form):
    cells = [date(year, 3, 15).strftime(form) for year in years]
    assert read_table({"x": cells}).strictly("x").dt.year().to_list() == list(years)


@pytest.mark.parametrize("years", [range(1940, 1966), range(2034, 2071)])
def test_years_that_may_be_births_or_maturities_are_refused_only_if_used(years):
    frame = people(np.repeat(years, 5))
    assert read_table(frame).kinds["born"] == "date"
    with pytest.raises(InputError, match=r"column born is ambiguous.*four digits"):
        breakeven.train(frame, **OPTIONS, registry=None)


@pytest.mark.parametrize("trained_on", ["%d-%b-%y", "%Y-%m-%d"])
def test_a_birth_date_is_read_alike_everywhere_and_later(trained_on, tmp_path, monkeypatch):
    registry = tmp_path / "models"
    breakeven.train(people(BIRTHS, trained_on), **OPTIONS, registry=registry)
    monkeypatch.setattr(centuries, "this_year", lambda: 2060)
    model = breakeven.load(registry=registry)
    for short, full in {"15-Mar-55": "1955-03-15", "15-Mar-69": "1969-03-15", "Mar-30": "1930-03-01"}.items():
        expected = model.predict([{"born": full}])["predictions"][0]["probability"]
        (tmp_path / "one.csv").write_text(f"born,n\n{short},1\n")
        cli("score", tmp_path / "one.csv", "--output", tmp_path / "out.csv", "--registry", registry)
        with client_of(registry) as client:
            served = predictions(client, [{"born": short}])[0]["probability"]
        in_a_frame = model.score(pl.DataFrame({"born": [short]}))["probability"].item()
        assert {served, in_a_frame, pl.read_csv(tmp_path / "out.csv")["probability"].item()} == {expected}


def test_a_test_file_and_a_compared_one_follow_training(tmp_path):
    elderly = np.repeat(range(1940, 1960), 5)
    for form in ("%d-%b-%y", "%Y-%m-%d"):
        breakeven.train(people(BIRTHS), **OPTIONS, test=people(elderly, form, 1), name="m", registry=tmp_path)
    short, full = (breakeven.load(registry=tmp_path, version=version).evidence.test for version in (1, 2))
    assert short.probabilities.tolist() == full.probabilities.tolist()
    short, full = (breakeven.compare(people(elderly, form, 2), registry=tmp_path) for form in ("%d-%b-%y", "%Y-%m-%d"))
    assert short == full


def test_a_version_without_a_last_year_reads_as_it_was_trained(tmp_path):
    model = breakeven.train(people(BIRTHS), **OPTIONS, registry=None)
    schema = replace(model.schema, variables=tuple(replace(each, last_year=None) for each in model.schema.variables))
    model = replace(model, predictor=replace(model.predictor, schema=schema))
    rows = pl.DataFrame({"born": ["15-Mar-55", "15-Mar-69", "Mar-55"]})
    expected = model.score(pl.DataFrame({"born": ["2055-03-15", "1969-03-15", "1955-03-01"]}))["probability"]
    FrameScorer(model).score_file(rows, tmp_path / "out.csv", ReadOptions())
    assert pl.read_csv(tmp_path / "out.csv")["probability"].to_list() == expected.to_list()
    assert model.score(rows)["probability"].to_list() == expected.to_list()


@pytest.mark.parametrize("origin", ["1960-01-01", "1970-01-01", "1899-12-30"])
def test_day_numbers_need_their_origin_which_the_version_keeps(origin, tmp_path):
    dates = people(BIRTHS, "%Y-%m-%d").rename({"born": "birth_date"}).with_columns(pl.col("birth_date").str.to_date())
    numbers = dates.with_columns((pl.col("birth_date") - datetime.fromisoformat(origin)).dt.total_days())
    options = OPTIONS | {"derive": "age = days(birth_date, '2026-01-01')", "registry": None}
    with pytest.raises(InputError, match=r'date_origin="1970-01-01" for R' if origin > "19" else "column of dates"):
        breakeven.train(numbers, **options)
    model = breakeven.train(numbers, **options, reading=ReadOptions(date_origin=origin))
    FrameScorer(model).score_file(numbers.head(1), tmp_path / "out.csv", ReadOptions())
    expected = breakeven.train(dates, **options).score(dates.head(1))["probability"].item()
    assert pl.read_csv(tmp_path / "out.csv")["probability"].item() == expected
