"""`breakeven demo`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from breakeven.api.settings import Settings
from breakeven.cli import options
from breakeven.cli.display import progress_display, say
from breakeven.cli.summary import show_version
from breakeven.registry.catalog import Registry

app = Typer()

DATA = Path(__file__).parent.parent / "data" / "german_credit.csv"


@app.command()
def demo(
    port: Annotated[
        int, Option(envvar="BREAKEVEN_PORT", min=1, max=65535, help="The port to listen on.")
    ] = Settings.port,
    serve: Annotated[bool, Option(help="Serve the model once it is trained.")] = True,
    log: Annotated[str, Option(metavar="PATH_OR_URL", help="Where to log the decisions.")] = "decisions.db",
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
) -> None:
    """Train on the bundled German credit data, where a default loses 1 and a repaid loan earns 0.25, and serve."""
    with progress_display() as progress:
        progress("Loading the fitting libraries", 0, 1)
        from breakeven.training.train import train

        model = train(
            DATA, target="creditability", positive="bad", cost_fp=0.25, cost_fn=1, registry=registry, progress=progress
        )
    show_version(Registry(registry), model.name, model.version, as_json=False)
    if serve:
        from breakeven.api import run

        address, body = f"http://{Settings.host}:{port}", json.dumps({"rows": [model.example()]})
        say("", f"Serving until Ctrl-C, and logging each decision. Open {address}, or in another terminal run:", "")
        say(f"curl {address}/predict -d {shlex.quote(body)}", "")
        sys.stdout.flush()
        run.serve(Settings(registry=registry, port=port, default_model=model.name, log=log))
