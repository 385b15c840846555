"""When the cases arose: the dates of each part, and the period of each scored row."""

from dataclasses import replace

import numpy as np
import polars as pl

from breakeven.compiled import Ints
from breakeven.datasets.dataset import Dataset, Part
from breakeven.errors import option
from breakeven.model.card import written
from breakeven.model.model import Evidence
from breakeven.model.provenance import Timeline
from breakeven.stats.scores import Scores

MOST_PERIODS, FEWEST_PERIODS, ROWS_IN_A_PERIOD = 24, 4, 200

_UNITS = {"1d": "%F", "1w": "week of %F", "1mo": "%Y-%m", "1q": "%Y Q%q", "1y": "%Y"}


def with_periods(evidence: Evidence, dataset: Dataset) -> tuple[Evidence, Timeline | None]:
    if dataset.spec.time is None:
        return evidence, None
    train, test = (_times(part, dataset.spec.time) for part in (dataset.train, dataset.test))
    times = pl.concat((train, test), how="vertical_relaxed")
    most = int(np.clip(len(times) // ROWS_IN_A_PERIOD, FEWEST_PERIODS, MOST_PERIODS))
    codes, names = _calendar(times["time"], most) if times["time"].dtype.is_temporal() else _runs(times, most)

    def placed(scores: Scores, part: Part, own: Ints) -> Scores:
        by_position = np.zeros(part.labelled.positions.max() + 1, np.int64)
        by_position[part.labelled.positions[part.rows]] = own
        return replace(scores, periods=by_position[scores.positions])

    return Evidence(
        placed(evidence.out_of_fold, dataset.train, codes[: len(train)]),
        placed(evidence.test, dataset.test, codes[len(train) :]),
    ), Timeline(_span(train), _span(test), names)


def _times(part: Part, name: str) -> pl.DataFrame:
    """Each row's `time`, which orders it, and how that is `shown`: a week's order is a number that nobody wrote."""
    column = part.table.find(name, option("time"))
    times = part.table.times(column)
    if times.dtype.is_temporal():
        times = times.cast(pl.Datetime("us"))
    shown = part.table.frame[column].cast(pl.String) if part.table.kinds[column] == "category" else times
    return pl.DataFrame({"time": times, "shown": shown})[part.rows]


def _span(times: pl.DataFrame) -> tuple[str, str]:
    first, last = (times["shown"][int(at or 0)] for at in (times["time"].arg_min(), times["time"].arg_max()))
    if times["time"].dtype.is_temporal():
        return f"{first:%Y-%m-%d}", f"{last:%Y-%m-%d}"
    return (first, last) if isinstance(first, str) else (written(first), written(last))


def _calendar(times: pl.Series, most: int) -> tuple[Ints, list[str]]:
    """By the unit that gives the most periods within `most`, or else by year. Of equals, the coarsest."""
    counts = {unit: times.dt.truncate(unit).n_unique() for unit in reversed(_UNITS)}
    unit = max((unit for unit in counts if counts[unit] <= most), key=counts.__getitem__, default="1y")
    starts = times.dt.truncate(unit)
    return starts.rank("dense").cast(pl.Int64).to_numpy() - 1, starts.unique().sort().dt.strftime(
        _UNITS[unit]
    ).to_list()


def _runs(times: pl.DataFrame, most: int) -> tuple[Ints, list[str]]:
    """Each number is a period. If there are too many, they are joined into runs of about as many rows."""
    values = times["time"].to_numpy()
    starts = np.unique(values)
    if len(starts) > most:
        starts = np.unique(np.quantile(values, np.arange(most) / most, method="higher"))
    codes = np.searchsorted(starts, values, side="right") - 1
    return codes, [" to ".join(dict.fromkeys(_span(times.filter(codes == at)))) for at in range(len(starts))]
