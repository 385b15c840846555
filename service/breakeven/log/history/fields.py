"""How a backfilled case stores its columns, which a later window may need.

Each column is a checksum of its name followed by its encoded value, so that a whole table is packed at once.
"""

import math
import struct
from collections.abc import Sequence
from zlib import crc32

import numpy as np

from breakeven.compiled import Floats
from breakeven.history.streams import Hasher, Stream

# This starts the name of a column that is stored only as a keyed hash.
HASHED = "\t"

_FIELD = np.dtype([("name", "<u4"), ("value", "<f8")])


def pack_fields(names: Sequence[str], values: Floats) -> list[bytes]:
    """Pack each row of a matrix whose columns have these names."""
    fields = np.empty(values.shape, _FIELD)
    fields["name"], fields["value"] = list(map(_checksum, names)), values
    packed: list[bytes] = fields.view(f"V{_FIELD.itemsize * len(names)}").ravel().tolist()
    return packed


def encode_backfilled(stream: Stream, packed: Sequence[bytes], hasher: Hasher) -> dict[str, list[float]]:
    """Return a stream's variables as `Stream.encode` does, but from backfilled cases' fields."""
    rows, columns = [dict(struct.iter_unpack("<Id", fields)) for fields in packed], {}
    for name in (variable.name for variable in stream.variables):
        plain, hashed = _checksum(name), _checksum(HASHED + name)
        if name in stream.hashed:
            columns[name] = [row.get(hashed) or hasher.value(row.get(plain, math.nan)) for row in rows]
        else:
            columns[name] = [row.get(plain, math.nan) for row in rows]
    return columns


def _checksum(name: str) -> int:
    return crc32(name.encode())
