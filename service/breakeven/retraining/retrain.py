"""The retraining job: gather, fit, publish, compare, and promote only on the evidence."""

from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from typing import Any

from breakeven.comparison.compare import compare_on
from breakeven.comparison.pairs import Comparison, Pair
from breakeven.comparison.replay import replay
from breakeven.errors import InputError, option
from breakeven.log.cases import open_cases
from breakeven.log.periods import read_period
from breakeven.model.model import Model
from breakeven.options.exported import WEIGHT
from breakeven.options.terms import Terms
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import Destination, load, release
from breakeven.retraining.lost_options import with_lost_options
from breakeven.retraining.recalibrate import Recalibration
from breakeven.retraining.sources import ORDER, RetrainingData, from_log, from_table
from breakeven.training.estimator_file import with_policy
from breakeven.training.fit import fit
from breakeven.training.search import Search
from breakeven.training.selection import Progress


@dataclass(frozen=True)
class Retrained:
    """`model` is stored whatever the `comparison`, in which it is the candidate."""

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
    calibration_only: bool = False,
    promote: bool = False,
    force: bool = False,
    registry: Location = DEFAULT_REGISTRY,
    progress: Progress = lambda step, done, total: None,
) -> Retrained:
    """Train as the live version was trained, on a table, on the cases of a `log`, or on both; and compare the two.

    `promote` releases the new version only if it is the cheaper. `force` overrides the guard of a release, not that.
    """
    if data is None and log is None:
        raise InputError(f"give a table of new cases, or {option('log')}, or both")
    if log is None and (since or until):
        raise InputError(f"{option('since' if since else 'until')} is for {option('log')}; leave it out")
    if force and not promote:
        raise InputError(f"{option('force')} is for a release; give {option('promote')} too, or leave it out")
    catalog, live, period = Registry(registry), load(name, registry=registry), read_period(since, until)
    if live.provenance.imported and not calibration_only:
        raise InputError(
            f"{live.name} version {live.version} was imported, so only its own library can fit it again. "
            f"Import the new fit, or give {option('calibration_only')}"
        )
    live, remarks = with_lost_options(live, catalog)
    with ExitStack() as stack:
        progress("Reading the cases", 0, 1)
        cases = None if log is None else stack.enter_context(open_cases(log, catalog, live))
        if cases is None:
            material = from_table(data, live, unseen_only=calibration_only)
        else:
            material = from_log(cases, period, data, unseen_only=calibration_only)
        learner = (
            Recalibration(live) if calibration_only else Search(progress, live.schema.names if data is None else ())
        )
        model = _as_successor(live, fit(material.table, material.spec, learner), material, remarks)
        if isinstance(learner, Recalibration) and model.fingerprints is not None:
            model = replace(model, fingerprints=learner.fingerprints(model.fingerprints))
        if calibration_only:
            model = model.requiring(live.schema.required)
        estimator = with_policy(learner.estimator.dumped, model) if isinstance(learner, Search) else None
        pair = Pair(live, Destination(live.name, registry).publish(model, estimator))
        progress("Comparing the two", 0, 1)
        comparison = (
            compare_on(material.table, pair, Terms()) if cases is None else replay(cases, pair, period, Terms())
        )
    if promoted := promote and comparison["cheaper"] == "candidate":
        release(catalog, pair.candidate, f"retrained, and cheaper than version {live.version}", force=force)
    return Retrained(pair.candidate, comparison, promoted)


def _as_successor(live: Model, model: Model, material: RetrainingData, remarks: list[str]) -> Model:
    """The fitted model with the user's options, in place of those that were adapted to its rows."""
    given, adapted, scale = live.provenance.spec, material.spec, model.policy.rating.scale
    unset = [field.name for field in fields(given) if getattr(adapted, field.name) is None]
    unaudited = [f"the rows lack {name}, so it is not audited" for name in given.audit if name not in adapted.audit]
    # Requests may go on carrying these, even if no row did.
    absent = [
        column
        for column in live.provenance.columns
        if column.name in live.context.roles and model.provenance.column(column.name) is None
    ]
    record = replace(
        model.provenance,
        # As in `train`, a scorecard that wins adds its scale, so that later versions give points too.
        spec=replace(given, **vars(scale)) if scale else given,
        # The log applies the label delay itself.
        skipped_options=tuple(name for name in unset if getattr(given, name) is not None and name != "label_delay"),
        retrained_from=live.version,
        columns=[*model.provenance.columns, *absent],
        remarks=[*remarks, *material.remarks, *unaudited, *model.provenance.remarks],
    )
    if material.arrivals is None or (tested := model.evidence.test.positions) is None:
        return replace(model, provenance=record)
    # The log's own types and order stood in for those of the time and the group.
    roles = [column for column in live.provenance.columns if column.name in (live.context.time, live.context.group)]
    replaced = {ORDER, WEIGHT, *(column.name for column in roles)}
    columns = [*(column for column in record.columns if column.name not in replaced), *roles]
    tested_from = min(material.arrivals[tested].drop_nulls().rows(), default=None)
    record = replace(record, columns=columns, tested_from=tested_from, timeline=None)
    return replace(model, provenance=record, policy=replace(model.policy, feedback=live.policy.feedback))
