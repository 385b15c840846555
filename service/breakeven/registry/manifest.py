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
    """The model's part of a manifest. `policy` and `calibration` are typed only on loading, as they need Numba."""

    classes: tuple[Label, ...]
    policy: Any
    calibration: Any
    threshold: PolicyAnalysis
    metrics: Evaluation
    training: Provenance
    schema: Schema


@dataclass(frozen=True, kw_only=True)
class Manifest(Contents):
    """A stored version's description. `format` is the one it was stored in, and `files` maps names to checksums."""

    format: int
    name: str
    version: int
    created: str
    files: dict[str, str]
    checksum: str


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def seal(contents: Contents, **header: Any) -> bytes:
    """Serialise a manifest as JSON, with a checksum of its contents."""
    body = {"format": FORMAT, **header, **msgspec.json.decode(msgspec.json.encode(contents))}
    return json.dumps(body | {"checksum": _checksum_of_json(body)}, indent=1, allow_nan=False).encode()


def unseal(content: bytes, path: str) -> Manifest:
    """Parse a manifest, verify its checksum and upgrade it to the current format."""
    try:
        manifest = json.loads(content)
        if manifest["format"] > FORMAT:
            raise DamagedError(
                f"{path} is in format {manifest['format']}, but this release reads up to {FORMAT}; upgrade breakeven"
            )
        intact = (sealed := manifest.pop("checksum")) == _checksum_of_json(manifest)
    except (ValueError, LookupError, TypeError, RecursionError):
        intact = False
    if not intact:
        raise DamagedError(f"{path} is damaged: it does not match its checksum. Restore it, or use another version")
    for earlier in range(manifest["format"], FORMAT):
        UPGRADES[earlier](manifest)
    return convert_strictly(manifest | {"checksum": sealed}, Manifest, path)


def convert_strictly(document: Any, kind: type[T], path: str) -> T:
    """Convert a JSON document to `kind`. An unknown field is refused and never skipped, since it may be a rule."""
    try:
        value = msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise DamagedError(f"{path} holds what this release cannot read ({error}); upgrade breakeven") from None
    if unknown := next(_dropped_fields(document, msgspec.to_builtins(value)), None):
        raise DamagedError(f"{path} holds the field {unknown}, which this release does not know; upgrade breakeven")
    return value


def _dropped_fields(stored: Any, read: Any) -> Iterator[str]:
    """Yield the dotted path of each field that is in `stored` but not in `read`."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            yield from (f"{key}.{inner}" for inner in _dropped_fields(value, read[key])) if key in read else [key]
    elif isinstance(stored, list) and stored and isinstance(stored[0], dict):
        for pair in zip(stored, read, strict=True):
            yield from _dropped_fields(*pair)


def _checksum_of_json(body: Any) -> str:
    return checksum(json.dumps(body, sort_keys=True).encode())
