"""`breakeven outcomes`, `export` and `purge`."""

from contextlib import closing
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say
from breakeven.cli.waiting import showing_progress
from breakeven.features.text import fold
from breakeven.options.exported import WEIGHT
from breakeven.registry.catalog import Registry

app = Typer()

Log = Annotated[
    str, Option("--log", envvar="BREAKEVEN_LOG", metavar="PATH_OR_URL", help="The decision log that `serve` writes.")
]

_WHEN = "a date, a time, or an age such as 90d, 12h or 30min."
Since = Annotated[str | None, Option(metavar="WHEN", help=f"Use the log's cases from this time on: {_WHEN}")]
Until = Annotated[str | None, Option(metavar="WHEN", help="Use the log's cases before this date, time or age.")]


@app.command()
@options.with_reading
def outcomes(
    *,
    data: options.Data,
    log: Log,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Label only this model's decisions.")] = None,
    id: Annotated[str | None, Option(metavar="COL", help="A column of your own ids, in place of decision_id.")] = None,
    label: Annotated[str | None, Option(metavar="COL", help="Column of outcomes; by default, label.")] = None,
    taken: Annotated[
        str | None, Option(metavar="COL", help="Column of actions really taken; by default, taken.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="TEXT", help="Who reports these, such as chargeback; by default, the column source.")
    ] = None,
    skip_unknown: Annotated[bool, Option("--skip-unknown", help="Skip ids that are not in the log.")] = False,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Record late labels from a table of decision_id and label. Safe to repeat; a new label corrects the old."""
    with showing_progress("Recording outcomes"):
        import polars as pl

        from breakeven.log.outcomes import record_outcomes
        from breakeven.log.storage.decision_log import DecisionLog
        from breakeven.tables import read_table

        catalog, key = Registry(registry), id or "decision_id"
        table = read_table(data, reading, expect=[key, label or taken or "label"], codes=[key])
        key = table.find(key, "--id" if id else "give --id for a column of your own ids, since")
        columns, headers = {"id" if id else "decision_id": key}, set(map(fold, table.frame.columns))
        for part, column in (("taken", taken), ("withdrawn", None), ("source", None)):
            if column or part in headers:
                columns[part] = table.find(column or part, f"--{part}")
        if label or "label" in headers or not columns.keys() & {"taken", "withdrawn"}:
            columns["label"] = table.find(
                label or "label", "--label" if label else "give --label for the outcomes, since"
            )
        frame = table.frame.select(**{field: table.frame[name] for field, name in columns.items()})
        frame = frame.with_columns(
            pl.col("^source$").cast(pl.String) if source is None else pl.lit(source).alias("source")
        )
        rows = frame.to_dicts()
        with closing(DecisionLog(log)) as decisions, table.locating_errors():
            counts = record_outcomes(decisions, catalog, rows, model=name, skip_unknown=skip_unknown)
    if as_json:
        print_json(counts)
    else:
        say(f"Outcomes: {', '.join(f'{number:,} {what}' for what, number in counts.items())}.")


@app.command()
def export(
    output: Annotated[str, Option(metavar="FILE", help="A .csv, .parquet or .jsonl file to write.")],
    log: Log,
    name: options.Name = None,
    version: options.Version = None,
    since: Since = None,
    until: Until = None,
    details: Annotated[bool, Option("--details", help="Add each decision's ids, time and result.")] = False,
    include_removed: Annotated[
        bool, Option("--include-removed", help="Include the decisions of versions that have left the registry.")
    ] = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Write the cases that have an outcome, with one version's fields, as a table that `train` and `compare` take."""
    with showing_progress("Exporting"):
        from breakeven.log import export as exporting
        from breakeven.log.cases import open_cases
        from breakeven.log.periods import read_period
        from breakeven.registry.versions import load

        model, period = load(name, registry=registry, version=version), read_period(since, until)
        with open_cases(log, Registry(registry), model, include_removed=include_removed) as cases:
            result = exporting.export(cases, period, output, details=details)
    if as_json:
        print_json(asdict(result))
        return
    say(f"Wrote {result.rows:,} labelled cases to {output}, with the outcome in column {result.target}.")
    if result.weighted:
        say(f"Column {WEIGHT} says how many cases each row stands for; `train` and `compare` weight by it.")
    if result.selective:
        say(f"{result.selective:,} are from versions whose declined cases lack outcomes, so `compare` names no winner.")
    if result.young:
        say(f"{result.young:,} are left out, as they are younger than the label delay.")
    if result.unlabelled:
        say(f"{result.unlabelled:,} have no outcome that counts.")
    if result.without_the_fields:
        say(f"{result.without_the_fields:,} are left out, as their version had other fields or kinds of value.")
    if result.of_removed_versions:
        say(f"{result.of_removed_versions:,} are of versions that have left the registry; see --include-removed.")


@app.command()
def purge(
    log: Log,
    before: Annotated[
        str | None, Option(metavar="WHEN", help=f"Delete the decisions made before this time: {_WHEN}")
    ] = None,
    id: Annotated[list[str] | None, Option("--id", metavar="ID", help="Erase a case, by your id. Repeatable.")] = None,
    group: Annotated[list[str] | None, Option(metavar="VALUE", help="Erase a customer or group. Repeatable.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Purge only this model's decisions.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the matching decisions, and delete nothing.")] = False,
    vacuum: Annotated[bool, Option(help="Also rewrite a SQLite file, to shrink it. Decisions stop meanwhile.")] = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Delete decisions, with their outcomes, stored answers and history, while servers run.

    On SQLite, --id and --group leave no copy in the files, and wait for open readers to end.
    """
    with showing_progress("Purging"):
        from breakeven.log.purge import purge

        result = purge(
            log,
            before=before,
            id=id or (),
            group=group or (),
            name=name,
            dry_run=dry_run,
            vacuum=vacuum,
            registry=registry,
        )
    if as_json:
        print_json(result)
        return
    done = f"Would delete {result['would_delete']:,}" if dry_run else f"Deleted {result['deleted']:,}"
    say(f"{done} decisions made before {result['before']}." if before else f"{done} decisions.")
    if cases := result.get("history"):
        say(f"{cases:,} cases {'would leave' if dry_run else 'have left'} the history that windows read.")
    for remark in result.get("remarks", ()):
        say(f"Warning: {remark}.")
    if others := result.get("without_group"):
        say(f"{others:,} others were logged with no group. If any of them is this customer's, erase it by --id.")
