"""The search for a less discriminatory model: refit without each feature, and set the impact ratio beside the cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

from breakeven.datasets.roles import column_uses
from breakeven.errors import InputError, option
from breakeven.evaluation.audit import audit
from breakeven.evaluation.difference import cost_difference
from breakeven.evaluation.metrics import mean_auc
from breakeven.features.derivation import Derivation
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.model.model import Model, Named
from breakeven.options.card import with_base_to_fit
from breakeven.options.spec import Spec
from breakeven.registry.catalog import DEFAULT_REGISTRY
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.retraining.sources import from_table, with_chosen_family, with_options
from breakeven.training.fit import fit
from breakeven.training.search import Search
from breakeven.training.selection import Progress


class Alternative(TypedDict):
    """A model's out-of-fold figures `without` some features. The ratio is that of the worst `group` of any `column`."""

    without: list[str]
    adverse_impact_ratio: float | None
    column: str | None
    group: str | None
    adverse: bool  # Whether the audit marks any group.
    cost_per_row: float
    extra_cost_per_row: float  # Over that with every feature, on the same rows.
    extra_cost_interval: list[float]
    auc: float | None


class Alternatives(Named):
    """The model with every feature, and then the alternatives from the highest impact ratio."""

    rows: int
    alternatives: list[Alternative]
    remarks: list[str]


def alternatives(
    data: Any,
    name: str | None = None,
    *,
    audit: str | Sequence[str] = (),
    as_of: str | None = None,
    version: int | None = None,
    registry: Location = DEFAULT_REGISTRY,
    progress: Progress = lambda step, done, total: None,
) -> Alternatives:
    """Refit a version's kind of model on `data` without each feature in turn, and audit each refit out of fold.

    `audit` defaults to the version's own columns. A feature takes those that are derived from it along. The test rows
    are not used, and nothing is stored.
    """
    live = load(name, registry=registry, version=version)
    spec, columns = live.provenance.spec, [audit] if isinstance(audit, str) else list(audit)
    if live.provenance.imported or len(live.classes) > 2:
        raise InputError(
            f"alternatives refits a model of two classes that breakeven trained, and {live.name} is not one"
        )
    if not (columns := columns or list(spec.audit)):
        raise InputError(f"give {option('audit')}, the column whose groups are to be compared")
    audited = tuple({fold(column): column for column in (*spec.audit, *columns)}.values())
    way_out = "Give a table that stands for all the applicants, such as the one that the version was trained on"
    source = from_table(data, with_options(live, audit=audited, as_of=as_of or spec.as_of), way_out=way_out)
    table, schema = source.table, live.schema
    columns = [table.find(column, option("audit")) for column in columns]
    features = [table.find(feature, "the model's feature") for feature in schema.names if feature not in columns]
    others = set(table.frame.columns) - {*features, *column_uses(table, source.spec)}
    spec = _without(with_chosen_family(source.spec, live), [*sorted(others), *columns])
    remarks = [
        f"{column} is audited, so no model here has it as a feature" for column in columns if column in schema.names
    ]

    progress("Refitting without each feature", 0, len(features) + 1)
    full = fit(table, spec, Search(lambda *_: None))
    found = []
    for done, feature in enumerate(full.schema.names, 1):
        progress("Refitting without each feature", done, len(features) + 1)
        dropped = [other for other in full.schema.names if other == feature or feature in _sources(full.schema, other)]
        try:
            # Kept as well as ignored, or a feature of many levels could become an identifier and change the folds.
            reduced = _without(replace(spec, keep=(*spec.keep, *dropped)), dropped)
            found.append(_measure(fit(table, reduced, Search(lambda *_: None)), full, dropped, columns))
        except InputError as error:
            remarks.append(f"there is no model without {feature}: {error}")
    found.sort(key=lambda entry: (-(entry["adverse_impact_ratio"] or 0), entry["cost_per_row"]))
    rows, listed = len(full.evidence.out_of_fold), [_measure(full, full, [], columns), *found]
    return {**live.named(), "rows": rows, "alternatives": listed, "remarks": [*source.remarks, *remarks]}


def _sources(schema: Schema, feature: str) -> set[str]:
    """The columns that a feature is computed from."""
    derivation = Derivation(replace(schema, features=()), [feature])
    return {*derivation.fields, *derivation.derived}


def _without(spec: Spec, columns: Sequence[str]) -> Spec:
    """The options with these columns left out of the features. Costs and rules still read them."""
    dropped = set(map(fold, columns))

    def remaining(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if fold(name) not in dropped)

    if spec.feature and not remaining(spec.feature):
        raise InputError("no feature is left")
    card = [row for row in spec.card_rows if fold(row["feature"]) not in dropped]
    return replace(
        spec,
        ignore=(*spec.ignore, *columns),
        feature=remaining(spec.feature),
        increasing=remaining(spec.increasing),
        decreasing=remaining(spec.decreasing),
        card=with_base_to_fit(card) if len(card) < len(spec.card_rows) else spec.card,
        reason_codes=None,
    )


def _measure(model: Model, full: Model, dropped: list[str], columns: Sequence[str]) -> Alternative:
    """Measure a refit out of fold. A group too small to judge cannot be the worst, unless the audit marks it."""
    scores, costs = model.evidence.out_of_fold, model.policy.costs
    before, actions = (each.policy.decide_on(each.evidence.out_of_fold).actions for each in (full, model))
    audits = {column: audit(scores, column, actions, model.policy) for column in columns}
    groups = [(column, group) for column, result in audits.items() for group in result["groups"]]
    ratios = [
        (ratio, column, group["group"])
        for column, group in groups
        if (ratio := group["adverse_impact_ratio"]) is not None and (group["adverse"] or not group["small"])
    ]
    ratio, column, group = min(ratios) if ratios else (None, None, None)
    extra = cost_difference(scores, costs, before, actions)["difference"]
    return {
        "without": dropped,
        "adverse_impact_ratio": ratio,
        "column": column,
        "group": group,
        "adverse": any(group["adverse"] for _, group in groups),
        "cost_per_row": float(scores.weights @ costs.paid(scores, actions) / scores.weights.sum()),
        "extra_cost_per_row": extra["per_row"],
        "extra_cost_interval": extra["per_row_interval"],
        "auc": mean_auc(scores),
    }
