"""Compute `/metrics/live`: the figures of `/metrics` on the logged cases, and those that only a log can give."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

import numpy as np
import polars as pl

from breakeven.cancellation import checkpoint
from breakeven.evaluation.figures import ActionFigures, Evaluation
from breakeven.evaluation.metrics import confusion_matrix, evaluate, measure_actions, money_of, money_terms, rates_of
from breakeven.log.cases import CaseLog, open_cases
from breakeven.log.coverage import Coverage
from breakeven.log.periods import Period, read_period
from breakeven.log.replies import Notice
from breakeven.model.model import Model
from breakeven.monitoring.live.audits import Groups, audited_groups, live_audit
from breakeven.monitoring.live.bands import probability_bands
from breakeven.monitoring.live.figures import (
    Departures,
    Expected,
    LiveMetrics,
    PeriodFigures,
    PeriodLength,
    SharedFigures,
    VersionFigures,
    check_period_length,
)
from breakeven.monitoring.live.priced import Indices, PricedCases, concatenate_cases, price_cases
from breakeven.monitoring.live.sampling import bootstrap_with_exploration
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.stats.rates import confusion, every_class, finite_or_none, ratio

# Each of these is a rate within one decided label, so it does not depend on how often that label gets an outcome.
_WITHIN_A_LABEL = ("precision", "false_discovery_rate", "negative_predictive_value", "false_omission_rate")
_ACROSS_LABELS = ("confusion_matrix", "by_class", "auc", "log_loss", "brier", "mean_probability", "cost")
_LENGTHS = {"day": "1d", "week": "1w", "month": "1mo"}


def live(
    log: str,
    name: str | None = None,
    *,
    version: int | None = None,
    since: str | None = None,
    until: str | None = None,
    by: PeriodLength | None = None,
    registry: Location = DEFAULT_REGISTRY,
) -> LiveMetrics:
    """Compute a version's live figures, as `/metrics/live` answers them, from the log at a path or URL."""
    check_period_length(by)
    model, period = load(name, registry=registry, version=version), read_period(since, until)
    with open_cases(log, Registry(registry), model) as cases:
        return live_metrics(cases, period, by)


def live_metrics(log: CaseLog, period: Period, by: PeriodLength | None = None) -> LiveMetrics:
    """Compute a version's live figures from the logged probabilities and choices. Nothing is scored again."""
    model = log.model
    cases, groups = _cases_and_audit_groups(log, period)
    known, figures = cases[cases.labelled], empty_evaluation(model)
    if len(known):
        figures = evaluate(
            known.scores(model.policy.columns), model.policy, model.classes, known.actions.astype(np.int64)
        )
        if cases.sampled.any():
            bootstrap_with_exploration(figures, cases, model.policy.costs)
    shared = _shared_figures(model, cases, figures["rates"], figures)
    if audits := live_audit(model, cases, groups, realised=bool(len(known)) and not shared["biased"]):
        figures["audit"] = audits
    made, labelled = (np.bincount(subset.actions, minlength=len(model.choices)) for subset in (cases, known))
    answer: VersionFigures = {
        **model.named(),
        **figures,
        **shared,
        "unlabelled": len(cases) - len(known),
        "unlabelled_share": finite_or_none(ratio(len(cases) - len(known), len(cases))),
        "coverage": {
            str(choice): {"decisions": int(total), "labelled": int(count), "share": finite_or_none(ratio(count, total))}
            for choice, total, count in zip(model.choices, made, labelled, strict=True)
        },
        "bands": probability_bands(model, cases, cases.labelled & (cases.approved | (not _one_sided_labels(cases)))),
        "warnings": list(_coverage_warnings(model, cases)),
    }
    if by is None:
        return cast(LiveMetrics, answer)
    everything, unlike = _cases_of_all_versions(log, period, cases)
    if unlike:
        message = f"`periods` leaves out the versions with other classes or actions: {', '.join(map(str, unlike))}"
        answer["warnings"].append({"code": "unlike_versions", "message": message})
    return {**answer, "periods": list(_period_figures(model, everything, by))}


def empty_evaluation(model: Model) -> Evaluation:
    """Return an evaluation of no rows: the shape of `/metrics`, with every count 0 and every other figure null."""
    none = np.empty(0, np.int64)
    zeros = confusion(none, none, (len(model.classes), len(model.choices)))
    matrix = confusion_matrix(none, none, zeros, model.policy.costs, model.classes)
    shape = {name: value for name, value in model.metrics().items() if name not in ("audit", "rules", *model.named())}
    nulls: Evaluation = _with_null_leaves(shape)
    return nulls | {"rows": 0, "threshold": model.policy.threshold, "confusion_matrix": matrix}


def _with_null_leaves(value: Any) -> Any:
    return {name: _with_null_leaves(inner) for name, inner in value.items()} if isinstance(value, Mapping) else None


def _cases_and_audit_groups(log: CaseLog, period: Period) -> tuple[PricedCases, dict[str, list[Groups]]]:
    model = log.model
    groups: dict[str, list[Groups]] = {column: [] for column in model.evidence.test.audits}

    def pages() -> Iterator[pl.DataFrame]:
        for page in log.pages(model.version or 0, period, inputs=bool(groups or model.policy.columns)):
            for column, members in audited_groups(model, page).items():
                groups[column].append(members)
            yield page

    return price_cases(model, pages()), groups


def _cases_of_all_versions(log: CaseLog, period: Period, current: PricedCases) -> tuple[PricedCases, list[int]]:
    """Add other versions' cases to `current`, and list the versions left out for having other classes or actions."""
    parts, unlike = [current], []
    for version in (version for version in log.versions() if version != log.model.version):
        decider = log.decider(version)
        pages = log.pages(version, period, inputs=bool(decider.policy.columns))
        if (decider.classes, decider.choices) == (log.model.classes, log.model.choices):
            parts.append(price_cases(decider, pages))
        elif next(pages, None) is not None:
            unlike.append(version)
    return concatenate_cases(parts) if len(parts) > 1 else current, unlike


def _period_figures(model: Model, cases: PricedCases, by: PeriodLength) -> Iterator[PeriodFigures]:
    """Yield the realised and expected figures of each day, week or month."""
    days = pl.Series(cases.days).cast(pl.Date).dt.truncate(_LENGTHS[by])
    costs, empty = model.policy.costs, empty_evaluation(model)
    for start in days.unique().sort():
        checkpoint()
        in_period = cases[(days == start).arg_true().to_numpy()]
        known = in_period[in_period.labelled]
        figures: ActionFigures = empty
        if len(known):
            figures = measure_actions(
                known.scores(), known.actions.astype(np.int64), costs, model.classes, known.cost_if
            )
            if in_period.sampled.any():
                bootstrap_with_exploration(figures, in_period, costs)
        yield {
            "start": start.isoformat(),
            "versions": np.unique(in_period.versions).tolist(),
            "rows": len(known),
            "cost": figures["cost"],
            "rates": figures["rates"],
            "rate_intervals": figures["rate_intervals"],
            "auc": figures["auc"],
            "auc_interval": figures["auc_interval"],
            **_shared_figures(model, in_period, figures["rates"], ("auc", "cost")),
        }


def _shared_figures(model: Model, cases: PricedCases, rates: Collection[str], others: Collection[str]) -> SharedFigures:
    """Compute case counts, expected figures and departures, and list which of `rates` and `others` are biased."""
    biased: list[str] = []
    if cases.labelled.any() and _label_coverage(model, cases).uneven:
        exempt = () if _one_sided_labels(cases) else _WITHIN_A_LABEL
        biased = [f"rates.{name}" for name in rates if name not in exempt]
        biased += [name for name in _ACROSS_LABELS if name in others]
    explored, overridden = cases[cases.answered != cases.actions], cases[cases.taken >= 0]
    return {
        "decisions": len(cases),
        "cases": {
            "young": int((~cases.mature).sum()),
            "awaited": int((cases.outcome_due & ~cases.labelled).sum()),
            "assumed": int(cases.assumed.sum()),
            "not_explored": int((cases.sampled & (cases.weights == 0)).sum()),
            "never_let_through": int((cases.mature & (cases.propensities == 0)).sum()),
        },
        "expected": _expected_figures(model, cases),
        "exploration": _departures(explored, explored.actions, explored.answered),
        "overrides": _departures(overridden, overridden.answered, overridden.taken),
        "biased": biased,
    }


def _label_coverage(model: Model, cases: PricedCases) -> Coverage:
    return Coverage.of(cases.actions, len(model.choices), cases.outcome_due, cases.labelled, cases.sampled)


def _one_sided_labels(cases: PricedCases) -> bool:
    """Return whether the declined cases' labels are biased: one class is assumed, so only the other gets reported."""
    declined = cases.outcome_due & ~cases.approved
    return bool(cases.assumed.any() and (declined & cases.labelled).any() and (declined & ~cases.labelled).any())


def _expected_figures(model: Model, cases: PricedCases) -> Expected:
    """Compute the cost and rates that the cases' probabilities predict, with no use of outcomes."""
    sums, matrix = np.zeros(3 + len(model.choices)), np.zeros((len(model.classes), len(model.choices)))
    for part in cases.chunks():
        by_action, foresight = part.expected()
        terms = money_terms(by_action, part.actions)
        terms[:, 2] = foresight
        sums += terms.sum(axis=0)
        matrix += [np.bincount(part.actions, p, len(model.choices)) for p in every_class(part.probabilities).T]
    with np.errstate(invalid="ignore"):
        total, per_row, saved, savings = (finite_or_none(x) if len(cases) else None for x in money_of(sums))
    return {
        "rows": len(cases),
        "cost": {"total": total, "per_row": per_row, "saved": saved, "savings": savings},
        "rates": {name: finite_or_none(rate) for name, rate in rates_of(matrix, model.policy.costs).items()},
    }


def _departures(cases: PricedCases, before: Indices, after: Indices) -> Departures:
    """Sum the added cost of changing choices from `before` to `after`. It is unweighted, as it was really spent."""
    rows = np.arange(len(cases))
    realised, expected = (cost[rows, after] - cost[rows, before] for cost in (cases.cost_if(), cases.expected()[0]))
    return {
        "cases": len(cases),
        "labelled": int(cases.labelled.sum()),
        "cost": float(realised[cases.labelled].sum()),
        "expected_cost": float(expected.sum()),
    }


def _coverage_warnings(model: Model, cases: PricedCases) -> Iterator[Notice]:
    """Yield warnings that outcomes are missing, or are missing unevenly between the choices."""
    coverage = _label_coverage(model, cases)
    if not cases.labelled.any():
        young = "" if cases.mature.all() else " that is old enough to count"
        message = f"no decision of this version{young} has an outcome yet; `version` picks an earlier one"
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
    elif (coverage.labelled < coverage.due).any():
        message = "some decisions have no outcome; the figures are biased if one class is reported sooner or more often"
        yield {"code": "partly_labelled", "message": message}
    if excluded := int((cases.propensities == 0).sum()):
        message = f"{excluded:,} cases had no chance of being approved, so the realised figures leave them out"
        yield {"code": "never_let_through", "message": message}
