"""Which estimates the outcomes can support. The route, the command and the report all show this one verdict."""

import math

from breakeven.log.replies import Withheld
from breakeven.monitoring.live.books import Books
from breakeven.monitoring.live.calendar import DAY
from breakeven.monitoring.live.estimates import classes_seen, coverage_in
from breakeven.monitoring.live.ledger import Tables
from breakeven.stats.running_sums import sum_by

# With this many reports expected, a working feed would send none about once in a thousand times.
EXPECTED_REPORTS = 7


class Trust:
    """Decides whether to withhold estimates, from a sample's `Coverage` and whether outcomes have stopped coming.

    With `--assume`, a case with no reported outcome counts as good, so a broken outcome feed looks like success.
    `silent_since` is the Unix time from which no approved case has a reported outcome. It is None unless the
    probabilities predict at least `EXPECTED_REPORTS` reports since then.
    """

    def __init__(self, books: Books) -> None:
        self._model = books.log.model
        days = sum_by(books.by_version.select(books.by_version.labels)["approved"], ["day"]).sort("day")
        last_report = max(days.filter(days["reported"] > 0)["day"], default=-math.inf)
        silent = days.filter(days["day"] > last_report)
        self.expected_reports = float(silent["unreported_chance"].sum())
        self.silent_since: int | None = silent["day"][0] * DAY if self.expected_reports >= EXPECTED_REPORTS else None

    def is_silent(self, until: float = math.inf) -> bool:
        """Return whether reports had stopped before a Unix time."""
        return self.silent_since is not None and self.silent_since < until

    def withheld(self, sums: Tables, until: float = math.inf, whole: Withheld | None = None) -> Withheld | None:
        """Return why the estimates of some cases, which end at `until`, are withheld; or None if they are not.

        `whole` is the verdict on a larger sample. A part of it may be too small to show the same bias.
        """
        coverage = coverage_in(sums, self._model)
        if reason := coverage.withheld(classes_seen(sums)):
            return reason
        if self.is_silent(until):
            return Withheld.UNREPORTED
        return whole if coverage.awaited and whole in (Withheld.ONE_CLASS, Withheld.UNEVEN) else None
