"""The entries of a model's release history. The last entry alone says what is live."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec


@dataclass(frozen=True)
class Canary:
    """A second live version, which answers this share of the requests."""

    version: int
    share: Annotated[float, msgspec.Meta(gt=0, lt=1)]


@dataclass(frozen=True)
class Release:
    """A history entry. `version` answers what the `canary` does not, and `forced` lists the overridden objections."""

    version: int
    action: Literal["promote", "canary", "rollback"]
    at: str
    by: str
    reason: str
    canary: Canary | None = None
    forced: tuple[str, ...] = ()


def write_release(release: Release) -> bytes:
    return msgspec.json.encode(release)


def read_release(content: bytes) -> Release:
    """Parse a history entry. Raise ValueError, LookupError or TypeError if it is damaged."""
    entry = json.loads(content)
    # Release 0.2.0 stored `canary` and `forced` inside `action`.
    flat = entry | (entry["action"] if isinstance(entry["action"], dict) else {})
    return msgspec.convert(vars(Release(**flat)), Release)


def promotion_stack(history: Iterable[Release]) -> list[int]:
    """List the promoted versions that no rollback has undone, the latest last. Canaries do not affect the list."""
    versions: list[int] = []
    for release in history:
        if versions[-1:] != [release.version]:
            versions = versions[:-1] if release.action == "rollback" else [*versions, release.version]
    return versions
