"""`breakeven serve`."""

from typing import Annotated, Any

from typer import Option, Typer

from breakeven.api.settings import Settings
from breakeven.cli import options

app = Typer()


def _setting(name: str, text: str, *flag: str, **more: Any) -> Any:
    return Option(*flag, envvar=f"BREAKEVEN_{name}", help=text, **more)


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
    max_in_flight: Annotated[
        int, _setting("MAX_IN_FLIGHT", "Refuse requests while this many wait in a worker.", min=1)
    ] = Settings.max_in_flight,
    log: Annotated[
        str | None, _setting("LOG", "Log every decision: to SQLite at a path, or PostgreSQL.", metavar="PATH_OR_URL")
    ] = None,
    api_keys_file: Annotated[
        str | None, _setting("API_KEYS_FILE", "Full keys, one a line; also BREAKEVEN_API_KEYS.", metavar="FILE")
    ] = None,
    predict_keys_file: Annotated[
        str | None,
        _setting("PREDICT_KEYS_FILE", "Keys that may only predict; also BREAKEVEN_PREDICT_KEYS.", metavar="FILE"),
    ] = None,
    allow_unauthenticated: Annotated[
        bool, _setting("ALLOW_UNAUTHENTICATED", "Serve beyond loopback with no key.", "--allow-unauthenticated")
    ] = False,
    access_log: Annotated[bool, _setting("ACCESS_LOG", "Log successful requests too.", "--access-log")] = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
) -> None:
    """Serve every model's live version over HTTP."""
    from breakeven.api import server
    from breakeven.api.keys import read_keys

    server.serve(
        Settings(
            registry=registry,
            host=host,
            port=port,
            workers=workers,
            default_model=default_model,
            max_body_bytes=max_body_bytes,
            max_rows=max_rows,
            max_in_flight=max_in_flight,
            log=log,
            api_keys=read_keys("BREAKEVEN_API_KEYS", api_keys_file, "--api-keys-file"),
            predict_keys=read_keys("BREAKEVEN_PREDICT_KEYS", predict_keys_file, "--predict-keys-file"),
            allow_unauthenticated=allow_unauthenticated,
            access_log=access_log,
        )
    )
