"""A first pass over a version's cases, for what must be known before any is written or learned from."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from breakeven.log.cases import NO_CASES, CaseLog
from breakeven.log.coverage import Coverage
from breakeven.log.periods import Period

_mature, _weight, _propensity = pl.col("mature"), pl.col("weight"), pl.col("propensity")
_COUNTED = {
    "cases": pl.lit(True),
    "young": ~_mature,
    "owe": _mature & (_weight > 0),
    "labelled": pl.col("label").is_not_null(),
    "waiting": _mature & (_propensity > 0) & (_propensity < 1),
    "weighted": pl.col("label").is_not_null() & (_weight != 1),
    "grouped": pl.col("group_value").is_not_null(),
    "spared": _mature & (_propensity == 0),
}


@dataclass(frozen=True)
class Survey:
    """`unexplorable` says that the model, and no rule, turned away cases that had no chance of being let through."""

    cases: int
    young: int
    coverage: Coverage
    weighted: bool
    grouped: bool
    unexplorable: bool


def survey(log: CaseLog, version: int, period: Period) -> Survey:
    counts, unexplorable = [_counts(NO_CASES)], False
    for page in log.pages(version, period):
        counts.append(_counts(page))
        unexplorable |= page.filter(_COUNTED["spared"])["prediction"].str.json_path_match("$.rule").has_nulls()
    total = pl.concat(counts).group_by("chosen").sum()
    coverage = Coverage(*(total[name].to_numpy().astype(np.int64) for name in ("owe", "labelled", "waiting")))
    cases, young, weighted, grouped = (int(total[name].sum()) for name in ("cases", "young", "weighted", "grouped"))
    return Survey(cases, young, coverage, bool(weighted), bool(grouped), unexplorable)


def _counts(page: pl.DataFrame) -> pl.DataFrame:
    return page.with_columns(**_COUNTED).group_by("chosen").agg(pl.col(*_COUNTED).sum())
