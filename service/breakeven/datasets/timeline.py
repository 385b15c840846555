"""Divide a dataset's time span into periods, for the report's figures over time."""

from dataclasses import replace

import numpy as np
import polars as pl

from breakeven.compiled import Ints
from breakeven.datasets.dataset import Dataset, Part
from breakeven.errors import option
from breakeven.model.card import format_exact
from breakeven.model.model import Evidence
from breakeven.model.provenance import Timeline
from breakeven.stats.scores import Scores

MOST_PERIODS, FEWEST_PERIODS, ROWS_IN_A_PERIOD = 24, 4, 200

_UNITS = {"1d": "%F", "1w": "week of %F", "1mo": "%Y-%m", "1q": "%Y Q%q", "1y": "%Y"}


def with_periods(evidence: Evidence, dataset: Dataset) -> tuple[Evidence, Timeline | None]:
    """Label each scored row with its period, and return the periods' names and the time span of each side."""
    if dataset.spec.time is None:
        return evidence, None
    train, test = (_times(part, dataset.spec.time) for part in (dataset.train, dataset.test))
    times = pl.concat((train, test), how="vertical_relaxed")
    most = int(np.clip(len(times) // ROWS_IN_A_PERIOD, FEWEST_PERIODS, MOST_PERIODS))
    dated = times["time"].dtype.is_temporal()
    codes, names = _calendar_periods(times["time"], most) if dated else _numeric_periods(times, most)

    def with_codes(scores: Scores, part: Part, periods: Ints) -> Scores:
        by_position = np.zeros(part.labelled.positions.max() + 1, np.int64)
        by_position[part.labelled.positions[part.rows]] = periods
        return replace(scores, periods=by_position[scores.positions])

    out_of_fold = with_codes(evidence.out_of_fold, dataset.train, codes[: len(train)])
    tested = with_codes(evidence.test, dataset.test, codes[len(train) :])
    return Evidence(out_of_fold, tested), Timeline(_span(train), _span(test), names)


def _times(part: Part, name: str) -> pl.DataFrame:
    """Return each row's sortable `time` and the value `shown` for it. They differ for text such as a week's name."""
    column = part.table.find(name, option("time"))
    times = part.table.times(column)
    if times.dtype.is_temporal():
        times = times.cast(pl.Datetime("us"))
    shown = part.table.frame[column].cast(pl.String) if part.table.kinds[column] == "category" else times
    return pl.DataFrame({"time": times, "shown": shown})[part.rows]


def _span(times: pl.DataFrame) -> tuple[str, str]:
    """Format the earliest and the latest of the times."""
    first, last = (times["shown"][int(row or 0)] for row in (times["time"].arg_min(), times["time"].arg_max()))
    if times["time"].dtype.is_temporal():
        return f"{first:%Y-%m-%d}", f"{last:%Y-%m-%d}"
    return (first, last) if isinstance(first, str) else (format_exact(first), format_exact(last))


def _calendar_periods(times: pl.Series, most: int) -> tuple[Ints, list[str]]:
    """Return period codes and names, in the coarsest unit that gives the most periods within `most`, else in years."""
    counts = {unit: times.dt.truncate(unit).n_unique() for unit in reversed(_UNITS)}
    unit = max((unit for unit in counts if counts[unit] <= most), key=counts.__getitem__, default="1y")
    starts = times.dt.truncate(unit)
    names = starts.unique().sort().dt.strftime(_UNITS[unit]).to_list()
    return starts.rank("dense").cast(pl.Int64).to_numpy() - 1, names


def _numeric_periods(times: pl.DataFrame, most: int) -> tuple[Ints, list[str]]:
    """Return period codes and names: one per distinct time or, past `most`, runs of times with about equal rows."""
    values = times["time"].to_numpy()
    starts = np.unique(values)
    if len(starts) > most:
        starts = np.unique(np.quantile(values, np.arange(most) / most, method="higher"))
    codes = np.searchsorted(starts, values, side="right") - 1
    return codes, [" to ".join(dict.fromkeys(_span(times.filter(codes == i)))) for i in range(len(starts))]
