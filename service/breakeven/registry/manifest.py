"""The JSON document that describes a version, sealed with its own checksum."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from breakeven.errors import DamagedError
from breakeven.evaluation.figures import Evaluation, PolicyAnalysis
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.model.provenance import Provenance
from breakeven.registry.formats import UPGRADES

FORMAT = 3

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Contents:
    """`policy` and `calibration` are typed by `strictly` when a Model is loaded, since their classes need Numba."""

    classes: tuple[Label, ...]
    policy: Any
    calibration: Any
    threshold: PolicyAnalysis
    metrics: Evaluation
    training: Provenance
    schema: Schema


@dataclass(frozen=True, kw_only=True)
class Manifest(Contents):
    """`format` is the one that it was stored in. `files` holds their checksums."""

    format: int
    name: str
    version: int
    created: str
    files: dict[str, str]
    checksum: str


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def seal(contents: Contents, **place: Any) -> bytes:
    body = {"format": FORMAT, **place, **msgspec.json.decode(msgspec.json.encode(contents))}
    return json.dumps(body | {"checksum": _checksum_of(body)}, indent=1, allow_nan=False).encode()


def unseal(content: bytes, path: str) -> Manifest:
    try:
        manifest = json.loads(content)
        if manifest["format"] > FORMAT:
            raise DamagedError(
                f"{path} is in format {manifest['format']}, but this release reads up to {FORMAT}; upgrade breakeven"
            )
        whole = (sealed := manifest.pop("checksum")) == _checksum_of(manifest)
    except (ValueError, LookupError, TypeError, RecursionError):
        whole = False
    if not whole:
        raise DamagedError(f"{path} is damaged: it does not match its checksum. Restore it, or use another version")
    for earlier in range(manifest["format"], FORMAT):
        UPGRADES[earlier](manifest)
    return strictly(manifest | {"checksum": sealed}, Manifest, path)


def strictly(document: Any, kind: type[T], path: str) -> T:
    """A field that this release does not know may be a rule, so it is refused and never skipped."""
    try:
        value = msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise DamagedError(f"{path} holds what this release cannot read ({error}); upgrade breakeven") from None
    if unknown := next(_lost(document, msgspec.to_builtins(value)), None):
        raise DamagedError(f"{path} holds the field {unknown}, which this release does not know; upgrade breakeven")
    return value


def _lost(stored: Any, read: Any) -> Iterator[str]:
    if isinstance(stored, dict):
        for key, value in stored.items():
            yield from (f"{key}.{inner}" for inner in _lost(value, read[key])) if key in read else [key]
    elif isinstance(stored, list) and stored and isinstance(stored[0], dict):
        for pair in zip(stored, read, strict=True):
            yield from _lost(*pair)


def _checksum_of(body: Any) -> str:
    return checksum(json.dumps(body, sort_keys=True).encode())
