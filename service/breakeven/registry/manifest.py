"""The JSON document that describes a version, sealed with its own checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from breakeven.errors import DamagedError

FORMAT = 1


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def seal(manifest: Mapping[str, Any]) -> bytes:
    body = {"format": FORMAT, **manifest}
    return json.dumps(body | {"checksum": _checksum_of(body)}, indent=1, allow_nan=False).encode()


def unseal(content: bytes, path: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(content)
        if manifest["format"] > FORMAT:
            raise DamagedError(
                f"{path} is in format {manifest['format']}, but this release reads up to {FORMAT}; upgrade breakeven"
            )
        if manifest["checksum"] == _checksum_of({key: manifest[key] for key in manifest if key != "checksum"}):
            return manifest
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise DamagedError(f"{path} is damaged: it does not match its checksum. Restore it, or use another version")


def _checksum_of(body: Mapping[str, Any]) -> str:
    return checksum(json.dumps(body, sort_keys=True).encode())
