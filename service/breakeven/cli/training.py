"""`breakeven train` and `breakeven import`."""

import os
from typing import Annotated, Any

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import progress_display
from breakeven.cli.summary import show_version
from breakeven.registry.catalog import Registry

app = Typer()


@app.command()
@options.with_spec("train")
@options.with_reading
def train(
    *,
    data: options.Data,
    spec: options.Given,
    test: Annotated[str | None, Option(metavar="FILE", help="Test on this file, and train on all of DATA.")] = None,
    reading: Any,
    name: options.NewName = None,
    promote: options.Promote = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Fit classifiers, take the cutoff from the costs, test once, and store a version."""
    # If this process is killed, one of joblib's outlives it to clean up, and would warn of what it removes.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    with progress_display() as progress:
        progress("Loading the fitting libraries", 0, 1)
        from breakeven.training.train import train

        model = train(
            data, test=test, name=name, registry=registry, promote=promote, progress=progress, reading=reading, **spec
        )
    show_version(Registry(registry), model.name, model.version, as_json=as_json)


@app.command("import")
@options.with_spec("import")
@options.with_reading
def import_(
    *,
    model_file: Annotated[str, Argument(metavar="MODEL_FILE", help="From XGBoost's or LightGBM's save_model.")],
    held_out: Annotated[str, Option(metavar="DATA", help="Labelled rows that the model never saw.")],
    spec: options.Given,
    reading: Any,
    name: options.NewName = None,
    promote: options.Promote = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Calibrate and test an XGBoost or LightGBM model, and store it as a version."""
    from breakeven.training.importers import import_model

    model = import_model(
        model_file, held_out=held_out, name=name, registry=registry, promote=promote, reading=reading, **spec
    )
    show_version(Registry(registry), model.name, model.version, as_json=as_json)
