"""The figures of `/metrics`, on the logged decisions that have an outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import numpy as np
from msgspec import Meta
from msgspec.json import decode

from breakeven.compiled import Floats, Ints
from breakeven.decisions.figures import Evaluation, Figure
from breakeven.decisions.rates import confusion, defined, ratio
from breakeven.decisions.scores import Scores
from breakeven.model.evaluation import confusion_matrix, evaluate
from breakeven.model.model import Metrics, Model
from breakeven.monitoring.decoded import logged_batch, logged_probabilities, made_by
from breakeven.monitoring.origins import origin_of
from breakeven.monitoring.periods import Period
from breakeven.monitoring.replies import Notice
from breakeven.monitoring.stability import differ

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog, Stored

# Each of these is taken within one label, so it does not depend on how often that label gets an outcome.
_WITHIN_A_LABEL = ("precision", "false_discovery_rate", "negative_predictive_value", "false_omission_rate")


class ChoiceCoverage(TypedDict):
    decisions: int
    labelled: int
    share: Figure


class Coverage(TypedDict):
    decisions: int
    unlabelled: int
    unlabelled_share: Figure
    coverage: dict[str, ChoiceCoverage]
    biased: Annotated[list[str], Meta(description="The figures that uneven coverage distorts")]
    warnings: list[Notice]


class LiveMetrics(Metrics, Coverage):
    """`rows` counts the decisions that have an outcome. Until one has, the figures are null."""


def live_metrics(log: DecisionLog, model: Model, period: Period) -> LiveMetrics:
    """Nothing is scored again: the probabilities and choices are those that the callers were given."""
    origin = origin_of(model)
    pages = [_arrays(model, page) for page in log.labelled(origin, period)]
    labelled = np.zeros(len(model.choices), np.int64)
    if pages:
        probabilities, classes, actions, values = map(np.concatenate, zip(*pages, strict=True))
        columns = dict(zip(model.policy.columns, values.T, strict=True))
        scores = Scores(probabilities, classes, np.ones(len(classes)), columns=columns)
        figures = evaluate(scores, model.policy, model.classes, actions)
        labelled = np.bincount(actions, minlength=len(model.choices))
    else:
        figures = _without_rows(model)
    counts = log.counts(origin, period)
    # A purge may have run between the two queries.
    made = np.maximum([counts.get(str(choice), 0) for choice in model.choices], labelled)
    return {**model.named(), **figures, **_coverage(model, figures, made, labelled)}


def _arrays(model: Model, page: Sequence[Stored]) -> tuple[Floats, Ints, Ints, Floats]:
    class_of = {label: at for at, label in enumerate(model.classes)}
    action_of = {str(choice): at for at, choice in enumerate(model.choices)}
    with made_by(model):
        classes = np.array([class_of[decode(row.label)] for row in page])
        actions = np.array([action_of[row.choice] for row in page])
    values = logged_batch(model, page).values if model.policy.columns else np.empty((len(page), 0))
    return logged_probabilities(model, page), classes, actions, values


def _coverage(model: Model, figures: Evaluation, made: Ints, labelled: Ints) -> Coverage:
    unlabelled = made - labelled
    shares = ratio(labelled, made)
    biased: list[str] = []
    warnings: list[Notice] = []
    if not labelled.any():
        message = "no decision of this version has an outcome yet; `version` picks an earlier one"
        warnings.append({"code": "no_outcomes", "message": message})
    elif ((made > 0) & (labelled == 0)).any() or differ(labelled, unlabelled, 0.05):
        rates = [f"rates.{name}" for name in figures["rates"] if name not in _WITHIN_A_LABEL]
        others = ("confusion_matrix", "by_class", "auc", "log_loss", "brier", "mean_probability", "cost")
        biased = [*rates, *(name for name in others if name in figures)]
        rarest, commonest = int(np.nanargmin(shares)), int(np.nanargmax(shares))
        message = (
            f"{shares[rarest]:.0%} of the decisions for {model.choices[rarest]} have an outcome, against "
            f"{shares[commonest]:.0%} of those for {model.choices[commonest]}. The figures in `biased` describe the "
            "labelled cases only, and misstate how the model does on all of them"
        )
        warnings.append({"code": "selective_labels", "message": message})
    elif unlabelled.any():
        message = "some decisions have no outcome; the figures are biased if one class is reported sooner or more often"
        warnings.append({"code": "partly_labelled", "message": message})
    return {
        "decisions": int(made.sum()),
        "unlabelled": int(unlabelled.sum()),
        "unlabelled_share": defined(ratio(unlabelled.sum(), made.sum())),
        "coverage": {
            str(choice): {"decisions": int(all_), "labelled": int(some), "share": defined(share)}
            for choice, all_, some, share in zip(model.choices, made, labelled, shares, strict=True)
        },
        "biased": biased,
        "warnings": warnings,
    }


def _without_rows(model: Model) -> Evaluation:
    """The shape of `/metrics`, with every count 0 and every other figure null."""
    none = np.empty(0, np.int64)
    zeros = confusion(none, none, (len(model.classes), len(model.choices)))
    matrix = confusion_matrix(none, none, zeros, model.policy.costs, model.classes)
    shape = {name: value for name, value in model.metrics().items() if name not in ("audit", "rules", *model.named())}
    nulls: Evaluation = _nulls(shape)
    return nulls | {"rows": 0, "threshold": model.policy.threshold, "confusion_matrix": matrix}


def _nulls(value: Any) -> Any:
    return {name: _nulls(inner) for name, inner in value.items()} if isinstance(value, Mapping) else None
