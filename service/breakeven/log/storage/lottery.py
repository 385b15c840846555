"""The random draw that decides which declined cases are explored."""

import secrets
from collections.abc import Sequence
from hashlib import blake2b

_BYTES = 6


class Lottery:
    """Draws for exploration. Each is a keyed hash of the case's id: unpredictable, but the same for a retry."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def draw(self, model: str, ids: Sequence[str | None], rows: list[int]) -> list[float]:
        """Return a number in [0, 1) for each of `rows`, the same for every version. A row with no id is random."""
        return [int.from_bytes(self._random_bytes(model, ids[row])) / 256**_BYTES for row in rows]

    def _random_bytes(self, model: str, case: str | None) -> bytes:
        """Return a keyed hash of the model and case id, or random bytes if the case has no id."""
        if case is None:
            return secrets.token_bytes(_BYTES)
        return blake2b(f"{model}/{case}".encode(), digest_size=_BYTES, key=self._key).digest()
