"""Accumulate, in one pass over the log, the sums from which every live figure is computed."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import polars as pl

from breakeven.errors import InputError, option
from breakeven.log.cases import NO_CASES, CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage.decision_log import IdRange
from breakeven.log.storage.scans import ALL_IDS
from breakeven.monitoring.live.actual import actual_terms
from breakeven.monitoring.live.approved import approved_terms, deciles_of_test_rows
from breakeven.monitoring.live.audits import LiveAudit
from breakeven.monitoring.live.calendar import PeriodLength, period_starts
from breakeven.monitoring.live.estimates import estimate_terms
from breakeven.monitoring.live.forecasts import departure_terms, forecast_terms
from breakeven.monitoring.live.kept import KeptSums
from breakeven.monitoring.live.ledger import Ledger, add_to_all
from breakeven.monitoring.live.pricing import PricedPage, Pricer
from breakeven.monitoring.live.reviews import review_terms
from breakeven.monitoring.live.segments import Segments
from breakeven.monitoring.live.stretches import Stretch, sum_in_stretches

# Thirteen years of days, or seven months of hours.
MOST_PERIODS = 5000


class Books:
    """The sums of a model's logged cases: by version, by the start of their period, by audited group and by segment.

    The actual figures cover every version. Estimates need one confusion matrix, so they leave out the `unlike`
    versions, which have other classes or actions than the model asked about.

    With the cache `kept` and no `segment`, only the changed parts of the log are read, and `on_page` is not called.
    """

    def __init__(
        self,
        log: CaseLog,
        period: Period,
        by: PeriodLength | None = None,
        segment: str | None = None,
        on_page: Callable[[pl.DataFrame], None] = lambda cases: None,
        kept: KeptSums | None = None,
    ) -> None:
        self.log, self.period, self.by, model = log, period, by, log.model
        self.deciles = deciles_of_test_rows(model)
        self.by_version, self.by_period = Ledger(), Ledger()
        self.audits = {column: LiveAudit(model, column) for column in model.evidence.test.audits}
        self.segments = None if segment is None else Segments(log, segment)
        self._ledgers = [self.by_version, self.by_period, *(audit.ledger for audit in self.audits.values())]
        # The first page is empty, so that each table has its columns in any case.
        self._add(model.version or 0, Pricer(model).price(NO_CASES), self._ledgers)
        for version in log.versions:
            if kept and segment is None:
                self._add_stretches(kept.stretches(log, version, period, partial(self._read_stretches, version)))
                continue
            for page in self._pages(version):
                self._add(version, page, self._ledgers)
                on_page(page.cases)
        if segment is not None and self.segments is not None and self.segments.pruned:
            self.segments = Segments(log, segment, self.segments.leading())
            for version in log.versions:
                for page in self._pages(version):
                    self.segments.add(page.cases, actual_terms(page, log.terms(version)))
        versions = sorted(self.by_version.labels)
        self.unlike = [version for version in versions if not log.terms(version).has_choices_of(log.terms())]
        # The versions whose cases the estimates and the audit pool.
        self.pooled = [version for version in versions if self._is_pooled(version)]

    def _pages(self, version: int, within: IdRange = ALL_IDS) -> Iterator[PricedPage]:
        pricer = Pricer(self.log.decider(version))
        inputs = pricer.needs_inputs or bool(self.segments or (self.audits and self._is_pooled(version)))
        return map(pricer.price, self.log.pages(version, self.period, inputs=inputs, facts=True, within=within))

    def _read_stretches(self, version: int, within: IdRange) -> Iterator[Stretch]:
        empty = Stretch(*within, self.period, [Ledger() for _ in self._ledgers])
        return sum_in_stretches(self._pages(version, within), empty, partial(self._add, version))

    def _add_stretches(self, stretches: Iterator[Stretch]) -> None:
        for stretch in stretches:
            for ledger, part in zip(self._ledgers, stretch.ledgers, strict=True):
                ledger.merge(part)
            self._check_periods(self.by_period)

    def _add(self, version: int, page: PricedPage, into: list[Ledger]) -> None:
        """Add one page's cases to every ledger that they belong in: of the books, or of a stretch."""
        by_version, by_period, *by_group = into
        terms, ledgers = self.log.terms(version), [(by_version, page.cases["version"])]
        if self.by:
            ledgers.append((by_period, period_starts(page.cases["time"], self.by)))
        actual = actual_terms(page, terms)
        add_to_all(chain([actual], approved_terms(page, terms, self.log.model, self.deciles)), ledgers)
        add_to_all(review_terms(page), ledgers[:1])
        if self.segments:
            self.segments.add(page.cases, actual)
        self._check_periods(by_period)
        if terms.has_choices_of(self.log.terms()):
            counted = page.where(pl.col("in_estimates"))
            add_to_all(chain(forecast_terms(counted, self.deciles), departure_terms(page)), ledgers)
            if self._is_pooled(version):
                ledgers += zip(by_group, (audit.labels(page.cases) for audit in self.audits.values()), strict=True)
            add_to_all(estimate_terms(counted), ledgers)

    def _check_periods(self, by_period: Ledger) -> None:
        if len(by_period.labels) > MOST_PERIODS:
            raise InputError(
                f"the cases fall in over {MOST_PERIODS:,} {self.by}s; give {option('since')} or a longer {option('by')}"
            )

    def _is_pooled(self, version: int) -> bool:
        terms, subject = self.log.terms(version), self.log.terms()
        return terms.fitted == subject.fitted and terms.has_choices_of(subject)
