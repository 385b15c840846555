"""What a server is told at start. Workers receive it as JSON."""

from dataclasses import dataclass

from breakeven.registry.catalog import DEFAULT_REGISTRY


@dataclass(frozen=True, kw_only=True)
class Settings:
    registry: str = DEFAULT_REGISTRY
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    default_model: str | None = None
    max_body_bytes: int = 64 * 2**20
    max_rows: int = 100_000
