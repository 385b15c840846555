"""`breakeven list`, `show`, `promote` and `rollback`. These read manifests, never arrays."""

from typing import Annotated, TypedDict

import tomli_w
from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.summary import show_version
from breakeven.decisions.figures import Figure
from breakeven.errors import DamagedError
from breakeven.options.config import config_of
from breakeven.registry.catalog import Registry
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import figure, percent

app = Typer()

Reason = Annotated[str, Option(metavar="TEXT", help="Why; kept in the release history.")]


class ListedVersion(TypedDict, total=False):
    """One that cannot be read has only its `version` and the `error`."""

    version: int
    error: str
    created: str
    chosen: str
    threshold: Figure
    auc: Figure
    savings: Figure


class ListedModel(TypedDict):
    name: str
    live: int | None
    versions: list[ListedVersion]


@app.command("list")
def list_models(registry: options.RegistryOption = options.DEFAULT_REGISTRY, as_json: options.AsJson = False) -> None:
    """List the models and their versions."""
    catalog = Registry(registry)
    models: list[ListedModel] = [
        {
            "name": name,
            "live": catalog.live(name),
            "versions": [_line(catalog, name, n) for n in catalog.versions(name)],
        }
        for name in catalog.names()
    ]
    if as_json:
        print_json({"models": models})
        return
    if not models:
        say(f"The registry {registry} holds no model; run `breakeven train` or `breakeven demo`.")
        return
    rows = []
    for model in models:
        for line in model["versions"]:
            version = f"{line['version']}{' (live)' if line['version'] == model['live'] else ''}"
            if "error" in line:
                rows.append([model["name"], version, line["error"]])
            else:
                figures = figure(line["threshold"]), figure(line["auc"], 3), percent(line["savings"])
                rows.append([model["name"], version, line["created"], line["chosen"], *figures])
    print_table(("model", "version", "created", "classifier", "threshold", "test AUC", "savings"), rows, text_columns=4)


@app.command()
def show(
    name: options.Name = None,
    version: options.Version = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
    config: Annotated[bool, Option("--config", help="Print its options, as a file for train --config.")] = False,
) -> None:
    """Show a version: its columns, candidates, coefficients, policy, test figures and releases."""
    catalog = Registry(registry)
    if config:
        _show_config(catalog.manifest(catalog.resolve(name), version), as_json)
    else:
        show_version(catalog, catalog.resolve(name), version, as_json=as_json, full=True)


@app.command()
def promote(
    version: Annotated[int, Option("--version", min=1, metavar="N", help="The version to release.")],
    name: options.Name = None,
    reason: Reason = "",
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Make a version live. Running servers follow within seconds."""
    catalog = Registry(registry)
    catalog.promote(name := catalog.resolve(name), version, reason)
    _announce(name, version, as_json)


@app.command()
def rollback(
    name: options.Name = None,
    reason: Reason = "",
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Go back to the release before the live one. Each call goes one further."""
    catalog = Registry(registry)
    _announce(name := catalog.resolve(name), catalog.rollback(name, reason), as_json)


def _show_config(manifest: Manifest, as_json: bool) -> None:
    training = manifest.training
    config = {"name": manifest.name, **config_of(training.spec, "import" if training.imported else "train")}
    if training.test_data is not None:
        # Its path is not stored. Without the key, the file would silently train another model.
        config["test"] = f"<the path of {training.test_data.name or 'the test rows'}>"
    if as_json:
        print_json(config)
    else:
        print(tomli_w.dumps(config), end="")


def _announce(name: str, version: int, as_json: bool) -> None:
    if as_json:
        print_json({"model": name, "version": version})
    else:
        say(f"{name} version {version} is live.")


def _line(catalog: Registry, name: str, version: int) -> ListedVersion:
    try:
        manifest = catalog.manifest(name, version)
    except DamagedError as error:
        return {"version": version, "error": error.message}
    metrics = manifest.metrics
    return {
        "version": version,
        "created": manifest.created,
        "chosen": manifest.training.chosen,
        "threshold": metrics["threshold"],
        "auc": metrics["auc"],
        "savings": metrics["cost"]["savings"],
    }
