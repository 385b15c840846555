"""`breakeven report`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say
from breakeven.errors import InputError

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
    target = Path(output).resolve()
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output} must end in .html. For a PDF, print that file from a browser")
    from breakeven.registry.versions import load
    from breakeven.report.page import render

    model = load(name, registry=registry, version=version)
    page = render(model)
    try:
        with tempfile.TemporaryDirectory(prefix=".breakeven-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_text(page, encoding="utf-8")
            draft.replace(target)
    except OSError as error:
        raise InputError(
            f"cannot write {output}: {error.strerror}. Name a file in a folder that you can write"
        ) from None
    if as_json:
        print_json({"model": model.name, "version": model.version, "output": output})
    else:
        say(f"Wrote the report on {model.name} version {model.version} to {output}.")
