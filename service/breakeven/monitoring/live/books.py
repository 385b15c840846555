"""The one pass over the log that every live figure comes from."""

from collections.abc import Callable, Iterator
from itertools import chain

import polars as pl

from breakeven.errors import InputError, option
from breakeven.log.cases import NO_CASES, CaseLog
from breakeven.log.periods import Period
from breakeven.monitoring.live.actual import actual_terms
from breakeven.monitoring.live.approved import approved_terms, deciles_of_test_rows
from breakeven.monitoring.live.audits import LiveAudit
from breakeven.monitoring.live.calendar import PeriodLength, period_starts
from breakeven.monitoring.live.estimates import estimate_terms
from breakeven.monitoring.live.forecasts import departure_terms, forecast_terms
from breakeven.monitoring.live.ledger import Ledger, add_to_all
from breakeven.monitoring.live.pricing import PricedPage, Pricer
from breakeven.monitoring.live.segments import Segments

# Thirteen years of days, or seven months of hours.
MOST_PERIODS = 5000


class Books:
    """The sums of a model's logged cases: by version, by the start of their period, by audited group and by segment.

    Facts cover every version. Estimates need one confusion matrix, so they leave out the `unlike` versions, which have
    other classes or actions than the model asked about.
    """

    def __init__(
        self,
        log: CaseLog,
        period: Period,
        by: PeriodLength | None = None,
        segment: str | None = None,
        on_page: Callable[[pl.DataFrame], None] = lambda cases: None,
    ) -> None:
        self.log, self.period, self.by, model = log, period, by, log.model
        self.deciles = deciles_of_test_rows(model)
        self.by_version, self.by_period = Ledger(), Ledger()
        self.audits = {column: LiveAudit(model, column) for column in model.evidence.test.audits}
        self.segments = None if segment is None else Segments(log, segment)
        for page, version in self._pages():
            self._add(page, version)
            on_page(page.cases)
        if segment is not None and self.segments is not None and self.segments.pruned:
            self.segments = Segments(log, segment, self.segments.leading())
            for page, version in self._pages():
                self.segments.add(page.cases, actual_terms(page, log.terms(version)))
        versions = sorted(self.by_version.labels)
        self.unlike = [version for version in versions if not log.terms(version).has_choices_of(log.terms())]
        # The versions whose cases the estimates and the audit pool.
        self.pooled = [version for version in versions if self._is_pooled(version)]

    def _pages(self) -> Iterator[tuple[PricedPage, int]]:
        """Yield every page with its version. The first is empty, so that each table has its columns in any case."""
        log = self.log
        yield Pricer(log.model).price(NO_CASES), log.model.version or 0
        for version in log.versions:
            pricer = Pricer(log.decider(version))
            inputs = pricer.needs_inputs or bool(self.segments or (self.audits and self._is_pooled(version)))
            for cases in log.pages(version, self.period, inputs=inputs, facts=True):
                yield pricer.price(cases), version

    def _add(self, page: PricedPage, version: int) -> None:
        """Add one page's cases to every ledger that they belong in."""
        terms, ledgers = self.log.terms(version), [(self.by_version, page.cases["version"])]
        if self.by:
            ledgers.append((self.by_period, period_starts(page.cases["time"], self.by)))
        actual = actual_terms(page, terms)
        add_to_all(chain([actual], approved_terms(page, terms, self.log.model, self.deciles)), ledgers)
        if self.segments:
            self.segments.add(page.cases, actual)
        if len(self.by_period.labels) > MOST_PERIODS:
            raise InputError(
                f"the cases fall in over {MOST_PERIODS:,} {self.by}s; give {option('since')} or a longer {option('by')}"
            )
        if terms.has_choices_of(self.log.terms()):
            counted = page.where(pl.col("in_estimates"))
            add_to_all(chain(forecast_terms(counted, self.deciles), departure_terms(page)), ledgers)
            if self._is_pooled(version):
                ledgers += [(audit.ledger, audit.labels(page.cases)) for audit in self.audits.values()]
            add_to_all(estimate_terms(counted), ledgers)

    def _is_pooled(self, version: int) -> bool:
        terms, subject = self.log.terms(version), self.log.terms()
        return terms.fitted == subject.fitted and terms.has_choices_of(subject)
