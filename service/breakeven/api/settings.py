"""What a server is told at start. Workers receive it as JSON."""

from dataclasses import dataclass, field

from breakeven.registry.catalog import DEFAULT_REGISTRY


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`counters` is a folder in which the workers of one server share their counts."""

    registry: str = DEFAULT_REGISTRY
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    default_model: str | None = None
    max_body_bytes: int = 64 * 2**20
    max_rows: int = 100_000
    max_in_flight: int = 512
    request_timeout: float = 60
    root_path: str = ""
    log: str | None = field(default=None, repr=False)
    log_timeout: float = 5
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    predict_keys: tuple[str, ...] = field(default=(), repr=False)
    allow_unauthenticated: bool = False
    allow_host: tuple[str, ...] = ()
    access_log: bool = False
    counters: str | None = None

    @property
    def max_result_bytes(self) -> int:
        """The most that one request's reply and log entries may take."""
        return 4 * max(self.max_body_bytes, Settings.max_body_bytes)

    @property
    def keyed(self) -> bool:
        return bool(self.api_keys or self.predict_keys)
