"""Gather retraining data from a table, the decision log or both, and adapt the live version's options to it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from msgspec.json import encode

from breakeven.comparison.pairs import trained_on
from breakeven.comparison.selection_bias import EXPLORE_HINT, lacks_declined
from breakeven.datasets.adaptation import adapted_to_columns, adapted_to_table
from breakeven.datasets.cases import read_cases
from breakeven.datasets.dataset import read_dataset, read_given
from breakeven.datasets.formulas import early_rows, with_formulas
from breakeven.datasets.levels import level_keys
from breakeven.datasets.population import selective_rows
from breakeven.datasets.roles import read_labelled
from breakeven.errors import InputError, NotFoundError, option
from breakeven.features.text import fold
from breakeven.log.cases import CaseLog
from breakeven.log.coverage import Coverage, coverage_of
from breakeven.log.decoded import indices_of
from breakeven.log.periods import Period, format_moment
from breakeven.log.tabulate import training_table
from breakeven.model.history import EARLY
from breakeven.model.model import Model
from breakeven.options.exported import ORDER, WEIGHT
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.retraining.shifts import latest_shift
from breakeven.tables import Precedent, Table

_TIME, _TIE = "breakeven_time", "breakeven_tie"
# Where declines have no outcomes: whether a case's label is only a placeholder, and whether the policy approved it.
NO_OUTCOME, APPROVED = "breakeven_no_outcome", "breakeven_approved"
_ARRIVAL = (_TIME, _TIE, NO_OUTCOME, APPROVED)


@dataclass(frozen=True)
class RetrainingData:
    """The rows to retrain on, and the options adapted to them, which are used to fit but never stored.

    If any rows are from the log, `arrivals` has the time, the tie-break, `NO_OUTCOME` and `APPROVED` of each, and null
    for a table's rows. With `booked`, no declined case has an outcome.
    """

    table: Table
    spec: Spec
    arrivals: pl.DataFrame | None = None
    remarks: list[str] = field(default_factory=list)
    booked: bool = False


def with_options(live: Model, **options: Any) -> Model:
    """A copy of a version whose stored options are changed for one run."""
    spec = replace(live.provenance.spec, **options)
    if options.get("as_of"):
        spec.check_as_of()
    return replace(live, provenance=replace(live.provenance, spec=spec))


def with_chosen_family(spec: Spec, live: Model) -> Spec:
    """Narrow the options to the family that the version chose, or to those of its blend."""
    compared, chosen = {entry["name"]: entry for entry in live.provenance.candidates}, live.provenance.chosen
    if chosen not in compared:
        return spec
    names = compared[chosen]["setting"] if chosen == "blend" else [chosen]
    families = tuple(compared[name]["family"] for name in names)
    return replace(spec, model=families, unpenalised=spec.unpenalised and "logistic" in families)


def from_table(data: Any, live: Model, *, recalibrating: bool = False, way_out: str | None = None) -> RetrainingData:
    """Read retraining data from a table. For `recalibrating`, rows that the live version learned from are left out.

    `way_out` replaces the advice to `retrain` for a table of booked loans.
    """
    spec = adapted_to_table(live.provenance.spec, data)
    precedent = Precedent.of_model(live)
    # Where the live version stored no century for two-digit years, the new one chooses it.
    precedent = replace(precedent, last_years={name: year for name, year in precedent.last_years.items() if year})
    table = read_given(data, spec, codes=_category_inputs(live), precedent=precedent)
    # A loan book often records the points and the grade, which must not take the place of those that rules read.
    ratings = {name for rule in live.policy.rules for name in rule.ratings}
    table = replace(table, frame=table.frame.drop(name for name in table.frame.columns if fold(name) in ratings))
    table = with_formulas(table, spec)
    cases = read_cases(table, spec, live.classes)
    weights = read_labelled(cases, spec, live.classes, live.policy).weights
    with cases.table.locating_errors():
        batch = live.encode(cases.table.frame)
        decisions = live.policy.decide(live.predictor.probabilities(batch.matrix), batch.values)
    selective = selective_rows(cases.table)
    unwanted, booked = selective, bool(selective.all()) or lacks_declined(live, decisions, weights)
    if booked and not (recalibrating and len(live.classes) == 2):
        raise _approved_only_error("these rows lack the declined cases", way_out)
    if booked:
        # The prevalence is that of all applicants. A loan that the policy would not approve was picked by someone.
        spec, unwanted = replace(spec, prevalence=None), decisions.actions != live.policy.favourable
    ids = None if spec.id is None else cases.column(spec.id, "id")
    learned = trained_on(live, batch.matrix, cases.classes, ids) if recalibrating else np.zeros_like(unwanted)
    if not (unwanted := unwanted | learned).any():
        return RetrainingData(table, spec, booked=booked)
    others = "would not approve" if booked else "cannot use, since their declined cases lack outcomes"
    reasons = ["learned from"] * bool(learned.any()) + [others] * bool((unwanted & ~learned).any())
    remark = f"left out: {unwanted.sum():,} row(s) that version {live.version} {' or '.join(reasons)}"
    if unwanted.all():
        raise InputError(f"no row is left to calibrate on ({remark}). Give cases that came later")
    kept = table.given[np.delete(np.arange(len(table.frame)), cases.rows[unwanted])]
    return RetrainingData(_read_frame(kept, spec, live), spec, remarks=[remark], booked=booked)


def from_log(log: CaseLog, period: Period, data: Any, *, recalibrating: bool) -> RetrainingData:
    """Read retraining data from the log, dropping cases before any concept drift. Rows of `data` come first."""
    live, live_spec = log.model, log.model.provenance.spec
    frame, remarks, booked = _logged_cases(log, period)
    batch = live.encode(frame)
    classes = indices_of(frame[live_spec.target], {label: index for index, label in enumerate(live.classes)})
    no_outcome = frame[NO_OUTCOME].to_numpy()
    if booked and not (no_outcome.any() or recalibrating):
        raise _approved_only_error("the log holds no declined case")
    # A rule may decline a case that the model cannot score.
    kept = (classes >= 0) & ~(no_outcome & np.any(list((batch.gaps or {}).values()), axis=0))
    if recalibrating:
        ids = frame[live.schema.identifier] if live.schema.identifier else None
        kept &= ~trained_on(live, batch.matrix, classes, ids)
    if period.since is None:
        known = np.flatnonzero(~no_outcome)
        probabilities = live.predictor.probabilities(matrix := batch.matrix[known])
        if shift := latest_shift(live.schema, matrix, probabilities, classes[known], live_spec.test_share):
            kept[: (start := int(known[shift]))] = False
            remarks.append(
                "the relationship between the features and the outcome changed at about "
                f"{format_moment(frame[_TIME][start])[:16]} UTC, so the {start:,} earlier cases are left out. "
                "--since sets the start by hand"
            )
    # Declined cases stand for a period only together with its booked ones.
    kept[: np.argmax(kept & ~no_outcome) if recalibrating else 0] = False
    frame, share = frame.filter(kept), live_spec.test_share
    # The test rows are the log's, so a column that no request carried is of no use, even if the table has it.
    optional = set(live.context.roles) - set(live.encoder.inputs)
    frame = frame.drop(column.name for column in frame if column.name in optional and not column.count())
    if data is not None:
        earlier = _as_logged(from_table(data, live, recalibrating=recalibrating), live, frame)
        # The test rows are as many as without it, so that some of the log's cases are learned from too.
        share *= len(frame) / (len(frame) + len(earlier))
        frame = pl.concat([earlier, frame], how="diagonal_relaxed").with_columns(pl.col(ORDER).rank("dense"))
    cases = frame.drop(_ARRIVAL)
    spec = replace(_adapted_to_log(live, cases), test_share=share)
    return RetrainingData(_read_frame(cases, spec, live), spec, frame.select(_ARRIVAL), remarks, booked)


def _adapted_to_log(live: Model, cases: pl.DataFrame) -> Spec:
    """Adapt the options to logged cases, which are mature, are the whole population, and split by arrival order."""
    live_spec = live.provenance.spec
    used = {fold(variable.name) for variable in live.schema.variables if variable.formula}
    formulas = zip(live_spec.derive, live_spec.definitions, strict=True)
    grouped = live_spec.group is not None and fold(live_spec.group) in {*used, *map(fold, cases.columns)}
    spec = replace(
        live_spec,
        derive=tuple(text for text, (name, _) in formulas if fold(name) in used),
        time=ORDER,
        group=live_spec.group if grouped else None,
        ignore=(*live_spec.ignore, *filter(None, [live_spec.time])),
        label_delay=None,
        as_of=None,
        where=None,
        reading=ReadOptions(date_order=live_spec.reading.date_order),
    )
    return adapted_to_columns(spec, cases)


def _logged_cases(log: CaseLog, period: Period) -> tuple[pl.DataFrame, list[str], bool]:
    """Read the log's cases in time order, with remarks, and say whether only booked ones have outcomes.

    If some versions' declined cases have outcomes, only those versions' cases with outcomes are read. Otherwise every
    version's are, together with the mature cases that were not approved.
    """
    surveys = {version: coverage_of(log, version, period) for version in log.versions}
    if not any(coverage["labelled"] for coverage in surveys.values()):
        raise NotFoundError(
            f"no case of {log.model.name} in the log has an outcome that counts; add some with `breakeven outcomes`"
        )
    approved = {version: pl.col("chosen").eq_missing(log.terms(version).approving) for version in surveys}
    representative = {version: coverage for version, coverage in surveys.items() if not coverage.selective}
    booked = not any(each.by_choice.filter(~approved[n])["labelled"].sum() for n, each in representative.items())
    if booked and (len(log.model.classes) > 2 or any(coverage["weighted"] for coverage in surveys.values())):
        raise _approved_only_error("in the log, the declined cases lack the outcomes that the others have")
    selective = [version for version in surveys if not booked and version not in representative]
    grouped, frames = any(coverage["grouped"] for coverage in surveys.values()), []
    for version in (version for version in surveys if version not in selective):
        for page in log.pages(version, period, inputs=True):
            page = page.with_columns(approved[version].alias(APPROVED), pl.lit(False).alias(NO_OUTCOME))
            page = _with_placeholders(page, log.model, surveys[version], approved[version]) if booked else page
            table, cases = training_table(log, page, grouped=grouped)
            marks = cases.select(NO_OUTCOME, APPROVED, **{WEIGHT: "weight", _TIME: "time", _TIE: "tie"})
            frames.append(table.hstack(marks))
    frame = pl.concat(frames).sort(_TIME, _TIE, maintain_order=True)
    remarks = [f"version {version}'s cases are left out, as its declined cases lack outcomes" for version in selective]
    return frame.with_columns(pl.struct(_TIME, _TIE).rle_id().cast(pl.Int64).alias(ORDER)), remarks, booked


def _with_placeholders(page: pl.DataFrame, live: Model, coverage: Coverage, approved: pl.Expr) -> pl.DataFrame:
    """Give a placeholder label to each mature case that was declined, or given a middle action that led to no outcome.

    A decline that was overridden is among them, since someone picked it. They are weighted by the share of the
    approved cases that have an outcome, so that the two keep their proportions.
    """
    counts = coverage.by_choice.filter(approved).sum().row(0, named=True)
    share = counts["labelled"] / max(counts["cases"] - counts["young"], 1)
    lacking = pl.col("mature") & ~approved & (pl.col("declined") | pl.col("label").is_null()) & (share > 0)
    return page.with_columns(
        lacking.alias(NO_OUTCOME),
        label=pl.when(lacking).then(pl.lit(encode(live.classes[0]).decode())).otherwise("label"),
        weight=pl.when(lacking).then(share).otherwise("weight"),
    )


def _approved_only_error(finding: str, way_out: str | None = None) -> InputError:
    way_out = way_out or (
        f"Give {option('calibration_only')}, or retrain on a {option('log')} that holds the declined cases. Or: "
        f"{EXPLORE_HINT}, and retrain once those have outcomes. If only bad outcomes are reported, give `policy` "
        "--label-delay and --assume too"
    )
    return InputError(
        f"{finding}. A model that learns from approved cases alone never sees what it should decline, and tests as if "
        f"that were free. {way_out}"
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
    cases = cases.without(early_rows(cases.table, spec), EARLY)
    everyone = np.arange(len(cases.rows))
    weights = read_labelled(cases, spec, live.classes, live.policy).population_weights(everyone, spec.prevalence)
    order = everyone if spec.time is None else cases.table.times(cases.column(spec.time, "time").name).rank("dense")
    headers, columns = {fold(name): name for name in cases.table.frame.columns}, []
    for name, kind in logged.drop(spec.target, WEIGHT, ORDER, *_ARRIVAL).schema.items():
        if fold(name) in headers:
            column = cases.table.frame[headers[fold(name)]].alias(name)
            plain = kind == pl.String and (column.dtype.is_numeric() or column.dtype == pl.Boolean)
            columns.append(level_keys(column) if plain else column.cast(kind, strict=False))
    return pl.DataFrame(columns).with_columns(
        pl.Series(spec.target, live.classes).gather(cases.classes),
        pl.Series(WEIGHT, weights),
        pl.Series(ORDER, order).cast(pl.Int64) - len(everyone) - 1,
    )
