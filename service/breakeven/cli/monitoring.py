"""`breakeven compare`, `outcomes`, `export` and `purge`."""

from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.features.text import fold
from breakeven.registry.catalog import Registry
from breakeven.report.wording import between, figure, percent

if TYPE_CHECKING:
    from breakeven.analysis.compare import Comparison

app = Typer()

Log = Annotated[
    str, Option("--log", envvar="BREAKEVEN_LOG", metavar="PATH_OR_URL", help="The decision log that `serve` writes.")
]

_WHEN = "a date, a time, or an age such as 90d, 12h or 30min."


@app.command()
@options.with_terms("weight", "prevalence")
@options.with_reading
def compare(
    *,
    data: options.Data,
    name: options.Name = None,
    baseline: Annotated[int | None, Option(min=1, metavar="N", help="By default, the live version.")] = None,
    candidate: Annotated[int | None, Option(min=1, metavar="N", help="By default, the newest version.")] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The labels; by default as in training.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Rows that share a value are not independent.")] = None,
    terms: options.Given,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Run two versions on the same labelled rows, and give the difference in cost with its interval."""
    from breakeven.analysis.compare import compare

    result = compare(
        data,
        name,
        baseline=baseline,
        candidate=candidate,
        target=target,
        group=group,
        reading=reading,
        registry=registry,
        **terms,
    )
    (print_json if as_json else _show_comparison)(result)


@app.command()
@options.with_reading
def outcomes(
    *,
    data: options.Data,
    log: Log,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Label only this model's decisions.")] = None,
    id: Annotated[str | None, Option(metavar="COL", help="A column of your own ids, in place of decision_id.")] = None,
    label: Annotated[str | None, Option(metavar="COL", help="What really happened; by default, label.")] = None,
    taken: Annotated[str | None, Option(metavar="COL", help="What you did in its place; by default, taken.")] = None,
    skip_unknown: Annotated[bool, Option("--skip-unknown", help="Pass over ids that are not in the log.")] = False,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Record late labels from a table of decision_id and label. Safe to repeat; a new label corrects the old."""
    from breakeven.monitoring.log import DecisionLog
    from breakeven.monitoring.outcomes import record_outcomes
    from breakeven.tables import read_table

    catalog, key = Registry(registry), id or "decision_id"
    table = read_table(data, reading, expect=[key, label or taken or "label"], codes=[key])
    key = table.find(key, "--id" if id else "give --id for a column of your own ids, since")
    columns, headers = {"id" if id else "decision_id": key}, set(map(fold, table.frame.columns))
    if taken or "taken" in headers:
        columns["taken"] = table.find(taken or "taken", "--taken")
    if label or "label" in headers or "taken" not in columns:
        columns["label"] = table.find(label or "label", "--label")
    rows = table.frame.select(**{field: table.frame[name] for field, name in columns.items()}).to_dicts()
    with closing(DecisionLog(log)) as decisions, table.naming_lines():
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
    version: Annotated[int | None, Option(min=1, metavar="N", help="Whose fields; by default the live one's.")] = None,
    since: Annotated[str | None, Option(metavar="WHEN", help=f"Decisions from then on: {_WHEN}")] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Decisions before then.")] = None,
    details: Annotated[bool, Option("--details", help="Add each decision's ids, time and result.")] = False,
    include_removed: Annotated[
        bool, Option("--include-removed", help="Also take the decisions of versions that have left the registry.")
    ] = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Write the decisions that have an outcome as a table that `train` and `compare` take."""
    from breakeven.monitoring import export as exporting
    from breakeven.monitoring.log import DecisionLog
    from breakeven.monitoring.periods import read_period
    from breakeven.registry.versions import load

    model, period = load(name, registry=registry, version=version), read_period(since, until)
    with closing(DecisionLog(log)) as decisions:
        result = exporting.export(
            decisions, Registry(registry), model, period, output, details=details, include_removed=include_removed
        )
    if as_json:
        print_json(asdict(result))
        return
    say(f"Wrote {result.rows:,} labelled decisions to {output}, with the outcome in column {result.target}.")
    if result.unlabelled:
        say(f"{result.unlabelled:,} have no outcome. If those are mostly the declined cases, this table is biased.")
    if result.without_the_fields:
        say(f"{result.without_the_fields:,} are left out, as their version had other fields or kinds of value.")
    if result.of_removed_versions:
        say(f"{result.of_removed_versions:,} are of versions that have left the registry; see --include-removed.")


@app.command()
def purge(
    log: Log,
    before: Annotated[
        str | None, Option(metavar="WHEN", help=f"Delete the decisions made before then: {_WHEN}")
    ] = None,
    id: Annotated[list[str] | None, Option("--id", metavar="ID", help="Erase a case, by your id. Repeatable.")] = None,
    group: Annotated[list[str] | None, Option(metavar="VALUE", help="Erase a customer. Repeatable.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Only this model's; by default all.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count them, and delete nothing.")] = False,
    vacuum: Annotated[bool, Option(help="Rewrite a SQLite file after an erasure. Servers wait meanwhile.")] = True,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Delete decisions, with their outcomes and stored answers. Servers may keep running."""
    from breakeven.monitoring.purge import purge

    result = purge(
        log, before=before, id=id or (), group=group or (), name=name, dry_run=dry_run, vacuum=vacuum, registry=registry
    )
    if as_json:
        print_json(result)
        return
    done = f"Would delete {result['would_delete']:,}" if dry_run else f"Deleted {result['deleted']:,}"
    say(f"{done} decisions made before {result['before']}." if before else f"{done} decisions.")
    if others := result.get("without_group"):
        say(f"{others:,} others were logged with no group. If any of them is this customer's, erase it by --id.")


def _show_comparison(result: "Comparison") -> None:
    say(f"{result['model']} on {result['rows']:,} rows, of which {result['changed']:,} are decided differently", "")
    rows = [
        [
            f"{side['version']} ({name})",
            figure(side["threshold"]),
            figure(side["cost"]["per_row"]),
            percent(side["cost"]["savings"]),
            figure(side["auc"], 3),
            figure(side["log_loss"]),
        ]
        for name, side in (("baseline", result["baseline"]), ("candidate", result["candidate"]))
    ]
    print_table(("version", "threshold", "cost per row", "savings", "AUC", "log loss"), rows)
    difference, cheaper = result["difference"], result["cheaper"]
    say(
        "",
        f"Candidate less baseline: {figure(difference['per_row'])} per row "
        f"(95% interval {between(difference['per_row_interval'])}).",
        f"Version {result[cheaper]['version']} is cheaper." if cheaper else "These rows cannot tell the two apart.",
        *(f"Note: {remark}." for remark in result["remarks"]),
    )
