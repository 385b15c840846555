"""Drift over time: in each period, and when it began. Both come from a random sample of each day's cases."""

from typing import NamedTuple

import numpy as np
import polars as pl

from breakeven.features.notes import UNSEEN_CATEGORY
from breakeven.features.schema import Feature
from breakeven.log.cases import CaseLog
from breakeven.monitoring.drift import DriftFigures, expected_counts, feature_bins, measure_drift, scored_batches
from breakeven.monitoring.live.calendar import DAY, PeriodLength, period_starts
from breakeven.stats.running_sums import with_copied_text

CASES_A_PERIOD = 2000
# The sample is about this large in all, but never has fewer of a day's cases than the search for the onset reads.
SAMPLED_CASES, CASES_A_DAY = 50_000, 100
# The drifted distribution is that of this many of the latest sampled cases.
LATEST_CASES = 1000
# The log-likelihood ratio that shows the cases before the onset to have been like those of training.
LEAST_EVIDENCE = 10


class Onset(NamedTuple):
    """The Unix time of the first drifted case. Unless `found`, even the earliest cases had drifted."""

    at: float
    found: bool


class DriftSample:
    """Collects a sample of the fitted model's cases, as pages go by, and then measures drift on it.

    Each day or hour keeps the cases whose ids hash lowest, so the same ones are picked whatever range is asked for.
    """

    def __init__(self, log: CaseLog, step: PeriodLength) -> None:
        self._log, self._step = log, step
        self._parts: list[pl.DataFrame] = []
        self._limit = SAMPLED_CASES

    def add(self, page: pl.DataFrame) -> None:
        if len(page) and page["version"][0] in self._log.sharing_versions:
            cases = page.filter("in_estimates").select(
                "decision_id", "group_value", "time", rank=pl.col("arrival").hash()
            )
            self._parts.append(_lowest(cases, self._step, CASES_A_PERIOD))
        if sum(map(len, self._parts)) > 2 * self._limit:
            cases = pl.concat(self._parts)
            each = max(SAMPLED_CASES // period_starts(cases["time"], self._step).n_unique(), CASES_A_DAY)
            self._parts = [_lowest(cases, self._step, min(each, CASES_A_PERIOD))]
            self._limit = max(len(self._parts[0]), SAMPLED_CASES)

    def by_period(self, by: PeriodLength) -> dict[int, DriftFigures]:
        """Measure each period's drift, keyed by its start."""
        if not self._parts:
            return {}
        cases = _lowest(pl.concat(self._parts), by, CASES_A_PERIOD)
        periods = (
            cases.with_columns(start=period_starts(cases["time"], by))
            .sort("start")
            .group_by("start", maintain_order=True)
        )
        return {start: measure_drift(self._log.model, scored_batches(self._log, part)) for (start,), part in periods}

    def onset(self, feature: Feature) -> Onset:
        """Find when a feature began to drift: at the lowest cumulative log-likelihood ratio of drifted to trained."""
        cases, model = _lowest(pl.concat(self._parts), "day", CASES_A_DAY).sort("time", "rank"), self._log.model
        column, batches = model.schema.features.index(feature), scored_batches(self._log, cases)
        bins = [
            feature_bins(feature, b.matrix[:, column], b.notes[:, column] == UNSEEN_CATEGORY) for b, _, _ in batches
        ]
        expected, merged_bin = expected_counts(feature, model.provenance.training_rows, LATEST_CASES)
        merged = merged_bin[np.concatenate(bins)]
        # Half a case in every bin keeps the ratio finite.
        trained, drifted = expected + 0.5, np.bincount(merged[-LATEST_CASES:], minlength=len(expected)) + 0.5
        evidence = np.append(0, np.log(drifted / drifted.sum() / (trained / trained.sum()))[merged].cumsum())[:-1]
        found = bool(evidence.min() < -LEAST_EVIDENCE)
        return Onset(cases["time"][int(evidence.argmin()) if found else 0] // DAY * DAY, found)


def _lowest(cases: pl.DataFrame, by: PeriodLength, most: int) -> pl.DataFrame:
    """Keep the cases of lowest `rank` in each period."""
    starts = pl.lit(period_starts(cases["time"], by))
    return with_copied_text(cases.filter(pl.col("rank").rank("ordinal").over(starts) <= most))
