"""A server's settings. Each option is also an environment variable, and workers receive them all as JSON."""

from dataclasses import dataclass
from typing import Annotated

from breakeven.options.declaration import Names, Option, Options
from breakeven.registry.catalog import DEFAULT_REGISTRY


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings(Options):
    """The options of `serve`. It holds keys, so has no `repr`. `counters` is the folder for workers' shared counts."""

    registry: str = DEFAULT_REGISTRY
    host: Annotated[str, Option("ADDRESS", "The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Option("N", "The port to listen on.", least=1, most=65535)] = 8000
    workers: Annotated[int, Option("N", "Processes; one for each core is best.", least=1)] = 1
    default_model: Annotated[str | None, Option("NAME", "The model that answers /predict.")] = None
    max_body_bytes: Annotated[int, Option("N", "Refuse a larger body.", least=1, most=2**32 - 1)] = 64 * 2**20
    max_rows: Annotated[int, Option("N", "Refuse a request with more rows.", least=1)] = 100_000
    max_in_flight: Annotated[int, Option("N", "Refuse requests while this many wait in a queue.", least=1)] = 512
    request_timeout: Annotated[float, Option("SECONDS", "Close a connection stalled this long.", least=0.1)] = 60
    root_path: Annotated[str, Option("/PREFIX", "A prefix that a proxy leaves on each path.")] = ""
    log: Annotated[str | None, Option("PATH_OR_URL", "Log every decision: to SQLite at a path, or PostgreSQL.")] = None
    log_timeout: Annotated[float, Option("SECONDS", "Answer 503 if the log takes longer.", least=0.01, most=3600)] = 5
    api_keys_file: Annotated[str | None, Option("FILE", "Full keys, one a line; also BREAKEVEN_API_KEYS.")] = None
    predict_keys_file: Annotated[str | None, Option("FILE", "Predict-only keys; also BREAKEVEN_PREDICT_KEYS.")] = None
    allow_unauthenticated: Annotated[bool, Option(None, "Serve beyond loopback with no key.")] = False
    allow_host: Annotated[Names, Option("NAME", "If there is no API key, accept this host name too.")] = ()
    access_log: Annotated[bool, Option(None, "Log successful requests too.")] = False
    api_keys: Names = ()
    predict_keys: Names = ()
    counters: str | None = None

    @property
    def max_result_bytes(self) -> int:
        """The most bytes that one request's reply and log entries may take."""
        return 4 * max(self.max_body_bytes, Settings.max_body_bytes)

    @property
    def requires_key(self) -> bool:
        return bool(self.api_keys or self.predict_keys)
