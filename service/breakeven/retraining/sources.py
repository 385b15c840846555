"""Gather retraining data from a table, the decision log or both, and adapt the live version's options to it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from breakeven.comparison.pairs import trained_on
from breakeven.comparison.selection_bias import EXPLORE_HINT, lacks_declined
from breakeven.datasets.adaptation import adapted_to_columns, adapted_to_table
from breakeven.datasets.cases import read_cases
from breakeven.datasets.dataset import read_dataset
from breakeven.datasets.levels import level_keys
from breakeven.datasets.population import selective_rows
from breakeven.datasets.roles import read_labelled
from breakeven.datasets.variables import definitions
from breakeven.errors import InputError, NotFoundError
from breakeven.features.text import fold
from breakeven.log.cases import CaseLog
from breakeven.log.coverage import coverage_of
from breakeven.log.decoded import indices_of
from breakeven.log.periods import Period, format_moment
from breakeven.log.tabulate import training_table
from breakeven.model.model import Model
from breakeven.options.exported import WEIGHT
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.retraining.shifts import latest_shift
from breakeven.tables import Precedent, Table

ORDER, _TIME, _TIE = "breakeven_order", "breakeven_time", "breakeven_tie"


@dataclass(frozen=True)
class RetrainingData:
    """The rows to retrain on, and the options adapted to them, which are used to fit but never stored.

    If any rows are from the log, `arrivals` has the time and the tie-break of each, and null for a table's rows.
    """

    table: Table
    spec: Spec
    arrivals: pl.DataFrame | None = None
    remarks: list[str] = field(default_factory=list)


def from_table(data: Any, live: Model, *, unseen_only: bool) -> RetrainingData:
    """Read retraining data from a table. `unseen_only` leaves out the rows that the live version learned from."""
    spec = adapted_to_table(live.provenance.spec, data)
    precedent = Precedent.of_model(live)
    # Where the live version stored no century for two-digit years, the new one chooses it.
    precedent = replace(precedent, last_years={name: year for name, year in precedent.last_years.items() if year})
    table = read_dataset(data, spec, codes=_category_inputs(live), precedent=precedent)
    cases = read_cases(table, spec, live.classes)
    weights = read_labelled(cases, spec, live.classes, live.policy).weights
    with cases.table.locating_errors():
        batch = live.encode(cases.table.frame)
        actions = live.policy.decide(live.predictor.probabilities(batch.matrix), batch.values).actions
    selective = selective_rows(cases.table)
    if selective.all() or lacks_declined(live, actions, weights):
        raise _approved_only_error("these rows lack the declined cases")
    unwanted = selective
    if unseen_only:
        ids = None if spec.id is None else cases.column(spec.id, "id")
        unwanted = unwanted | trained_on(live, batch.matrix, cases.classes, ids)
    if not unwanted.any():
        return RetrainingData(table, spec)
    remark = f"left out: {unwanted.sum():,} row(s) that the scorer learned from, or that lack the declined cases"
    kept = table.given[np.delete(np.arange(len(table.frame)), cases.rows[unwanted])]
    return RetrainingData(_read_frame(kept, spec, live), spec, remarks=[remark])


def from_log(log: CaseLog, period: Period, data: Any, *, unseen_only: bool) -> RetrainingData:
    """Read retraining data from the log, dropping cases before any concept drift. Rows of `data` come first."""
    live, live_spec = log.model, log.model.provenance.spec
    frame, remarks = _labelled_cases(log, period)
    batch = live.encode(frame)
    classes = indices_of(frame[live_spec.target], {label: index for index, label in enumerate(live.classes)})
    kept = classes >= 0
    if unseen_only:
        ids = frame[live.schema.identifier] if live.schema.identifier else None
        kept &= ~trained_on(live, batch.matrix, classes, ids)
    if period.since is None:
        probabilities = live.predictor.probabilities(batch.matrix)
        if start := latest_shift(live.schema, batch.matrix, probabilities, classes, live_spec.test_share):
            kept[:start] = False
            remarks.append(
                "the relationship between the features and the outcome changed at about "
                f"{format_moment(frame[_TIME][start])[:16]} UTC, so the {start:,} earlier cases are left out. "
                "--since sets the start by hand"
            )
    frame, share = frame.filter(kept), live_spec.test_share
    # The test rows are the log's, so a column that no request carried is of no use, even if the table has it.
    optional = set(live.context.roles) - set(live.encoder.inputs)
    frame = frame.drop(column.name for column in frame if column.name in optional and not column.count())
    if data is not None:
        earlier = _as_logged(from_table(data, live, unseen_only=unseen_only), live, frame)
        # The test rows are as many as without it, so that some of the log's cases are learned from too.
        share *= len(frame) / (len(frame) + len(earlier))
        frame = pl.concat([earlier, frame], how="diagonal_relaxed").with_columns(pl.col(ORDER).rank("dense"))
    cases = frame.drop(_TIME, _TIE)
    spec = replace(_adapted_to_log(live, cases), test_share=share)
    return RetrainingData(_read_frame(cases, spec, live), spec, frame.select(_TIME, _TIE), remarks)


def _adapted_to_log(live: Model, cases: pl.DataFrame) -> Spec:
    """Adapt the options to logged cases, which are mature, are the whole population, and split by arrival order."""
    live_spec = live.provenance.spec
    used = {fold(variable.name) for variable in live.schema.variables if variable.formula}
    formulas = zip(live_spec.derive, definitions(live_spec), strict=True)
    grouped = live_spec.group is not None and fold(live_spec.group) in {*used, *map(fold, cases.columns)}
    spec = replace(
        live_spec,
        derive=tuple(text for text, (name, _) in formulas if fold(name) in used),
        time=ORDER,
        group=live_spec.group if grouped else None,
        ignore=(*live_spec.ignore, *filter(None, [live_spec.time])),
        label_delay=None,
        where=None,
        reading=ReadOptions(date_order=live_spec.reading.date_order),
    )
    return adapted_to_columns(spec, cases)


def _labelled_cases(log: CaseLog, period: Period) -> tuple[pl.DataFrame, list[str]]:
    """Read the log's cases with outcomes, in time order. Skip versions whose declined cases lack outcomes."""
    surveys = {version: coverage_of(log, version, period) for version in log.versions}
    if not any(coverage["labelled"] for coverage in surveys.values()):
        raise NotFoundError(
            f"no case of {log.model.name} in the log has an outcome that counts; add some with `breakeven outcomes`"
        )
    selective = [version for version, coverage in surveys.items() if coverage.selective]
    grouped, frames, any_unapproved = any(coverage["grouped"] for coverage in surveys.values()), [], False
    for version in (version for version in surveys if version not in selective):
        for page in log.pages(version, period, inputs=True):
            table, cases = training_table(log, page, grouped=grouped)
            any_unapproved |= cases["chosen"].ne_missing(log.terms(version).approving).any()
            frames.append(table.hstack(cases.select(**{WEIGHT: "weight", _TIME: "time", _TIE: "tie"})))
    if not any_unapproved:
        raise _approved_only_error("in the log, the declined cases lack the outcomes that the others have")
    frame = pl.concat(frames).sort(_TIME, _TIE, maintain_order=True)
    remarks = [f"version {version}'s cases are left out, as its declined cases lack outcomes" for version in selective]
    return frame.with_columns(pl.struct(_TIME, _TIE).rle_id().cast(pl.Int64).alias(ORDER)), remarks


def _approved_only_error(finding: str) -> InputError:
    return InputError(
        f"{finding}. A model that learns from approved cases alone never sees what it should decline, and tests as if "
        f"that were free. {EXPLORE_HINT}, and retrain once those have outcomes. If only bad outcomes are reported, "
        "give `policy` --label-delay and --assume too"
    )


def _read_frame(frame: pl.DataFrame, spec: Spec, live: Model) -> Table:
    """Read a frame, giving each column the type that it has in the live version, whatever its values look like."""
    derived = [f.name for f in live.schema.features if f.kind == "category" and f.name not in live.encoder.inputs]
    reading = ReadOptions(
        categorical=(*_category_inputs(live), *derived),
        numeric=tuple(live.encoder.number_readers),
        date_order=spec.reading.date_order,
    )
    return read_dataset(frame, replace(spec, reading=reading))


def _category_inputs(live: Model) -> list[str]:
    return [name for name in live.encoder.codes if live.schema.variable(name).kind != "boolean"]


def _as_logged(source: RetrainingData, live: Model, logged: pl.DataFrame) -> pl.DataFrame:
    """Convert a table's cases to the columns and types of the logged cases, ordered before all of those."""
    spec = source.spec
    cases = read_cases(source.table, spec, live.classes)
    everyone = np.arange(len(cases.rows))
    weights = read_labelled(cases, spec, live.classes, live.policy).population_weights(everyone, spec.prevalence)
    order = everyone if spec.time is None else cases.table.times(cases.column(spec.time, "time").name).rank("dense")
    headers, columns = {fold(name): name for name in cases.table.frame.columns}, []
    for name, kind in logged.drop(spec.target, WEIGHT, ORDER, _TIME, _TIE).schema.items():
        if fold(name) in headers:
            column = cases.table.frame[headers[fold(name)]].alias(name)
            plain = kind == pl.String and (column.dtype.is_numeric() or column.dtype == pl.Boolean)
            columns.append(level_keys(column) if plain else column.cast(kind, strict=False))
    return pl.DataFrame(columns).with_columns(
        pl.Series(spec.target, live.classes).gather(cases.classes),
        pl.Series(WEIGHT, weights),
        pl.Series(ORDER, order).cast(pl.Int64) - len(everyone) - 1,
    )
