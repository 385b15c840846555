"""`breakeven report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say
from breakeven.cli.monitoring import Since, Until
from breakeven.cli.waiting import showing_progress
from breakeven.drafts import drafting
from breakeven.errors import InputError
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.monitoring.live.calendar import PeriodLength

app = Typer()


@app.command()
def report(
    *,
    output: Annotated[str, Option(metavar="FILE.html", help="The HTML file to write.")],
    name: options.Name = None,
    version: options.Version = None,
    log: Annotated[
        str | None, Option(metavar="PATH_OR_URL", help="Write the live report, on this log's decisions.")
    ] = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        str | None, Option(metavar="hour|day|week|month", help="Period length; by default, automatic.")
    ] = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Write a version's report, or with --log the live report: one HTML file that works offline and prints."""
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output} must end in .html. For a PDF, print that file from a browser")
    for flag, value in (("--since", since), ("--until", until), ("--by", by)):
        if value is not None and log is None:
            raise InputError(f"{flag} is for the live report; give --log too, or leave it out")
    with showing_progress("Writing the report"):
        from breakeven.registry.versions import load

        model = load(name, registry=registry, version=version)
        with drafting(output) as draft:
            if log is None:
                from breakeven.report.page import render

                page = render(model, Registry(registry).history(model.name))
                subject = f"report on {model.name} version {model.version}"
            else:
                from breakeven.report.live.page import live_report

                every, subject = cast("PeriodLength | None", by), f"live report on {model.name}"
                page = live_report(log, name, version=version, since=since, until=until, by=every, registry=registry)
            draft.write_text(page, encoding="utf-8")
    if as_json:
        print_json({"model": model.name, "version": model.version, "output": output})
    else:
        say(f"Wrote the {subject} to {output}.")
