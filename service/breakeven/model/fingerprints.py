"""Salted hashes of a version's training cases, by which it recognises them in any file."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Bools, Bytes, Floats, Ints

Hashes = NDArray[np.uint64]

_ROWS_AT_ONCE = 10_000


class Fingerprints(NamedTuple):
    """The hashes of a version's training cases."""

    salt: Bytes
    ids: Hashes  # Hashes of the cases' ids.
    rows: Hashes  # Hashes of their features and classes.
    plain: Ints  # How many cases have no hash: they lack an id, and a new case could have the same values.

    def has_ids(self, ids: Iterable[str | None]) -> Bools:
        """Whether each id belongs to a training case."""
        return np.isin(hash_ids(self.salt, ids), self.ids)

    def has_rows(self, matrix: Floats, classes: Ints) -> Bools:
        return np.isin(hash_rows(self.salt, matrix, classes), self.rows)


def hash_ids(salt: Bytes, ids: Iterable[str | None]) -> Hashes:
    return _salted_hashes(salt, ((key or "").encode() for key in ids))


def hash_rows(salt: Bytes, matrix: Floats, classes: Ints) -> Hashes:
    """Hash each row's encoded values and class, at float32 precision."""
    blocks = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(matrix), _ROWS_AT_ONCE))
    rows = (row for block in blocks for row in as_float32(np.column_stack((matrix[block], classes[block]))))
    return _salted_hashes(salt, map(bytes, rows))


def as_float32(matrix: Floats) -> NDArray[np.float32]:
    """Round to float32, which every file format preserves, with one bit pattern for missing and one for zero."""
    with np.errstate(over="ignore"):
        return np.asarray(np.nan_to_num(matrix.astype("<f4"), nan=-np.inf) + np.float32(0))


def _salted_hashes(salt: Bytes, items: Iterable[bytes]) -> Hashes:
    key = salt.tobytes()
    return np.frombuffer(b"".join([blake2b(item, digest_size=8, salt=key).digest() for item in items]), "<u8")
