"""What a version is retrained on: a table, the log's cases or both, with the live spec as it applies to them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from breakeven.analysis.pairs import learned_by
from breakeven.analysis.selection import WAY_OUT, lacks_turned_away
from breakeven.errors import InputError, NotFoundError
from breakeven.features.text import fold
from breakeven.model.model import Model
from breakeven.monitoring.cases import CaseLog
from breakeven.monitoring.decoded import places_of
from breakeven.monitoring.periods import Period, written
from breakeven.monitoring.survey import survey
from breakeven.monitoring.tabulate import training_table
from breakeven.options.exported import WEIGHT
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.retraining.shifts import latest_shift
from breakeven.tables import Table, read_table
from breakeven.training.data.cases import read_cases
from breakeven.training.data.dataset import read_dataset
from breakeven.training.data.levels import keys_of
from breakeven.training.data.population import selective_rows
from breakeven.training.data.roles import read_labelled
from breakeven.training.data.variables import definitions, like_training

ORDER, _TIME, _TIE = "breakeven_order", "breakeven_time", "breakeven_tie"


@dataclass(frozen=True)
class Material:
    """Where some rows are from the log, `arrivals` has each one's time and tie. The others' are null."""

    table: Table
    spec: Spec
    arrivals: pl.DataFrame | None = None
    remarks: list[str] = field(default_factory=list)


def from_table(data: Any, live: Model, *, unseen_only: bool) -> Material:
    """`unseen_only` leaves out the rows that the live version learned from."""
    table, spec = _read(data, live)
    cases = read_cases(table, spec, live.classes)
    weights = read_labelled(cases, spec, live.classes, live.policy).weights
    with cases.table.naming_lines():
        batch = live.encode(cases.table.frame)
        actions = live.policy.decide(live.predictor.probabilities(batch.matrix), batch.values).actions
    selective = selective_rows(cases.table)
    if selective.all() or lacks_turned_away(live, actions, weights):
        raise _only_approved("these rows lack the cases that were turned away")
    unwanted = selective
    if unseen_only:
        ids = None if spec.id is None else cases.column(spec.id, "id")
        unwanted = unwanted | learned_by(live, batch.matrix, cases.classes, ids)
    if not unwanted.any():
        return Material(table, spec)
    remark = f"left out: {unwanted.sum():,} row(s) that the scorer learned from, or that lack the cases turned away"
    kept = table.given[np.delete(np.arange(len(table.frame)), cases.rows[unwanted])]
    return Material(_read_frame(kept, spec, live), spec, remarks=[remark])


def from_log(log: CaseLog, period: Period, data: Any, *, unseen_only: bool) -> Material:
    """The rows of `data`, if there is any, come before the log's."""
    live, own = log.model, log.model.provenance.spec
    frame, remarks = _labelled_cases(log, period)
    batch, classes = live.encode(frame), places_of(frame[own.target], {c: at for at, c in enumerate(live.classes)})
    kept = classes >= 0
    if unseen_only:
        ids = frame[live.schema.identifier] if live.schema.identifier else None
        kept &= ~learned_by(live, batch.matrix, classes, ids)
    if period.since is None:
        probabilities = live.predictor.probabilities(batch.matrix)
        if start := latest_shift(live.schema, batch.matrix, probabilities, classes, own.test_share):
            kept[:start] = False
            remarks.append(
                f"the outcome's ties to the features changed at about {written(frame[_TIME][start])[:16]} UTC, so the "
                f"{start:,} earlier cases are left out. --since sets the start by hand"
            )
    frame, share = frame.filter(kept), own.test_share
    if data is not None:
        earlier = _as_logged(from_table(data, live, unseen_only=unseen_only), live, frame)
        # The test rows are as many as without it, so that some of the log's cases are learned from too.
        share *= len(frame) / (len(frame) + len(earlier))
        frame = pl.concat([earlier, frame], how="diagonal_relaxed").with_columns(pl.col(ORDER).rank("dense"))
    carried = [column.name for column in frame if column.count() or column.name in live.encoder.fields]
    used = {fold(variable.name) for variable in live.schema.variables if variable.formula}
    formulas = zip(own.derive, definitions(own), strict=True)
    own = replace(own, derive=tuple(given for given, (name, _) in formulas if fold(name) in used))
    spec = _for_columns(own, carried)
    group, audit = (_among(names, own, carried) for names in (filter(None, [own.group]), own.audit))
    remarks += [f"requests did not carry {name}, so it is not audited" for name in own.audit if name not in audit]
    spec = replace(
        spec,
        # Where a customer is kept on one side and nobody asked for time, a split by both would leave few to test.
        time=None if group and own.time is None else ORDER,
        group=group[0] if group else None,
        audit=audit,
        audit_bands=tuple(each for each in own.audit_bands if _among([each.split("=")[0]], own, carried)),
        audit_reference=tuple(each for each in own.audit_reference if _among([each.split("=")[0]], own, carried)),
        ignore=(*spec.ignore, *_among(filter(None, [own.time]), own, carried)),
        test_share=share,
        reading=ReadOptions(date_order=own.reading.date_order),
        # The log's cases are old enough, are the very population, and carry their own weights.
        **dict.fromkeys(("label_delay", "where", "prevalence", "weight")),  # type: ignore[arg-type]
    )
    table = frame.select(name for name in carried if name not in (_TIME, _TIE) and (name != ORDER or spec.time))
    return Material(_read_frame(table, spec, live), spec, frame.select(_TIME, _TIE), remarks)


def _labelled_cases(log: CaseLog, period: Period) -> tuple[pl.DataFrame, list[str]]:
    """In order of time, of the versions whose labelled cases stand for those turned away too."""
    surveys = {version: survey(log, version, period) for version in log.versions()}
    if not any(own.coverage.labelled.any() for own in surveys.values()):
        raise NotFoundError(
            f"no case of {log.model.name} in the log has an outcome that counts; add some with `breakeven outcomes`"
        )
    selective = [version for version, own in surveys.items() if own.coverage.selective]
    grouped, frames, turned_away = any(own.grouped for own in surveys.values()), [], False
    for version in (version for version in surveys if version not in selective):
        favourable = str((decider := log.decider(version)).choices[decider.policy.favourable])
        for page in log.pages(version, period, inputs=True):
            table, cases = training_table(log.model, page, grouped=grouped)
            turned_away |= (cases["chosen"] != favourable).any()
            frames.append(table.hstack(cases.select(**{WEIGHT: "weight", _TIME: "time", _TIE: "tie"})))
    if not turned_away:
        raise _only_approved("in the log, the cases that were turned away lack the outcomes that the others have")
    frame = pl.concat(frames).sort(_TIME, _TIE, maintain_order=True)
    remarks = [
        f"the cases of version {version} are left out, as those that it turned away lack outcomes"
        for version in selective
    ]
    return frame.with_columns(pl.struct(_TIME, _TIE).rle_id().cast(pl.Int64).alias(ORDER)), remarks


def _only_approved(finding: str) -> InputError:
    return InputError(
        f"{finding}. A model that learns from approved cases alone never sees what it should refuse, and tests as if "
        f"that were free. {WAY_OUT}, and retrain once those have outcomes. If only bad outcomes are reported, give "
        "`policy` --label-delay and --assume too"
    )


def _read(data: Any, live: Model) -> tuple[Table, Spec]:
    spec = live.provenance.spec
    as_found = read_table(data, replace(spec.reading, categorical=(), numeric=()), expect=[spec.target], unused=None)
    spec = _for_columns(like_training(as_found, spec, spec), headers := as_found.frame.columns)
    if WEIGHT in headers:
        spec = replace(spec, weight=None, prevalence=None)
    return read_dataset(data, spec, codes=_categories(live)), spec


def _read_frame(frame: pl.DataFrame, spec: Spec, live: Model) -> Table:
    """Each column means what it does to the live version, whatever its values look like."""
    derived = [f.name for f in live.schema.features if f.kind == "category" and f.name not in live.encoder.fields]
    reading = ReadOptions(
        categorical=(*_categories(live), *derived),
        numeric=tuple(live.encoder.number_readers),
        date_order=spec.reading.date_order,
    )
    return read_dataset(frame, replace(spec, reading=reading))


def _categories(live: Model) -> list[str]:
    return [name for name in live.encoder.codes if live.schema.variable(name).kind != "boolean"]


def _as_logged(material: Material, live: Model, logged: pl.DataFrame) -> pl.DataFrame:
    """A table's cases in the columns of the log's."""
    spec = material.spec
    cases = read_cases(material.table, spec, live.classes)
    everyone = np.arange(len(cases.rows))
    weights = read_labelled(cases, spec, live.classes, live.policy).population_weights(everyone, spec.prevalence)
    order = everyone if spec.time is None else cases.table.times(cases.column(spec.time, "time").name).rank("dense")
    headers, columns = {fold(name): name for name in cases.table.frame.columns}, []
    for name, kind in logged.drop(spec.target, WEIGHT, ORDER, _TIME, _TIE).schema.items():
        if fold(name) in headers:
            column = cases.table.frame[headers[fold(name)]].alias(name)
            plain = kind == pl.String and (column.dtype.is_numeric() or column.dtype == pl.Boolean)
            columns.append(keys_of(column) if plain else column.cast(kind, strict=False))
    return pl.DataFrame(columns).with_columns(
        pl.Series(spec.target, live.classes).gather(cases.classes),
        pl.Series(WEIGHT, weights),
        pl.Series(ORDER, order).cast(pl.Int64) - len(everyone) - 1,
    )


def _for_columns(spec: Spec, headers: list[str]) -> Spec:
    """Without its word on how to read or pass over columns that these rows do not have."""
    missing = [
        text
        for text, code in zip(spec.missing, spec.missing_codes, strict=True)
        if not code.column or _among([code.column], spec, headers)
    ]
    reading = {name: _among(getattr(spec.reading, name), spec, headers) for name in ("categorical", "numeric")}
    return replace(
        spec,
        ignore=_among(spec.ignore, spec, headers),
        keep=_among(spec.keep, spec, headers),
        optional=_among(spec.optional, spec, headers),
        missing=tuple(missing),
        reading=replace(spec.reading, **reading),  # type: ignore[arg-type]
    )


def _among(names: Iterable[str], spec: Spec, headers: list[str]) -> tuple[str, ...]:
    known = {*map(fold, headers), *(fold(name) for name, _ in definitions(spec))}
    return tuple(name for name in names if fold(name) in known)
