"""Read a server's API keys, and check that it is not exposed without any. No message here repeats a key."""

import os
import re
from ipaddress import ip_address
from pathlib import Path

from breakeven.api.settings import Settings
from breakeven.errors import InputError


def read_keys(variable: str, file: str | None, option: str) -> tuple[str, ...]:
    """Read the API keys from an environment variable and from the file, if any, that was given to `option`."""
    keys = _parse_keys(os.environ.get(variable, ""), variable)
    if file is None:
        return keys
    try:
        lines = Path(file).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"the file given to {option} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{option} {file} is not UTF-8 text; save it as UTF-8") from None
    listed = _parse_keys("\n".join(line for line in lines if not line.lstrip().startswith("#")), f"{option} {file}")
    if not listed:
        raise InputError(f"{option} {file} holds no key; write one on each line")
    return keys + listed


def check_exposure(settings: Settings) -> None:
    """Refuse to listen beyond loopback with no key, unless that is allowed, or to give one key both roles."""
    if set(settings.api_keys) & set(settings.predict_keys):
        raise InputError("one key is both a full key and a predict key; take it out of one list")
    if not (settings.requires_key or settings.allow_unauthenticated or _is_loopback(settings.host)):
        raise InputError(
            f"--host {settings.host} can be reached from other machines, and there is no key. Set BREAKEVEN_API_KEYS "
            "or --api-keys-file, or give --allow-unauthenticated to let anyone in"
        )


def _parse_keys(text: str, source: str) -> tuple[str, ...]:
    # Spaces do not separate keys, or each word of a comment beside one would open the server.
    keys = tuple(key for part in re.split(r"[,\n]", text) if (key := part.strip()))
    for number, key in enumerate(keys, start=1):
        if not re.fullmatch(r"[!-~]+", key) or key[0] in "\"'#":
            raise InputError(
                f"key {number} of {source} must be printable ASCII with no spaces or quotes. Separate keys with "
                "commas or line ends; `openssl rand -hex 32` makes one"
            )
    return keys


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
