"""Content negotiation. Whatever does not say Arrow is taken as JSON, since `curl -d` calls its body a form."""

import re
from functools import lru_cache

ARROW, JSON = b"application/vnd.apache.arrow.stream", b"application/json"

_QUALITY = re.compile(rb";\s*q=([01](?:\.[0-9]{0,3})?)")


@lru_cache(64)
def formats_in(header: bytes | None) -> tuple[bytes, ...]:
    """The supported formats that a Content-Type or Accept header names, the most preferred first.

    >>> formats_in(b"*/*;q=0.1, Application/Vnd.Apache.Arrow.Stream; version=5") == (ARROW, JSON)
    True
    """
    ranks: dict[bytes, tuple[float, bool]] = {}
    for entry in (header or b"").lower().split(b","):
        name, quality = entry.partition(b";")[0].strip(), _QUALITY.search(entry)
        if name in (ARROW, JSON):
            ranks[name] = float(quality[1]) if quality else 1.0, True
        elif name in (b"*/*", b"application/*"):
            ranks.setdefault(JSON, (float(quality[1]) if quality else 1.0, False))
    return tuple(name for name in sorted(ranks, key=ranks.__getitem__, reverse=True) if ranks[name][0]) or (JSON,)
