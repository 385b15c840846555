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
    request_timeout: Annotated[
        float, _setting("REQUEST_TIMEOUT", "Close a connection that stalls for this long.", min=0.1, metavar="SECONDS")
    ] = Settings.request_timeout,
    root_path: Annotated[
        str, _setting("ROOT_PATH", "A prefix that a proxy leaves on each path.", metavar="/PREFIX")
    ] = Settings.root_path,
    log: Annotated[
        str | None, _setting("LOG", "Log every decision: to SQLite at a path, or PostgreSQL.", metavar="PATH_OR_URL")
    ] = None,
    log_timeout: Annotated[
        float, _setting("LOG_TIMEOUT", "Answer 503 if the log takes longer.", min=0.01, max=3600, metavar="SECONDS")
    ] = Settings.log_timeout,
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
    allow_host: Annotated[
        list[str] | None, _setting("ALLOW_HOST", "With no key, answer to this name too. Repeatable.", metavar="NAME")
    ] = None,
    access_log: Annotated[bool, _setting("ACCESS_LOG", "Log successful requests too.", "--access-log")] = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
) -> None:
    """Serve every model's live version over HTTP."""
    from breakeven.api.server import run
    from breakeven.api.server.keys import read_keys

    run.serve(
        Settings(
            registry=registry,
            host=host,
            port=port,
            workers=workers,
            default_model=default_model,
            max_body_bytes=max_body_bytes,
            max_rows=max_rows,
            max_in_flight=max_in_flight,
            request_timeout=request_timeout,
            root_path=root_path,
            log=log,
            log_timeout=log_timeout,
            api_keys=read_keys("BREAKEVEN_API_KEYS", api_keys_file, "--api-keys-file"),
            predict_keys=read_keys("BREAKEVEN_PREDICT_KEYS", predict_keys_file, "--predict-keys-file"),
            allow_unauthenticated=allow_unauthenticated,
            allow_host=tuple(name for names in allow_host or () for name in names.split(",") if name),
            access_log=access_log,
        )
    )
