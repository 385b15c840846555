"""The draw that settles which cases are explored."""

import secrets
from collections.abc import Sequence
from hashlib import blake2b

_BYTES = 6


class Lottery:
    """A case's number is a keyed hash of its id, so asking again buys no second draw, and only the key foretells it."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def draw(self, model: str, ids: Sequence[str | None], rows: list[int]) -> list[float]:
        """From 0 up to 1. The version plays no part, and a row without an id is drawn at random."""
        return [int.from_bytes(self._bits(model, ids[row])) / 256**_BYTES for row in rows]

    def _bits(self, model: str, case: str | None) -> bytes:
        if case is None:
            return secrets.token_bytes(_BYTES)
        return blake2b(f"{model}/{case}".encode(), digest_size=_BYTES, key=self._key).digest()
