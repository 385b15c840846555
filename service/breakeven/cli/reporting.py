"""`breakeven report`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say
from breakeven.drafts import drafting
from breakeven.errors import InputError
from breakeven.registry.catalog import Registry

app = Typer()


@app.command()
def report(
    *,
    output: Annotated[str, Option(metavar="FILE.html", help="The file to write.")],
    name: options.Name = None,
    version: options.Version = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Write a version's report: one HTML file that works offline and prints."""
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output} must end in .html. For a PDF, print that file from a browser")
    from breakeven.registry.versions import load
    from breakeven.report.page import render

    model = load(name, registry=registry, version=version)
    with drafting(output) as draft:
        draft.write_text(render(model, Registry(registry).history(model.name)), encoding="utf-8")
    if as_json:
        print_json({"model": model.name, "version": model.version, "output": output})
    else:
        say(f"Wrote the report on {model.name} version {model.version} to {output}.")
