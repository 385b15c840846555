"""Put together the answer of `/metrics/live`, which the command and the live report show too."""

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import numpy as np

from breakeven.cancellation import checkpoint
from breakeven.evaluation.figures import ModelFigures
from breakeven.log.cases import CaseLog, open_cases
from breakeven.log.coverage import Coverage, few_missing
from breakeven.log.periods import Period, read_period
from breakeven.log.replies import Notice, Withheld
from breakeven.model.model import Model
from breakeven.monitoring.live.actual import actual_figures, actual_totals
from breakeven.monitoring.live.approved import approved_figures, approved_rates
from breakeven.monitoring.live.books import Books
from breakeven.monitoring.live.calendar import PeriodLength, check_period_length, moment_of, period_end, period_start
from breakeven.monitoring.live.estimates import classes_seen, coverage_in, estimated_figures, forecast_per_row
from breakeven.monitoring.live.figures import LiveMetrics, PeriodFigures, RequiredLiveMetrics, SharedFigures
from breakeven.monitoring.live.findings import findings
from breakeven.monitoring.live.forecasts import departures, expected_figures, probability_bands
from breakeven.monitoring.live.kept import KeptSums
from breakeven.monitoring.live.ledger import Tables, count, total
from breakeven.monitoring.live.reviews import review_endings
from breakeven.monitoring.live.trust import Trust
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.stats.rates import finite_or_none, ratio

# Each of these is a rate within one decided label, so it does not depend on how often that label gets an outcome.
_WITHIN_A_LABEL = ("precision", "false_discovery_rate", "negative_predictive_value", "false_omission_rate")
_ACROSS_LABELS = ("confusion_matrix", "by_class", "auc", "log_loss", "brier", "mean_probability", "cost")


def live(
    log: str,
    name: str | None = None,
    *,
    version: int | None = None,
    since: str | None = None,
    until: str | None = None,
    by: PeriodLength | None = None,
    segment: str | None = None,
    registry: Location = DEFAULT_REGISTRY,
) -> LiveMetrics:
    """Compute a model's live figures, as `/metrics/live` answers them, from the log at a path or URL."""
    check_period_length(by)
    model, period = load(name, registry=registry, version=version), read_period(since, until)
    with open_cases(log, Registry(registry), model, only_version=version is not None) as cases:
        return live_metrics(cases, period, by, segment)


def live_metrics(
    log: CaseLog,
    period: Period,
    by: PeriodLength | None = None,
    segment: str | None = None,
    kept: KeptSums | None = None,
) -> LiveMetrics:
    """Compute the live figures from the logged probabilities and choices. Nothing is scored again."""
    return figures_of(Books(log, period, by, segment, kept=kept), by)


def figures_of(books: Books, by: PeriodLength | None) -> LiveMetrics:
    """Compute the live figures from the sums. `by` may be longer than the periods that they were kept by."""
    model, subject, trust = books.log.model, books.log.terms(), Trust(books)
    everything, pooled = (books.by_version.select(versions) for versions in (books.by_version.labels, books.pooled))
    coverage, estimates = coverage_in(pooled, model), estimated_figures(pooled, model, model.policy.costs)
    cases, rows, weight = coverage["cases"], coverage["labelled"], total(pooled["matrix"], "weight")
    two_classes, facts = len(model.classes) == 2, everything["actual"]
    by_version = {str(n): actual_totals(facts.filter(version=n), subject) for n in sorted(facts["version"].unique())}
    required: RequiredLiveMetrics = {
        **model.named(),
        "favourable": model.choices[model.policy.favourable] if two_classes else None,
        "findings": [],
        "actual": {**actual_figures(facts, subject), "by_version": by_version, "reviews": review_endings(everything)},
        "approved": approved_figures(everything, model, books.deciles) if two_classes else None,
        **estimates,
        **_shared_figures(pooled, model, estimates, trust.withheld(pooled)),
        "versions": books.pooled,
        "unlabelled": cases - rows,
        "unlabelled_share": finite_or_none(ratio(cases - rows, cases)),
        "coverage": {
            str(choice): {"decisions": int(made), "labelled": int(known), "share": finite_or_none(ratio(known, made))}
            for choice, (made, known) in zip(
                model.choices, coverage.by_choice.select("cases", "labelled").rows(), strict=True
            )
        },
        "bands": list(probability_bands(pooled, books.deciles, approved_only=coverage.one_sided)),
        "warnings": [*_coverage_warnings(model, coverage), *_version_warnings(books)],
    }
    figures = cast(LiveMetrics, required)
    if two_classes:
        figures["mean_probability"] = finite_or_none(ratio(total(pooled["matrix"], "predicted"), weight))
    if model.policy.costs.two_way:
        figures["cost"]["at_half"] = total(pooled["forecasts"], "at_half") if rows else None
    figures["biased"] += [name for name in _ACROSS_LABELS if name in figures] if figures["biased"] else []
    audits = {column: audit.figures(realised=not figures["biased"]) for column, audit in books.audits.items()}
    if carried := {column: audit for column, audit in audits.items() if audit}:
        figures["audit"] = carried
    figures["findings"] = findings(books, trust, carried)
    if by:
        figures["periods"] = list(_period_figures(books, by, trust, figures["withheld"]))
    if books.segments:
        figures["segments"] = books.segments.figures(subject)
    return figures


def _period_figures(books: Books, by: PeriodLength, trust: Trust, whole: Withheld | None) -> Iterator[PeriodFigures]:
    """Yield each period's figures, across versions. `whole` is the verdict on the estimates of all the periods."""
    model, asked, labels = books.log.model, books.period, defaultdict[int, list[int]](list)
    for label in sorted(books.by_period.labels):
        labels[period_start(label, by)].append(label)
    for start in labels:
        checkpoint()
        sums, end = books.by_period.select(labels[start]), period_end(start, by)
        estimates = estimated_figures(sums, model, model.policy.costs)
        actual = actual_figures(sums["actual"], books.log.terms())
        shared = _shared_figures(sums, model, estimates, trust.withheld(sums, end, whole))
        shared["biased"] += ["auc", "cost"] if shared["biased"] else []
        is_cut = start < (asked.since or start) or end > min(asked.until or end, books.log.now)
        due = count(sums["actual"], "due")
        lacks_outcomes = actual["young"] > 0 or not few_missing(due - actual["awaited"], due) or trust.is_silent(end)
        yield {
            "start": moment_of(start).isoformat() if by == "hour" else moment_of(start).date().isoformat(),
            "versions": sorted(sums["actual"]["version"].unique()),
            "partial": is_cut or lacks_outcomes,
            "actual": actual,
            "approved": approved_rates(sums) if len(model.classes) == 2 else None,
            "cost": estimates["cost"],
            "rates": estimates["rates"],
            "rate_intervals": estimates["rate_intervals"],
            "auc": estimates["auc"],
            "auc_interval": estimates["auc_interval"],
            **shared,
        }


def _shared_figures(sums: Tables, model: Model, estimates: ModelFigures, withheld: Withheld | None) -> SharedFigures:
    """Compute the case counts, expected figures and departures, and list the rates that are biased."""
    coverage, biased = coverage_in(sums, model), []
    lacks_a_class = coverage.lacks_a_class(classes_seen(sums))
    if coverage["labelled"] and (coverage.uneven or lacks_a_class):
        exempt = () if coverage.one_sided or not coverage.uneven else _WITHIN_A_LABEL
        biased = [f"rates.{name}" for name in estimates["rates"] if name not in exempt]
    return {
        "decisions": coverage["cases"],
        "rows": coverage["labelled"],
        "cases": {
            "young": coverage["young"],
            "awaited": coverage.awaited,
            "assumed": coverage["assumed"],
            "not_explored": coverage["not_explored"],
            "never_let_through": coverage["never_let_through"],
        },
        "expected": expected_figures(sums, model),
        "forecast_per_row": forecast_per_row(sums),
        "exploration": departures(sums["exploration"]),
        "overrides": departures(sums["overrides"]),
        "biased": biased,
        "withheld": withheld,
    }


def _coverage_warnings(model: Model, coverage: Coverage) -> Iterator[Notice]:
    """Yield warnings that outcomes are missing from the estimates, or are missing unevenly between the choices."""
    if not coverage["labelled"]:
        young = " that is old enough to count" if coverage["young"] else ""
        message = f"no decision of this fitted model{young} has an outcome yet; `version` picks an earlier one"
        yield {"code": "no_outcomes", "message": message}
    elif coverage.uneven:
        shares = coverage.shares
        rarest, commonest = int(np.nanargmin(shares)), int(np.nanargmax(shares))
        message = (
            f"{shares[rarest]:.0%} of the decisions for {model.choices[rarest]} have an outcome, against "
            f"{shares[commonest]:.0%} of those for {model.choices[commonest]}. The figures in `biased` describe the "
            "labelled cases only, and misstate how the model does on all of them"
        )
        yield {"code": "selective_labels", "message": message}
    elif coverage.awaited:
        message = "some decisions have no outcome; the figures are biased if one class is reported sooner or more often"
        yield {"code": "partly_labelled", "message": message}
    if excluded := coverage["never_let_through"]:
        message = f"{excluded:,} cases had no chance of being approved, so the estimates leave them out"
        yield {"code": "never_let_through", "message": message}


def _version_warnings(books: Books) -> Iterator[Notice]:
    """Yield a warning for each kind of version whose cases some figures leave out."""
    log = books.log
    removed = [] if log.only_version else sorted(set(log.log.versions(log.model.name)) - set(log.versions))
    for code, versions, message in (
        ("unlike_versions", books.unlike, "the estimates leave out the versions with other classes or actions"),
        (
            "removed_versions",
            removed,
            "every figure leaves out the versions that have left the registry with their costs",
        ),
    ):
        if versions:
            yield {"code": code, "message": f"{message}: {', '.join(map(str, versions))}"}
