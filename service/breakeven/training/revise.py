"""Publish a version with new costs, limits, rules or reason codes, from the stored scores and without refitting."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from breakeven.errors import InputError, RowError, option
from breakeven.features.formulas.checking import Finder
from breakeven.features.text import fold
from breakeven.history.definitions import with_text_keys
from breakeven.model.model import Evidence, Model
from breakeven.model.provenance import SourceTable
from breakeven.model.refusals import with_optional
from breakeven.model.rule_notes import with_rule_notes
from breakeven.model.unworded import with_main_reasons, with_restated_reasons
from breakeven.options.keywords import PolicyOptions
from breakeven.options.revision import Revision, read_revision
from breakeven.options.signatures import expand_options
from breakeven.options.spec import Spec
from breakeven.options.terms import Terms
from breakeven.options.toml import read_document, with_documents
from breakeven.policies.favourable import with_audits, with_references
from breakeven.policies.feedback import feedback_options, read_feedback
from breakeven.policies.policy import Policy
from breakeven.policies.rating import revised_rating
from breakeven.policies.reason_codes import read_reason_codes
from breakeven.policies.rules import conditions_in
from breakeven.policies.terms import (
    overrun,
    read_policy,
    revised_policy,
    stored_column_finder,
    terms_of,
    without_limits,
)
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import ESTIMATOR, Destination, read_model
from breakeven.stats.scores import Scores
from breakeven.training.estimator_file import with_policy
from breakeven.training.unstored import with_fields, with_rule_columns


@expand_options
def policy(
    name: str | None = None,
    *,
    registry: Location = DEFAULT_REGISTRY,
    version: int | None = None,
    promote: bool = False,
    force: bool = False,
    data: Any = None,
    test: Any = None,
    earlier: Any = None,
    **options: Unpack[PolicyOptions],
) -> Model:
    """Publish a stored model under new `options`: any of `train`'s that need no refit.

    Those that are left out stay, unless a `no_` option drops them. `optional` and `field` add to the stored ones.
    `data` is the training table, with `test` and `earlier` if they were used. A cost on a new column needs it. A rule
    on one does not, but then has no test price.
    """
    revision, destination = read_revision(options), Destination(None, registry, promote, force)
    catalog = Registry(registry)
    model = read_model(catalog, catalog.resolve(name), version)
    manifest = catalog.manifest(model.name, model.version)
    estimator = partial(catalog.file, manifest, ESTIMATOR) if ESTIMATOR in manifest.files else None
    spec = with_documents(replace(model.provenance.spec, **revision.changes))
    stored, in_rules, test_rows = model.provenance.spec, None, None
    optional, fields = (
        tuple(dict.fromkeys(getattr(stored, name) + getattr(spec, name))) for name in ("optional", "field")
    )
    spec = replace(spec, optional=optional, field=fields)
    _check_label_delay(model, spec, revision)
    model = with_fields(model, spec.field)
    if data is not None:
        model, in_rules, test_rows = _with_formula_columns(model, (data, test, earlier), revision.terms, spec)
    elif conditions := conditions_in(revision.terms.rules):
        model, in_rules = with_rule_columns(model, spec, conditions)
        # So that they are still optional after retraining.
        added = (variable.name for variable in model.schema.variables if variable.omissible and not variable.formula)
        spec = replace(spec, field=tuple({fold(name): name for name in (*spec.field, *added)}.values()))
    columns = [*model.provenance.spec.optional, *model.provenance.column_names]
    model = model.requiring(with_optional(model.schema, spec.optional, columns).required)
    try:
        revised = _apply_revision(model, revision, spec, in_rules)
        spec = _spec_for_policy(revised, spec, model)
        excess = overrun(revised, spec, model.applicants)
        provenance = replace(model.provenance, spec=spec, revised_from=model.version, overrun=excess)
        model, before = with_rule_notes(replace(model, policy=revised, provenance=provenance)), model
        model = with_restated_reasons(model, before) if test_rows is None else with_main_reasons(model, test_rows)
        return destination.publish(model, with_policy(estimator, model) if estimator else None, revision.subjects)
    except RowError as error:
        raise InputError(error.stored_rows_message()) from None


def _check_label_delay(model: Model, spec: Spec, revision: Revision) -> None:
    """Refuse a change of the label delay that would move the features' windows on outcomes, or leave a rule's none."""
    if model.fetched is None or (spec.label_delay and spec.delay == model.provenance.spec.delay):
        return
    windows = model.fetched.windows
    if any(windows.spec.target in window.columns for window in model.fetched.of_features):
        raise InputError(
            f"the features' windows on outcomes depend on {option('label_delay')}; to change it, train again"
        )
    if windows.reads_outcomes and spec.label_delay is None and revision.terms.rules is None:
        raise InputError(f"a rule has a window on the target, which needs {option('label_delay')}; drop that rule too")


def _apply_revision(model: Model, revision: Revision, spec: Spec, in_rules: Finder | None) -> Policy:
    """Return the model's policy with the revision applied. `spec` must already hold the revision's changes."""
    scores, tested = model.applicants, model.evidence.test.audits
    columns = model.provenance.column_names
    revised = replace(
        without_limits(model.policy) if revision.no_limits else model.policy,
        feedback=read_feedback(spec, model.classes, stored_column_finder(model.schema, scores)),
        rating=revised_rating(model.policy.rating, spec, model.classes, card=model.predictor.is_scorecard),
    )
    if spec.reason_codes is not None and "reason_codes" in revision.changes:
        document = read_document(spec.reason_codes, "reason_codes")
        revised = replace(revised, reason_codes=read_reason_codes(document, model.schema, columns))
    # Another scale or other grades change what the rules decide, and so what a limit leaves to the model.
    rerated = revised.rating != model.policy.rating and any(rule.ratings for rule in revised.rules)
    if revision.terms != Terms() or rerated:
        # New rules may overrun a stored cap, which the release check then objects to. A new cap must hold.
        terms = revision.terms
        may_overrun = not (terms.max_rate or terms.bounds())
        revised = revised_policy(
            revised, terms, model.classes, model.schema, scores, columns, in_rules=in_rules, may_overrun=may_overrun
        )
    dormant = _dormant_references(model)
    references = [reference for reference in spec.audit_reference if reference not in dormant]
    audits = with_references(map(model.policy.audited, tested), references, tested)
    return with_audits(revised, audits, spec, model.classes, scores)


def _spec_for_policy(revised: Policy, spec: Spec, model: Model) -> Spec:
    """Return `spec` with the options that would train the model under the revised policy."""
    references = tuple(f"{audit.column}={audit.reference}" for audit in revised.audits if audit.reference is not None)
    terms, feedback = terms_of(revised, model.classes), feedback_options(revised.feedback, model.classes)
    return replace(spec, **vars(terms), **feedback, audit_reference=references + _dormant_references(model))


def _dormant_references(model: Model) -> tuple[str, ...]:
    """List the `audit_reference` entries whose columns a retrained version lacked. They are kept for later data."""
    audited = set(map(fold, model.evidence.test.audits))
    return tuple(text for text in model.provenance.spec.audit_reference if fold(text.split("=")[0]) not in audited)


def _with_formula_columns(
    model: Model, sources: tuple[Any, Any, Any], terms: Terms, spec: Spec
) -> tuple[Model, Finder, Any]:
    """Reread the training data and add the new policy's columns. Also return a finder of columns, and the test rows."""
    from breakeven.datasets.adaptation import adapted_to_table
    from breakeven.datasets.dataset import read_dataset
    from breakeven.datasets.required import complete_fields
    from breakeven.datasets.variables import population, predictors, values_of, with_variables
    from breakeven.tables import Table

    record, (data, test, earlier) = model.provenance, sources
    if record.tested_from is not None:
        raise InputError(
            f"version {model.version} was retrained on a log, so no table holds its rows. Leave out {option('data')}; "
            "`breakeven compare --log` then prices a new rule on the logged cases"
        )
    history = [] if earlier is None else [earlier]
    others = [column.name for column in record.columns if column.use != "feature"]

    def reopen(source: Any, stored: SourceTable, name: str) -> Table:
        if source is None:
            raise InputError(f"give {option(name)} too: this version was tested on a file of its own")
        options = adapted_to_table(record.spec, source) if record.retrained_from else record.spec
        rules = options.rules if terms.rules is None else terms.rules
        options = replace(options, rules=rules, field=spec.field, label_delay=spec.label_delay, assume=spec.assume)
        if (table := read_dataset(source, options, others, earlier=history)).digest != stored.sha256:
            raise InputError(f"{option(name)} is not the table that this version was made from: its hash differs")
        return table

    table = reopen(data, record.data, "data")
    history.append(table)
    test_table = reopen(test, record.test_data, "test") if record.test_data else table
    find = predictors(table, record.spec)
    current = replace(model.policy, feedback=read_feedback(spec, model.classes, find))
    names = (revised := read_policy(terms, model.classes, find, model.provenance.column_names, current)).columns

    def extended(scores: Scores, source: Table) -> Scores:
        new = [name for name in names if name not in (*scores.columns, *table.absent, *test_table.absent)]
        values = values_of(source if scores.positions is None else source.take(scores.positions), new)
        return replace(scores, columns={**scores.columns, **dict(zip(new, values.T, strict=True))})

    schema = with_variables(model.schema, table, names, table.find(spec.target, option("target")))
    schema = with_text_keys(schema, revised.formulas, model.request.kinds)
    if schema.required is not None:
        frames = (source.frame[population(source, record.spec)[0]] for source in (table, test_table))
        added = (name for name in complete_fields(schema, names, frames) if name not in model.request.kinds)
        schema = replace(schema, required=tuple(dict.fromkeys((*schema.required, *added))))
    predictor = replace(model.predictor, schema=schema)
    evidence = Evidence(*map(extended, model.evidence, (table, test_table)))
    test_rows = None if (tested := evidence.test.positions) is None else test_table.frame[tested]
    return replace(model, predictor=predictor, evidence=evidence), find, test_rows
