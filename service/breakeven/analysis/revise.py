"""A new version with new costs, limits, rules or reason codes, from the stored scores and without refitting."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from breakeven.decisions.groups import Audited
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError, RowError, option
from breakeven.features.labels import Label
from breakeven.model.audits import with_audits, with_references
from breakeven.model.feedback import options_of, read_feedback, revised_options
from breakeven.model.model import Evidence, Model
from breakeven.model.provenance import Source
from breakeven.model.ratings import revised_rating
from breakeven.model.reason_codes import read_reason_codes
from breakeven.model.terms import read_policy, stored_columns, terms_of, unlimited
from breakeven.options.declaration import declared
from breakeven.options.keywords import PolicyOptions
from breakeven.options.rating import RatingOptions
from breakeven.options.signatures import spelled_out
from breakeven.options.spec import Spec
from breakeven.options.terms import Terms
from breakeven.options.toml import Document, read_document
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import ESTIMATOR, Destination, read_model


@spelled_out
def policy(
    name: str | None = None,
    *,
    registry: Location = DEFAULT_REGISTRY,
    version: int | None = None,
    promote: bool = False,
    force: bool = False,
    no_limits: bool = False,
    reason_codes: Document | None = None,
    favourable: Label | None = None,
    audit_reference: str | Sequence[str] = (),
    label_delay: str | None = None,
    assume: Label | None = None,
    explore: float | str | None = None,
    no_label_delay: bool = False,
    no_assume: bool = False,
    no_explore: bool = False,
    data: Any = None,
    test: Any = None,
    **options: Unpack[PolicyOptions],
) -> Model:
    """Publish a stored model under new terms. Those that are left out stay, unless a `no_` option drops them.

    `data` (and `test`, if one was used) is the training table, needed only for a formula on a new column.
    """
    terms: dict[str, Any] = dict(options)
    rated = RatingOptions(**{own.name: terms.pop(own.name, None) for own in declared(RatingOptions)})
    given = Terms(**terms)
    feedback = revised_options(
        label_delay=(label_delay, no_label_delay), assume=(assume, no_assume), explore=(explore, no_explore)
    )
    if (
        not (no_limits or audit_reference or feedback or rated.rated())
        and reason_codes is None
        and favourable is None
        and given == Terms()
    ):
        others = ", ".join(map(option, ("costs", "rules", "threshold", "no_limits", "reason_codes", "explore")))
        raise InputError(f"give something to change: a cost, a limit, or one of {others}")
    catalog = Registry(registry)
    model = read_model(catalog, catalog.resolve(name), version)
    manifest, spec = catalog.manifest(model.name, model.version), replace(model.provenance.spec, **feedback)
    if data is not None:
        model = _with_columns(model, data, test, given, spec)
    current = unlimited(model.policy) if no_limits else model.policy
    find = stored_columns(model.schema, model.evidence.out_of_fold)
    rating = revised_rating(model.predictor, model.policy.rating, rated)
    current = replace(current, feedback=read_feedback(spec, model.classes, find), rating=rating)
    spec = replace(spec, **rated.rated())
    if reason_codes is not None:
        spec = replace(spec, reason_codes=(document := read_document(reason_codes, "reason_codes")))
        columns = [column.name for column in model.provenance.columns]
        current = replace(current, reason_codes=read_reason_codes(document, model.schema, columns))
    spec, audits = _revised_audits(model, spec, favourable, audit_reference)
    estimator = partial(catalog.file, manifest, ESTIMATOR) if ESTIMATOR in manifest.files else None
    try:
        revised = replace(model, policy=current, provenance=replace(model.provenance, spec=spec)).with_policy(**terms)
        revised = replace(
            revised, policy=with_audits(revised.policy, audits, spec, model.classes, model.evidence.out_of_fold)
        )
        spec = replace(
            spec, **vars(terms_of(revised.policy, model.classes)), **options_of(current.feedback, model.classes)
        )
        provenance = replace(model.provenance, spec=spec, revised_from=model.version)
        asked = ["limits"] * no_limits + ["reason codes"] * (reason_codes is not None)
        asked += ["rules"] * (given.rules is not None) + ["costs"] * (revised.policy.costs != model.policy.costs)
        asked += ["feedback"] * (None in feedback.values())
        destination = Destination(None, registry, promote, force)
        return destination.publish(replace(revised, provenance=provenance), estimator, asked)
    except RowError as error:
        raise InputError(error.of_stored_rows()) from None


def _revised_audits(model: Model, spec: Spec, favourable: Label | None, references: Any) -> tuple[Spec, list[Audited]]:
    """What is left out stays."""
    given, tested = replace(spec, audit_reference=references), model.evidence.test.audits
    audits = with_references(map(model.policy.audited, tested), given.audit_reference, tested)
    kept = tuple(f"{own.column}={own.reference}" for own in audits if own.reference is not None)
    return replace(spec, favourable=spec.favourable if favourable is None else favourable, audit_reference=kept), audits


def _with_columns(model: Model, data: Any, test: Any, terms: Terms, spec: Spec) -> Model:
    """With those that the terms and the feedback of `spec` read among its variables and its evidence."""
    from breakeven.tables import Table
    from breakeven.training.data.dataset import read_dataset
    from breakeven.training.data.variables import predictors, values_of, with_variables

    record = model.provenance
    others = [column.name for column in record.columns if column.use != "feature"]

    def reopen(source: Any, stored: Source, name: str) -> Table:
        if source is None:
            raise InputError(f"give {option(name)} too: this version was tested on a file of its own")
        if (table := read_dataset(source, record.spec, others)).digest != stored.sha256:
            raise InputError(f"{option(name)} is not the table that this version was made from: its hash differs")
        return table

    table = reopen(data, record.data, "data")
    test_table = reopen(test, record.test_data, "test") if record.test_data else table
    find = predictors(table, record.spec)
    current = replace(model.policy, feedback=read_feedback(spec, model.classes, find))
    names = read_policy(terms, model.classes, find, current).columns

    def extended(scores: Scores, source: Table) -> Scores:
        values = values_of(source if scores.positions is None else source.take(scores.positions), names)
        return replace(scores, columns={**scores.columns, **dict(zip(names, values.T, strict=True))})

    predictor = replace(model.predictor, schema=with_variables(model.schema, table, names))
    return replace(model, predictor=predictor, evidence=Evidence(*map(extended, model.evidence, (table, test_table))))
