"""The figures of `/metrics` on the logged cases, and what only a log can tell: the answer of `/metrics/live`."""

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
    Common,
    Departures,
    Every,
    Expected,
    LiveMetrics,
    PeriodFigures,
    VersionFigures,
    check_length,
)
from breakeven.monitoring.live.priced import Places, Priced, joined, priced
from breakeven.monitoring.live.sampling import allow_for_sampling
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.stats.rates import confusion, defined, every_class, ratio

# Each of these is taken within one label, so it does not depend on how often that label gets an outcome.
_WITHIN_A_LABEL = ("precision", "false_discovery_rate", "negative_predictive_value", "false_omission_rate")
_MIXED = ("confusion_matrix", "by_class", "auc", "log_loss", "brier", "mean_probability", "cost")
_LENGTHS = {"day": "1d", "week": "1w", "month": "1mo"}


def live(
    log: str,
    name: str | None = None,
    *,
    version: int | None = None,
    since: str | None = None,
    until: str | None = None,
    by: Every | None = None,
    registry: Location = DEFAULT_REGISTRY,
) -> LiveMetrics:
    """What `/metrics/live` answers, from the log at that path or URL."""
    check_length(by)
    model, period = load(name, registry=registry, version=version), read_period(since, until)
    with open_cases(log, Registry(registry), model) as cases:
        return live_metrics(cases, period, by)


def live_metrics(log: CaseLog, period: Period, by: Every | None = None) -> LiveMetrics:
    """Nothing is scored again: the probabilities and choices are those of the policy when it was asked."""
    model = log.model
    cases, groups = _of_one_version(log, period)
    known, figures = cases[cases.labelled], without_rows(model)
    if len(known):
        figures = evaluate(
            known.scores(model.policy.columns), model.policy, model.classes, known.actions.astype(np.int64)
        )
        if cases.sampled.any():
            allow_for_sampling(figures, cases, model.policy.costs)
    common = _common(model, cases, figures["rates"], figures)
    if audits := live_audit(model, cases, groups, realised=bool(len(known)) and not common["biased"]):
        figures["audit"] = audits
    made, labelled = (np.bincount(own.actions, minlength=len(model.choices)) for own in (cases, known))
    answer: VersionFigures = {
        **model.named(),
        **figures,
        **common,
        "unlabelled": len(cases) - len(known),
        "unlabelled_share": defined(ratio(len(cases) - len(known), len(cases))),
        "coverage": {
            str(choice): {"decisions": int(all_), "labelled": int(some), "share": defined(ratio(some, all_))}
            for choice, all_, some in zip(model.choices, made, labelled, strict=True)
        },
        "bands": probability_bands(model, cases, cases.labelled & (cases.let_through | (not _only_reported(cases)))),
        "warnings": list(_warnings(model, cases)),
    }
    if by is None:
        return cast(LiveMetrics, answer)
    everything, unlike = _of_every_version(log, period, cases)
    if unlike:
        message = f"`periods` leaves out the versions with other classes or actions: {', '.join(map(str, unlike))}"
        answer["warnings"].append({"code": "unlike_versions", "message": message})
    return {**answer, "periods": list(_periods(model, everything, by))}


def without_rows(model: Model) -> Evaluation:
    """The shape of `/metrics`, with every count 0 and every other figure null."""
    none = np.empty(0, np.int64)
    zeros = confusion(none, none, (len(model.classes), len(model.choices)))
    matrix = confusion_matrix(none, none, zeros, model.policy.costs, model.classes)
    shape = {name: value for name, value in model.metrics().items() if name not in ("audit", "rules", *model.named())}
    nulls: Evaluation = _nulls(shape)
    return nulls | {"rows": 0, "threshold": model.policy.threshold, "confusion_matrix": matrix}


def _nulls(value: Any) -> Any:
    return {name: _nulls(inner) for name, inner in value.items()} if isinstance(value, Mapping) else None


def _of_one_version(log: CaseLog, period: Period) -> tuple[Priced, dict[str, list[Groups]]]:
    """With their groups in the audited columns."""
    model = log.model
    groups: dict[str, list[Groups]] = {column: [] for column in model.evidence.test.audits}

    def pages() -> Iterator[pl.DataFrame]:
        for page in log.pages(model.version or 0, period, inputs=bool(groups or model.policy.columns)):
            for column, found in audited_groups(model, page).items():
                groups[column].append(found)
            yield page

    return priced(model, pages()), groups


def _of_every_version(log: CaseLog, period: Period, own: Priced) -> tuple[Priced, list[int]]:
    parts, unlike = [own], []
    for version in (version for version in log.versions() if version != log.model.version):
        decider = log.decider(version)
        pages = log.pages(version, period, inputs=bool(decider.policy.columns))
        if (decider.classes, decider.choices) == (log.model.classes, log.model.choices):
            parts.append(priced(decider, pages))
        elif next(pages, None) is not None:
            unlike.append(version)
    return joined(parts) if len(parts) > 1 else own, unlike


def _periods(model: Model, cases: Priced, by: Every) -> Iterator[PeriodFigures]:
    days = pl.Series(cases.days).cast(pl.Date).dt.truncate(_LENGTHS[by])
    costs, empty = model.policy.costs, without_rows(model)
    for start in days.unique().sort():
        checkpoint()
        own = cases[(days == start).arg_true().to_numpy()]
        known = own[own.labelled]
        figures: ActionFigures = empty
        if len(known):
            figures = measure_actions(
                known.scores(), known.actions.astype(np.int64), costs, model.classes, known.cost_if
            )
            if own.sampled.any():
                allow_for_sampling(figures, own, costs)
        yield {
            "start": start.isoformat(),
            "versions": np.unique(own.versions).tolist(),
            "rows": len(known),
            "cost": figures["cost"],
            "rates": figures["rates"],
            "rate_intervals": figures["rate_intervals"],
            "auc": figures["auc"],
            "auc_interval": figures["auc_interval"],
            **_common(model, own, figures["rates"], ("auc", "cost")),
        }


def _common(model: Model, cases: Priced, rates: Collection[str], others: Collection[str]) -> Common:
    """`rates` and `others` name the figures that are given beside these."""
    biased: list[str] = []
    if cases.labelled.any() and _coverage(model, cases).uneven:
        spared = () if _only_reported(cases) else _WITHIN_A_LABEL
        biased = [*(f"rates.{name}" for name in rates if name not in spared), *(n for n in _MIXED if n in others)]
    explored, overridden = cases[cases.answered != cases.actions], cases[cases.taken >= 0]
    return {
        "decisions": len(cases),
        "cases": {
            "young": int((~cases.mature).sum()),
            "awaited": int((cases.owed & ~cases.labelled).sum()),
            "assumed": int(cases.assumed.sum()),
            "not_explored": int((cases.sampled & (cases.weights == 0)).sum()),
            "never_let_through": int((cases.mature & (cases.propensities == 0)).sum()),
        },
        "expected": _expected(model, cases),
        "exploration": _departures(explored, explored.actions, explored.answered),
        "overrides": _departures(overridden, overridden.answered, overridden.taken),
        "biased": biased,
    }


def _coverage(model: Model, cases: Priced) -> Coverage:
    return Coverage.of(cases.actions, len(model.choices), cases.owed, cases.labelled, cases.sampled)


def _only_reported(cases: Priced) -> bool:
    """Where one class is assumed, only the other gets reported. So the outcomes of cases turned away are all of it."""
    turned_away = cases.owed & ~cases.let_through
    return bool(cases.assumed.any() and (turned_away & cases.labelled).any() and (turned_away & ~cases.labelled).any())


def _expected(model: Model, cases: Priced) -> Expected:
    sums, matrix = np.zeros(3 + len(model.choices)), np.zeros((len(model.classes), len(model.choices)))
    for part in cases.parts():
        by_action, foresight = part.expected()
        terms = money_terms(by_action, part.actions)
        terms[:, 2] = foresight
        sums += terms.sum(axis=0)
        matrix += [np.bincount(part.actions, own, len(model.choices)) for own in every_class(part.probabilities).T]
    with np.errstate(invalid="ignore"):
        total, per_row, saved, savings = (defined(x) if len(cases) else None for x in money_of(sums))
    return {
        "rows": len(cases),
        "cost": {"total": total, "per_row": per_row, "saved": saved, "savings": savings},
        "rates": {name: defined(rate) for name, rate in rates_of(matrix, model.policy.costs).items()},
    }


def _departures(cases: Priced, before: Places, after: Places) -> Departures:
    """Unweighted, since this is what was really spent."""
    rows = np.arange(len(cases))
    realised, expected = (own[rows, after] - own[rows, before] for own in (cases.cost_if(), cases.expected()[0]))
    return {
        "cases": len(cases),
        "labelled": int(cases.labelled.sum()),
        "cost": float(realised[cases.labelled].sum()),
        "expected_cost": float(expected.sum()),
    }


def _warnings(model: Model, cases: Priced) -> Iterator[Notice]:
    coverage = _coverage(model, cases)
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
    elif (coverage.labelled < coverage.owe).any():
        message = "some decisions have no outcome; the figures are biased if one class is reported sooner or more often"
        yield {"code": "partly_labelled", "message": message}
    if apart := int((cases.propensities == 0).sum()):
        message = f"{apart:,} cases had no chance of being let through, so the realised figures leave them out"
        yield {"code": "never_let_through", "message": message}
