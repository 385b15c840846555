"""`breakeven list`, `show`, `promote` and `rollback`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, TypedDict

import tomli_w
from msgspec import to_builtins
from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.details import full_description, print_version_json
from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.standing import canary_note, change_lines, lists_needed
from breakeven.errors import BreakevenError, DamagedError
from breakeven.evaluation.figures import Figure
from breakeven.options.config import config_of
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Canary
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import figure, percent

if TYPE_CHECKING:
    from breakeven.registry.releases import Released

app = Typer()

Reason = Annotated[str, Option(metavar="TEXT", help="The reason for the change, kept in the release history.")]


class ListedVersion(TypedDict, total=False):
    """A version as `list` shows it. A damaged one has only `version` and `error`."""

    version: int
    error: str
    created: str
    chosen: str
    threshold: Figure
    auc: Figure
    savings: Figure
    booked_only: bool  # Whether the test figures are of booked loans only.


class ListedModel(TypedDict):
    name: str
    live: int | None
    canary: Canary | None
    versions: list[ListedVersion]


@app.command("list")
def list_models(registry: options.RegistryOption = options.DEFAULT_REGISTRY, as_json: options.AsJson = False) -> None:
    """List the models and their versions."""
    catalog = Registry(registry)
    models = [_listed_model(catalog, name) for name in catalog.names()]
    if as_json:
        print_json({"models": to_builtins(models)})
        return
    if not models:
        say(f"The registry {registry} holds no model; run `breakeven train` or `breakeven demo`.")
        return
    rows = []
    for model in models:
        marks = {model["live"]: " (live)"}
        if canary := model["canary"]:
            marks[canary.version] = f" (canary, {percent(canary.share)})"
        for line in model["versions"]:
            version = f"{line['version']}{marks.get(line['version'], '')}"
            if "error" in line:
                rows.append([model["name"], version, line["error"]])
            else:
                mark = "*" * line["booked_only"]
                figures = figure(line["threshold"]), figure(line["auc"], 3) + mark, percent(line["savings"]) + mark
                rows.append([model["name"], version, line["created"], line["chosen"], *figures])
    print_table(("model", "version", "created", "classifier", "threshold", "test AUC", "savings"), rows, text_columns=4)
    if any(line.get("booked_only") for model in models for line in model["versions"]):
        say("", "* On booked loans only, so not comparable with a figure for all applicants.")


@app.command()
def show(
    name: options.Name = None,
    version: options.Version = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
    config: Annotated[bool, Option("--config", help="Print the version's options as a train --config file.")] = False,
) -> None:
    """Show a version: its columns, candidates, coefficients, policy, test figures and releases."""
    catalog = Registry(registry)
    if config:
        _show_config(catalog.manifest(catalog.resolve(name), version), as_json)
    elif as_json:
        print_version_json(catalog, catalog.resolve(name), version, just_published=False)
    else:
        say(*full_description(catalog, catalog.manifest(catalog.resolve(name), version)))


@app.command()
def promote(
    version: Annotated[
        int | None, Option("--version", min=1, metavar="N", help="The version to release; by default, the canary.")
    ] = None,
    name: options.Name = None,
    share: Annotated[
        float, Option("--share", metavar="SHARE", help="Share of requests to answer. Under 1, the version is a canary.")
    ] = 1,
    force: options.Force = None,
    reason: Reason = "",
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Make a version live, and show what changes. Running servers follow within seconds."""
    from breakeven.registry.releases import promote

    released = promote(name, version=version, share=share, force=bool(force), reason=reason, registry=registry)
    _show_release(released, Registry(registry), as_json)


@app.command()
def rollback(
    name: options.Name = None,
    reason: Reason = "",
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """End the canary, or else go back to the release before the live one. Each call goes one release further back."""
    from breakeven.registry.releases import rollback

    _show_release(rollback(name, reason=reason, registry=registry), Registry(registry), as_json)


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


def _show_release(released: "Released", registry: Registry, as_json: bool) -> None:
    if as_json:
        print_json(to_builtins(released))
        return
    if released.changes:
        say(*change_lines(released.changes), "")
    say(f"{released.model} version {released.version} is live.")
    if released.canary:
        say(canary_note(released.model, released.canary))
    # The release succeeded, and must not seem to have failed.
    with suppress(BreakevenError):
        newest = released.canary.version if released.canary else released.version
        say(*lists_needed(registry, registry.manifest(released.model, newest)))


def _listed_model(catalog: Registry, name: str) -> ListedModel:
    live, canary = catalog.released(name)
    versions = [_listed_version(catalog, name, number) for number in catalog.versions(name)]
    return {"name": name, "live": live, "canary": canary, "versions": versions}


def _listed_version(catalog: Registry, name: str, version: int) -> ListedVersion:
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
        "booked_only": "inferred_rows" in manifest.threshold,
    }
