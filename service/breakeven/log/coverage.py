"""Label coverage: whether the cases that have an outcome can stand for all the cases.

This is the one place that judges it, for the live figures, `export`, `compare --log` and `retrain`.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.log.cases import NO_CASES, CaseLog
from breakeven.log.periods import Period
from breakeven.log.replies import Withheld
from breakeven.stats.rates import ratio
from breakeven.stats.running_sums import RunningSums
from breakeven.stats.stability import distributions_differ

FEWEST_OUTCOMES = 30
# The share of the outcomes that may be missing before those that came are doubted.
TOLERABLE_GAP = 0.1

_mature, _propensity = pl.col("mature") & ~pl.col("withdrawn"), pl.col("propensity")
_due, _labelled = _mature & (pl.col("weight") > 0), pl.col("label").is_not_null()
_sampled = (_mature & (_propensity > 0) & (_propensity < 1)).fill_null(False)
_never_let_through = _mature & _propensity.eq_missing(0)
# What `Coverage` needs to know of each case. The `sampled` are the declines that exploration drew from.
COUNTS = {
    "cases": pl.col("decision_id").is_not_null(),
    "young": ~pl.col("mature"),
    "due": _due,
    "labelled": _labelled,
    "assumed": _labelled & pl.col("assumed"),
    "sampled": _sampled,
    "not_explored": _sampled & ~_due,
    "never_let_through": _never_let_through,
    "unexplorable": _never_let_through & ~pl.col("prediction").str.contains('"rule":"', literal=True),
    "declines_due": _due & pl.col("declined"),
    "declines_labelled": _labelled & pl.col("declined"),
    "unapproved_due": _due & ~pl.col("approved"),
    "unapproved_labelled": _labelled & ~pl.col("approved"),
    "weighted": _labelled & (pl.col("weight") != 1),
    "grouped": pl.col("group_value").is_not_null(),
}


@dataclass(frozen=True)
class Coverage:
    """The sums of `COUNTS`, in a row for each of the policy's choices."""

    by_choice: pl.DataFrame

    def __getitem__(self, count: str) -> int:
        return int(self.by_choice[count].sum())

    @property
    def awaited(self) -> int:
        """The number of cases that should have an outcome by now, but have none."""
        return self["due"] - self["labelled"]

    @property
    def shares(self) -> Floats:
        """The labelled share of each choice's due cases. It is 0 if a choice was sampled but none was drawn."""
        labelled, due, sampled = (self.by_choice[name].to_numpy() for name in ("labelled", "due", "sampled"))
        return ratio(labelled, np.maximum(due, sampled > 0))

    @property
    def uneven(self) -> bool:
        """Whether some choice has no outcomes at all, or the labelled shares differ by more than chance explains."""
        labelled, due = (self.by_choice[name].to_numpy() for name in ("labelled", "due"))
        return bool((self.shares == 0).any()) or distributions_differ(labelled, due - labelled, 0.05)

    @property
    def selective(self) -> bool:
        """Whether coverage is uneven enough to cause selection bias in a model trained on the labelled cases."""
        return self.uneven and bool(np.nanmin(self.shares) <= (1 - TOLERABLE_GAP) * np.nanmax(self.shares))

    @property
    def one_sided(self) -> bool:
        """Whether approved cases have an assumed class, so that for the rest only the other class gets reported."""
        return self["assumed"] > 0 and 0 < self["unapproved_labelled"] < self["unapproved_due"]

    def lacks_a_class(self, classes_seen: int) -> bool:
        """Whether many outcomes are missing and the rest are all alike, as when only chargebacks are reported."""
        return classes_seen == 1 and not few_missing(self["labelled"], self["due"])

    def withheld(self, classes_seen: int) -> Withheld | None:
        """Return why these outcomes cannot support an estimate of the policy's cost, or None if they can."""
        if not self["labelled"]:
            return Withheld.YOUNG if 0 < self["young"] == self["cases"] else Withheld.NO_OUTCOMES
        if self["labelled"] < FEWEST_OUTCOMES:
            return Withheld.FEW
        if self.lacks_a_class(classes_seen) and not self._only_declines_lack_outcomes:
            return Withheld.ONE_CLASS
        if not self.uneven:
            return None
        if not self.awaited:
            return Withheld.UNEXPLORED
        return Withheld.DECLINES if self._only_declines_lack_outcomes else Withheld.UNEVEN

    @property
    def _only_declines_lack_outcomes(self) -> bool:
        declines = self["declines_labelled"], self["declines_due"]
        return few_missing(self["labelled"] - declines[0], self["due"] - declines[1]) and not few_missing(*declines)


def few_missing(labelled: float, due: float) -> bool:
    """Whether so few of the outcomes that are due are missing that the rest can be trusted."""
    return due - labelled <= TOLERABLE_GAP * due


def coverage_of(log: CaseLog, version: int, period: Period) -> Coverage:
    """Count a version's cases, in a pass over the log before any is exported or trained on."""
    sums = RunningSums("chosen")
    for page in chain([NO_CASES], log.pages(version, period)):
        sums.add(page.select("chosen", **COUNTS))
    return Coverage(sums.table)
