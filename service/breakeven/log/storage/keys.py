"""How an idempotency key is spelled in the log. Importing this loads no database library."""

import re
from hashlib import sha256

# A structured field's string (RFC 8941), which is how the IETF draft writes a key. Its content is not quoted again.
_QUOTED = re.compile(r'"(?!\\")((?:[^"\\]|\\["\\])+)"')


def unquote_key(header: str) -> str:
    r"""Return the idempotency key in a header, without any quotes and escapes.

    >>> print(*map(unquote_key, ['k', '"k"', r'"a\\b\"c"', '"a"b"']))
    k k a\b"c "a"b"
    """
    return re.sub(r"\\(.)", r"\1", match[1]) if (match := _QUOTED.fullmatch(header)) else header


def tombstone_key(header: str) -> str:
    """Return the digest that replaces an erased key, since callers may use a customer's id as the key."""
    # No header can hold a tab, so no key is mistaken for a tombstone.
    return f"erased\t{sha256(unquote_key(header).encode()).hexdigest()}"


def spellings(key: str) -> tuple[str, str, str]:
    """Return the forms in which a key may be stored, in rising priority. Release 0.2.0 stored the quotes too."""
    escaped = key.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"', key, tombstone_key(key)
