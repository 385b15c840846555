"""`breakeven train` and `breakeven import`."""

import os
from typing import Annotated, Any

from typer import Argument, Option, Typer

from breakeven import progress
from breakeven.cli import options
from breakeven.cli.details import print_version_json
from breakeven.cli.summary import show_summary
from breakeven.cli.waiting import showing_progress
from breakeven.errors import InputError, option
from breakeven.options.config import read_config
from breakeven.options.declaration import declared
from breakeven.options.reading import ReadOptions
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry

app = Typer()

# None stands for "not given", so that a default cannot override the config file.
Config = Annotated[str | None, Option(metavar="FILE.toml", help="File of options, by Python keyword. Flags win.")]
Test = Annotated[
    str | None, Option(metavar="FILE", help="Test on this file, and train on all of DATA.", rich_help_panel="Testing")
]
Promote = Annotated[bool | None, Option(help="Make the new version live. A name's first version always is.")]
NewRegistry = Annotated[
    str | None,
    Option(envvar="BREAKEVEN_REGISTRY", metavar="DIR", help="Where models are kept.", show_default=DEFAULT_REGISTRY),
]


@app.command(cls=options.ByTopic)
@options.with_spec("train")
def train(
    *,
    data: options.Data,
    spec: options.Given,
    test: Test = None,
    earlier: options.Earlier = None,
    config: Config = None,
    name: options.NewName = None,
    promote: Promote = None,
    force: options.Force = None,
    registry: NewRegistry = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit classifiers, take the cutoff from the costs, test once, and store a version."""
    keywords = _keywords(
        "train", config, **spec, test=test, earlier=earlier, name=name, promote=promote, force=force, registry=registry
    )
    # If this process is killed, joblib's resource tracker outlives it to clean up, and would warn of what it removes.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    with showing_progress("Loading the fitting libraries"):
        from breakeven.training.train import train

        model = train(data, progress=progress.report, **keywords)
    _show(Registry(keywords["registry"]), model.name, model.version, as_json)


@app.command("import", cls=options.ByTopic)
@options.with_spec("import")
def import_(
    *,
    model_file: Annotated[
        str | None,
        Argument(metavar="MODEL_FILE", help="A model saved by XGBoost's or LightGBM's save_model, or by joblib.dump."),
    ] = None,
    held_out: Annotated[
        str, Option(metavar="DATA", help="Labelled rows that the model never saw.", rich_help_panel="Labels and rows")
    ],
    spec: options.Given,
    # Not in the Spec, so that a config file cannot grant it.
    trust_pickle: Annotated[
        bool,
        Option(
            "--trust-pickle", help="Open a joblib or pickle file, which runs its code.", rich_help_panel="The model"
        ),
    ] = False,
    config: Config = None,
    name: options.NewName = None,
    promote: Promote = None,
    force: options.Force = None,
    registry: NewRegistry = None,
    as_json: options.AsJson = False,
) -> None:
    """Calibrate and test a model that was fitted elsewhere, or its score, and store it as a version."""
    keywords = _keywords("import", config, **spec, name=name, promote=promote, force=force, registry=registry)
    with showing_progress("Importing the model"):
        from breakeven.training.importers import import_model

        model = import_model(model_file, held_out=held_out, trust_pickle=trust_pickle, **keywords)
    _show(Registry(keywords["registry"]), model.name, model.version, as_json)


def _show(registry: Registry, name: str, version: int | None, as_json: bool) -> None:
    if as_json:
        print_version_json(registry, name, version, just_published=True)
    else:
        show_summary(registry, name, version)


def _keywords(command: str, config: str | None, **typed: Any) -> options.Given:
    """Merge the command line's options over the config file's, as keywords for the Python function."""
    keywords = {"registry": DEFAULT_REGISTRY, **({} if config is None else read_config(config, command))}
    keywords |= {name: value for name, value in typed.items() if value is not None}
    if "target" not in keywords:
        raise InputError(f"{option('target')} is required: the column to predict, here or in {option('config')}")
    reading = {name: keywords.pop(name) for name, *_ in declared(ReadOptions, command) if name in keywords}
    return {**keywords, "reading": ReadOptions(**reading)}
