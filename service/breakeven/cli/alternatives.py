"""`breakeven alternatives`."""

from typing import Annotated

from typer import Option, Typer

from breakeven import progress
from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.waiting import showing_progress
from breakeven.report.wording import between, figure, fixed

app = Typer()


@app.command()
def alternatives(
    data: options.Data,
    name: options.Name = None,
    audit: Annotated[
        list[str] | None, Option(metavar="COL", help="Column whose groups to compare; by default the version's.")
    ] = None,
    as_of: options.AsOf = None,
    version: options.Version = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Look for a less discriminatory model: refit without each feature, and show the impact ratio and the cost."""
    with showing_progress("Loading the fitting libraries"):
        from breakeven.retraining.alternatives import alternatives

        result = alternatives(
            data, name, audit=audit or (), as_of=as_of, version=version, registry=registry, progress=progress.report
        )
    if as_json:
        print_json(result)
        return
    say(
        f"{result['model']} version {result['version']}, refitted and scored out of fold on {result['rows']:,} rows:",
        "",
    )
    rows = (
        (
            ", ".join(entry["without"]) or "(nothing)",
            f"{entry['column']} {entry['group']}" if entry["column"] else "",
            *(fixed(entry["adverse_impact_ratio"]), "adverse" * entry["adverse"], figure(entry["cost_per_row"])),
            *(figure(entry["extra_cost_per_row"], 3), between(entry["extra_cost_interval"], lambda x: figure(x, 3))),
            fixed(entry["auc"]),
        )
        for entry in result["alternatives"]
    )
    headers = ("without", "worst group", "impact ratio", "", "cost per row", "extra cost", "95% interval", "AUC")
    print_table(headers, rows, text_columns=2)
    advice = "To adopt one, train with --ignore for each of its features or, with --card, delete their rows."
    say("", *(f"Note: {remark}." for remark in result["remarks"]), advice)
