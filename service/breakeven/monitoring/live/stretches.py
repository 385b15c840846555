"""The sums of a stretch of the log, and when they still hold.

A stretch is a run of one version's cases, in the order of their arrival. Its length is set by its cases and not by the
calendar, since a day may hold ten loans or ten million payments.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from breakeven.log.periods import Period
from breakeven.log.storage.entries import seconds_of_id
from breakeven.monitoring.live.ledger import Ledger
from breakeven.monitoring.live.pricing import PricedPage

# A stretch ends with the page that gives it this many cases. Shorter ones are read again sooner, but take more memory.
STRETCH_CASES = 30_000
# A full stretch keeps its histograms of scores to this many bins.
MOST_BINS = 4096
# A period selects cases by times that are rounded to a millisecond.
_ROUNDING_SECONDS = 0.001


@dataclass
class Stretch:
    """The `ledgers` of the cases of a `period` that arrived with the decisions from `start` to before `end`."""

    start: str
    end: str
    period: Period
    ledgers: list[Ledger]
    cases: int = 0
    size_in_bytes: int = 0
    earliest: float = math.inf  # Of the cases' own times and those of their arrival, since a period may go by either.
    latest_mature: float = -math.inf
    earliest_young: float = math.inf

    def holds(self, period: Period, mature_until: float) -> bool:
        """Return whether the sums are still valid: reading again would give the same cases, with the same maturity."""
        since, read_since = period.since or 0, self.period.since or 0
        same_start = since == read_since or read_since < since <= self.earliest - _ROUNDING_SECONDS
        has_matured = self.earliest_young <= mature_until < math.inf
        clock_went_back = mature_until < self.latest_mature
        return same_start and period.until == self.period.until and not (has_matured or clock_went_back)

    def note(self, cases: pl.DataFrame) -> None:
        """Count a page's cases, and widen the ranges of times to cover them."""
        times, mature = cases["time"].to_numpy(), cases["mature"].to_numpy()
        self.cases += len(cases)
        self.earliest = min(self.earliest, times.min(), seconds_of_id(cases["arrival"][0]))
        self.latest_mature = times[mature].max(initial=self.latest_mature)
        self.earliest_young = times[~mature].min(initial=self.earliest_young)

    def adjoins(self, later: Self) -> bool:
        return self.end == later.start and self.period == later.period

    def extend(self, later: Self) -> None:
        """Take in the stretch that this one `adjoins`."""
        for ledger, part in zip(self.ledgers, later.ledgers, strict=True):
            ledger.merge(part)
        self.end, self.cases, self.earliest = later.end, self.cases + later.cases, min(self.earliest, later.earliest)
        self.latest_mature = max(self.latest_mature, later.latest_mature)
        self.earliest_young = min(self.earliest_young, later.earliest_young)
        self.finish()

    def finish(self) -> Self:
        """Make the sums compact, and measure them."""
        if self.cases >= STRETCH_CASES:
            for ledger in self.ledgers:
                ledger.coarsen(MOST_BINS)
        self.size_in_bytes = sum(ledger.size_in_bytes() for ledger in self.ledgers)
        return self


def sum_in_stretches(
    pages: Iterable[PricedPage], empty: Stretch, add: Callable[[PricedPage, list[Ledger]], None]
) -> Iterator[Stretch]:
    """Sum pages into consecutive stretches. `empty` has no sums yet, and gives their range of ids and period."""
    stretch, may_end = empty, False
    for page in pages:
        if may_end:
            start = page.cases["arrival"][0]
            yield replace(stretch, end=start).finish()
            stretch = Stretch(start, empty.end, empty.period, [Ledger() for _ in empty.ledgers])
        add(page, stretch.ledgers)
        stretch.note(page.cases)
        # A case without an id may have a duplicate in the next page, so the two pages must be read together.
        may_end = stretch.cases >= STRETCH_CASES and not page.cases["caller_id"].has_nulls()
    yield stretch.finish()
