"""A first pass that counts a version's cases, before any is exported or trained on."""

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
    "due": _mature & (_weight > 0),
    "labelled": pl.col("label").is_not_null(),
    "sampled": _mature & (_propensity > 0) & (_propensity < 1),
    "weighted": pl.col("label").is_not_null() & (_weight != 1),
    "grouped": pl.col("group_value").is_not_null(),
    "zero_propensity": _mature & (_propensity == 0),
}


@dataclass(frozen=True)
class Survey:
    """A summary of a version's cases. It is `unexplorable` if the model, not a rule, declined any with propensity 0."""

    cases: int
    young: int
    coverage: Coverage
    weighted: bool
    grouped: bool
    unexplorable: bool


def survey(log: CaseLog, version: int, period: Period) -> Survey:
    """Count a version's cases, and find their label coverage and whether any has a weight or a group."""
    counts, unexplorable = [_counts_by_choice(NO_CASES)], False
    for page in log.pages(version, period):
        counts.append(_counts_by_choice(page))
        unexplorable |= page.filter(_COUNTED["zero_propensity"])["prediction"].str.json_path_match("$.rule").has_nulls()
    total = pl.concat(counts).group_by("chosen").sum()
    coverage = Coverage(*(total[name].to_numpy().astype(np.int64) for name in ("due", "labelled", "sampled")))
    cases, young, weighted, grouped = (int(total[name].sum()) for name in ("cases", "young", "weighted", "grouped"))
    return Survey(cases, young, coverage, bool(weighted), bool(grouped), unexplorable)


def _counts_by_choice(page: pl.DataFrame) -> pl.DataFrame:
    return page.with_columns(**_COUNTED).group_by("chosen").agg(pl.col(*_COUNTED).sum())
