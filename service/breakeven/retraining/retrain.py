"""The retraining job: gather cases, fit, publish, compare, and promote only if the new version is cheaper."""

from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from typing import Any

from breakeven.comparison.booked import compare_booked
from breakeven.comparison.compare import compare_on, time_of_reading
from breakeven.comparison.pairs import Comparison, Pair
from breakeven.comparison.replay import replay
from breakeven.errors import InputError, LimitError, option
from breakeven.log.cases import open_cases
from breakeven.log.periods import read_period
from breakeven.model.model import Model
from breakeven.model.provenance import NOT_ON_THE_CARD
from breakeven.options.card import is_imported, with_base_to_fit
from breakeven.options.exported import ORDER, WEIGHT
from breakeven.options.terms import Terms
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import Destination, check_force, load, release
from breakeven.retraining.lost_options import with_lost_options
from breakeven.retraining.recalibrate import Recalibration, declined_in
from breakeven.retraining.sources import RetrainingData, from_log, from_table, with_chosen_family, with_options
from breakeven.training.estimator_file import with_policy
from breakeven.training.fit import fit
from breakeven.training.search import Search
from breakeven.training.selection import Progress

# The log applies these itself, so they are not skipped on its cases.
_KEPT = ("label_delay", "as_of")


@dataclass(frozen=True)
class Retrained:
    """The result of `retrain`. `model` is the candidate in `comparison`, and is stored even if it loses."""

    model: Model
    comparison: Comparison
    promoted: bool


def retrain(
    data: Any = None,
    name: str | None = None,
    *,
    log: str | None = None,
    since: str | None = None,
    until: str | None = None,
    as_of: str | None = None,
    calibration_only: bool = False,
    promote: bool = False,
    force: bool = False,
    registry: Location = DEFAULT_REGISTRY,
    progress: Progress = lambda step, done, total: None,
) -> Retrained:
    """Train as the live version was trained, on a table, on the cases of a `log`, or on both; and compare the two.

    `promote` releases the new version only if it is cheaper. `force` overrides the release checks, but not that rule.
    Where declined cases have no outcomes, they get the recalibrated live version's probability as their label, and
    only real outcomes count in the comparison. `as_of` is when the outcomes were read.
    """
    if data is None and log is None:
        raise InputError(f"give a table of new cases, or {option('log')}, or both")
    if log is None and (since or until):
        raise InputError(f"{option('since' if since else 'until')} is for {option('log')}; leave it out")
    check_force(promote=promote, force=force)
    catalog, live, period = Registry(registry), load(name, registry=registry), read_period(since, until)
    if live.provenance.imported and not calibration_only:
        raise InputError(
            f"{live.name} version {live.version} was imported, so only its own library can fit it again. "
            f"Import the new fit, or give {option('calibration_only')}"
        )
    live, remarks = with_lost_options(live, catalog)
    live = with_options(live, as_of=as_of)
    # An imported card has nothing else to fit.
    calibration_only |= is_imported(live.provenance.spec.card_rows)
    with ExitStack() as stack:
        progress("Reading the cases", 0, 1)
        cases = None if log is None else stack.enter_context(open_cases(log, catalog, live))
        if cases and as_of:
            cases.now = time_of_reading(live, as_of)
        if cases is None:
            source = from_table(data, live, recalibrating=calibration_only)
        else:
            source = from_log(cases, period, data, recalibrating=calibration_only)
        known_in_time = live.schema.names if data is None else ()
        declined = declined_in(source, live)
        learner = (
            Recalibration(live, source.booked and not declined) if calibration_only else Search(progress, known_in_time)
        )
        spec = replace(source.spec, card=with_base_to_fit(source.spec.card_rows)) if source.spec.card else source.spec
        # Booked loans cannot show which family describes the declined cases best.
        spec = with_chosen_family(spec, live) if source.booked else spec
        try:
            model = _as_successor(live, fit(source.table, spec, learner, declined=declined), source, remarks)
        except LimitError as error:
            raise LimitError(
                f"on the new cases, {error}. Loosen it with `breakeven policy --name {live.name} --promote` and that "
                "option, or drop the limits with --no-limits, and then retrain"
            ) from None
        if isinstance(learner, Recalibration) and model.fingerprints is not None:
            model = replace(model, fingerprints=learner.fingerprints(model.fingerprints))
        if calibration_only:
            model = model.requiring(live.schema.required)
        estimator = with_policy(learner.estimator.to_joblib, model) if isinstance(learner, Search) else None
        pair = Pair(live, Destination(live.name, registry).publish(model, estimator))
        progress("Comparing the two", 0, 1)
        comparison: Comparison
        if source.booked:
            comparison = compare_booked(pair, source.table.frame, has_declines=declined is not None)
        else:
            comparison = replay(cases, pair, period, Terms()) if cases else compare_on(source.table, pair, Terms())
    if comparison["cheaper"] == "candidate":
        catalog.record_win(live.name, pair.candidate.version or 0, live.version or 0)
    if promoted := promote and comparison["cheaper"] == "candidate":
        release(catalog, pair.candidate, f"retrained, and cheaper than version {live.version}", force=force)
    return Retrained(pair.candidate, comparison, promoted)


def _as_successor(live: Model, model: Model, source: RetrainingData, remarks: list[str]) -> Model:
    """Record the model as retrained from `live`, restoring the user's options in place of the adapted ones."""
    spec, adapted = live.provenance.spec, source.spec
    for before, after in zip(live.policy.rules, model.policy.rules, strict=True):
        if lacking := set(after.ratings) - set(before.ratings):
            raise InputError(f"the rule {before.name} reads the column {lacking.pop()}, which these rows lack; add it")
    unset = [field.name for field in fields(spec) if getattr(adapted, field.name) is None and field.name not in _KEPT]
    unaudited = [f"the rows lack {name}, so it is not audited" for name in spec.audit if name not in adapted.audit]
    # Even if no row had them, requests may go on carrying the context columns, and options naming those off a card.
    known = [c for c in live.provenance.columns if c.name in live.context.roles or c.use == NOT_ON_THE_CARD]
    absent = [column for column in known if model.provenance.column(column.name) is None]
    record = replace(
        model.provenance,
        # As in `train`, a scorecard that wins adds its scale, so that later versions give points too.
        spec=replace(spec, **model.provenance.spec.scaling()),
        skipped_options=tuple(name for name in unset if getattr(spec, name) is not None),
        retrained_from=live.version,
        columns=[*model.provenance.columns, *absent],
        remarks=[*remarks, *source.remarks, *unaudited, *model.provenance.remarks],
    )
    if source.arrivals is None or (tested := model.evidence.test.positions) is None:
        return replace(model, provenance=record)
    # The log's own types and order stood in for those of the time and the group.
    roles = [column for column in live.provenance.columns if column.name in (live.context.time, live.context.group)]
    replaced = {ORDER, WEIGHT, *(column.name for column in roles)}
    columns = [*(column for column in record.columns if column.name not in replaced), *roles]
    tested_from = min(source.arrivals[tested, :2].drop_nulls().rows(), default=None)
    record = replace(record, columns=columns, tested_from=tested_from, timeline=None)
    return replace(model, provenance=record, policy=replace(model.policy, feedback=live.policy.feedback))
