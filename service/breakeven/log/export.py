"""Export the log's labelled cases as a table to train or compare on."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from breakeven.errors import InputError, NotFoundError
from breakeven.log.cases import CaseLog
from breakeven.log.coverage import coverage_of
from breakeven.log.periods import Period, format_moment
from breakeven.log.tabulate import training_table
from breakeven.model.model import Model
from breakeven.options.exported import SELECTIVE, WEIGHT, WINDOWS
from breakeven.tables import append_columns, write_table


@dataclass(frozen=True)
class Exported:
    """A summary of an export: the `rows` written, and counts of what was left out, by cause.

    The `selective` rows come from versions whose declined cases lack outcomes, so they are a biased sample.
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
    """Write the model's fields and the outcome to a table, for the labelled cases of all versions with those fields."""
    model = log.model
    coverages = {version: coverage_of(log, version, period) for version in log.versions}
    biased = {version for version, coverage in coverages.items() if coverage.selective or coverage["unexplorable"]}
    weighted, grouped = (any(coverage[count] for coverage in coverages.values()) for count in ("weighted", "grouped"))
    # A weight column also tells `retrain` not to apply these two options, which describe the user's own tables.
    # And it says that the windows' values are the logged ones, which these rows alone could not give.
    weighted |= bool(model.provenance.spec.weight or model.provenance.spec.prevalence or model.windows)
    numbers = log.log.versions(model.name)
    removed = sum(log.scanner.count_removed(model.name, number, log.origin(number), period) for number in numbers)
    checksums = " ".join(model.windows.checksums()) if model.windows else ""
    lacking = selective = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal lacking, selective
        any_rows = False
        for version in coverages:
            for page in log.pages(version, period, inputs=True):
                table, cases = training_table(log, page, grouped=grouped)
                lacking += page["label"].count() - len(table)
                selective += len(table) * (version in biased)
                table = table.with_columns(cases["weight"].alias(WEIGHT)) if weighted else table
                table = table.with_columns(pl.lit(version in biased).alias(SELECTIVE)) if biased else table
                table = table.with_columns(pl.lit(checksums).alias(WINDOWS)) if checksums else table
                if len(table):
                    any_rows = True
                    # The decisions are written only on request, because `train` would take them for features.
                    yield append_columns(table, _decision_columns(model, cases))[0] if details else table
        if lacking and not any_rows:
            raise InputError(f"no labelled decision has the fields of version {model.version}; give another --version")
        if removed and not any_rows:
            raise NotFoundError(
                f"no decision of the registry's versions of {model.name} has an outcome; "
                f"--include-removed also takes the {removed:,} of versions that have left it"
            )
        if not any_rows:
            old = " that is as old as the label delay" if young else ""
            raise NotFoundError(f"no decision of {model.name}{old} has an outcome; add some with `breakeven outcomes`")

    young = sum(coverage["young"] for coverage in coverages.values())
    rows = write_table(frames(), output)
    unlabelled = max(sum(coverage["cases"] for coverage in coverages.values()) - young - rows - lacking, 0)
    target = model.provenance.spec.target
    return Exported(model.name, rows, target, weighted, selective, young, unlabelled, lacking, removed)


def _decision_columns(model: Model, cases: pl.DataFrame) -> pl.DataFrame:
    """Return the columns that `export` adds on request: each case's ids, time, version, probability and choice."""
    details = cases.select(
        "decision_id",
        pl.Series("decided_at", map(format_moment, cases["decided_at"]), pl.String),
        "version",
        probability=pl.col("prediction").str.json_decode(pl.Struct({"probability": pl.Float64})).struct[0],
        decided="chosen",
    )
    return details if model.schema.identifier else details.insert_column(0, cases["caller_id"].alias("id"))
