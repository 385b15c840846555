"""Labelled cases as a table to train or compare on."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from breakeven.errors import InputError, NotFoundError
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period, written
from breakeven.log.survey import survey
from breakeven.log.tabulate import training_table
from breakeven.model.model import Model
from breakeven.options.exported import SELECTIVE, WEIGHT
from breakeven.tables import append_columns, write_table


@dataclass(frozen=True)
class Exported:
    """`rows` were written, of which the `selective` ones lack the cases that were turned away beside them.

    The other counts are of what was left out, by cause.
    """

    model: str
    rows: int
    target: str
    weighted: bool
    selective: int
    young: int
    unlabelled: int
    without_the_fields: int
    of_removed_versions: int


def export(log: CaseLog, period: Period, output: str, *, details: bool = False) -> Exported:
    """The model's fields and the outcome, from the cases of every version that was sent those fields.

    What was decided is left out unless `details`, because `train` would take it for a feature.
    """
    model = log.model
    surveys = {version: survey(log, version, period) for version in log.versions()}
    partial = {version for version, own in surveys.items() if own.coverage.selective or own.unexplorable}
    weighted, grouped = (any(getattr(own, name) for own in surveys.values()) for name in ("weighted", "grouped"))
    # The column also tells `retrain` that these options, which are for the user's own tables, do not apply.
    weighted |= bool(model.provenance.spec.weight or model.provenance.spec.prevalence)
    numbers = log.log.versions(model.name)
    removed = sum(log.scanner.count_of_others(model.name, own, log.origin(own), period) for own in numbers)
    lacking = selective = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal lacking, selective
        found = False
        for version in surveys:
            for page in log.pages(version, period, inputs=True):
                table, cases = training_table(model, page, grouped=grouped)
                lacking += page["label"].count() - len(table)
                selective += len(table) * (version in partial)
                table = table.with_columns(cases["weight"].alias(WEIGHT)) if weighted else table
                table = table.with_columns(pl.lit(version in partial).alias(SELECTIVE)) if partial else table
                if len(table):
                    found = True
                    yield append_columns(table, _details(model, cases))[0] if details else table
        if lacking and not found:
            raise InputError(f"no labelled decision has the fields of version {model.version}; give another --version")
        if removed and not found:
            raise NotFoundError(
                f"no decision of the registry's versions of {model.name} has an outcome; "
                f"--include-removed also takes the {removed:,} of versions that have left it"
            )
        if not found:
            old = " that is as old as the label delay" if young else ""
            raise NotFoundError(f"no decision of {model.name}{old} has an outcome; add some with `breakeven outcomes`")

    young = sum(own.young for own in surveys.values())
    rows = write_table(frames(), output)
    unlabelled = max(sum(own.cases for own in surveys.values()) - young - rows - lacking, 0)
    target = model.provenance.spec.target
    return Exported(model.name, rows, target, weighted, selective, young, unlabelled, lacking, removed)


def _details(model: Model, cases: pl.DataFrame) -> pl.DataFrame:
    details = cases.select(
        "decision_id",
        pl.Series("decided_at", map(written, cases["decided_at"]), pl.String),
        "version",
        probability=pl.col("prediction").str.json_decode(pl.Struct({"probability": pl.Float64})).struct[0],
        decided="chosen",
    )
    return details if model.schema.identifier else details.insert_column(0, cases["caller_id"].alias("id"))
