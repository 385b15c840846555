"""Salted hashes of the cases that a version learned from, by which it knows them in any file."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Bools, Bytes, Floats, Ints

Hashes = NDArray[np.uint64]

_ROWS_AT_ONCE = 10_000


class Fingerprints(NamedTuple):
    """`ids` are of the cases' ids, and `rows` of their features and classes. `plain` counts those in neither."""

    salt: Bytes
    ids: Hashes
    rows: Hashes
    plain: Ints

    def has_ids(self, ids: Iterable[str | None]) -> Bools:
        return np.isin(hash_ids(self.salt, ids), self.ids)

    def has_rows(self, matrix: Floats, classes: Ints) -> Bools:
        return np.isin(hash_rows(self.salt, matrix, classes), self.rows)


def hash_ids(salt: Bytes, ids: Iterable[str | None]) -> Hashes:
    return _hashes(salt, ((own or "").encode() for own in ids))


def hash_rows(salt: Bytes, matrix: Floats, classes: Ints) -> Hashes:
    blocks = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(matrix), _ROWS_AT_ONCE))
    return _hashes(salt, (bytes(row) for own in blocks for row in coarse(np.column_stack((matrix[own], classes[own])))))


def coarse(matrix: Floats) -> NDArray[np.float32]:
    """As little as every format of file keeps, with one pattern of bits for missing and one for zero."""
    with np.errstate(over="ignore"):
        return np.asarray(np.nan_to_num(matrix.astype("<f4"), nan=-np.inf) + np.float32(0))


def _hashes(salt: Bytes, items: Iterable[bytes]) -> Hashes:
    key = salt.tobytes()
    return np.frombuffer(b"".join([blake2b(item, digest_size=8, salt=key).digest() for item in items]), "<u8")
