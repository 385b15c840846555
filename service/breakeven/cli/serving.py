"""`breakeven serve`."""

from dataclasses import replace

from typer import Typer

from breakeven.api.settings import Settings
from breakeven.cli import options
from breakeven.options.declaration import declared

app = Typer()


@app.command()
@options.expanded("settings", [*declared(Settings)], Settings, "BREAKEVEN_")
def serve(settings: Settings, registry: options.RegistryOption = options.DEFAULT_REGISTRY) -> None:
    """Serve every model's live version over HTTP."""
    from breakeven.api import run
    from breakeven.api.server.keys import read_keys

    api_keys = read_keys("BREAKEVEN_API_KEYS", settings.api_keys_file, "--api-keys-file")
    predict_keys = read_keys("BREAKEVEN_PREDICT_KEYS", settings.predict_keys_file, "--predict-keys-file")
    run.serve(replace(settings, registry=registry, api_keys=api_keys, predict_keys=predict_keys))
