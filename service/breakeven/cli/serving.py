"""`breakeven serve`."""

from typing import Annotated, Any

from typer import Option, Typer

from breakeven.api.settings import Settings
from breakeven.cli import options

app = Typer()


def _setting(name: str, text: str, **more: Any) -> Any:
    return Option(envvar=f"BREAKEVEN_{name}", help=text, **more)


Port = Annotated[int, _setting("PORT", "The port to listen on.", min=1, max=65535)]


@app.command()
def serve(
    host: Annotated[str, _setting("HOST", "The address to listen on.")] = Settings.host,
    port: Port = Settings.port,
    workers: Annotated[int, _setting("WORKERS", "Processes; one for each core is best.", min=1)] = Settings.workers,
    default_model: Annotated[str | None, _setting("DEFAULT_MODEL", "The model behind /predict.")] = None,
    max_body_bytes: Annotated[
        int, _setting("MAX_BODY_BYTES", "Refuse a larger body.", min=1)
    ] = Settings.max_body_bytes,
    max_rows: Annotated[int, _setting("MAX_ROWS", "Refuse a request with more rows.", min=1)] = Settings.max_rows,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
) -> None:
    """Serve every model's live version over HTTP."""
    from breakeven.api import server

    server.serve(
        Settings(
            registry=registry,
            host=host,
            port=port,
            workers=workers,
            default_model=default_model,
            max_body_bytes=max_body_bytes,
            max_rows=max_rows,
        )
    )
