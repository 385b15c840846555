"""Numbers that each worker adds to without a lock or a call, and that every worker can read.

A worker has one mapped file. Its first 8 bytes say how many are in use. Then come its series: for each, the
length of its key and of its numbers (4 bytes each), the key as JSON padded to 8 bytes, and the float64 numbers.
A series is written before the length that admits it, so a reader never sees part of one.
"""

import json
import logging
import mmap
import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from breakeven.compiled import Floats

SIZE = 4 * 2**20

Page = list[tuple[list[Any], Floats]]

_USED, _LENGTHS = struct.Struct("q"), struct.Struct("ii")


class SharedNumbers:
    """Without a folder, it is this process's alone. Only one thread may add series."""

    def __init__(self, folder: str | None) -> None:
        self._series: dict[bytes, Floats] = {}
        self._used = _USED.size
        self._path = None
        if folder is None:
            self._map = mmap.mmap(-1, SIZE)
            return
        descriptor, name = tempfile.mkstemp(dir=folder)
        with os.fdopen(descriptor, "r+b") as file:
            # Written out now: a full disk would kill a process that first touched a page of a sparse file.
            file.write(bytes(SIZE))
            file.flush()
            self._map = mmap.mmap(descriptor, SIZE)
        self._path = Path(name)

    def series(self, key: Sequence[Any], length: int) -> Floats:
        """The numbers kept under a key, which start at 0."""
        name = json.dumps(key).encode()
        if name not in self._series:
            self._series[name] = self._add(name + b" " * (-len(name) % 8), length)
        return self._series[name]

    def pages(self) -> Iterator[Page]:
        """Each worker's series, this one's first. Those of a worker that died stay, so that no count goes back."""
        yield _page(self._map)
        for path in set(self._path.parent.glob("*")) - {self._path} if self._path else ():
            with path.open("rb") as file:
                used = _USED.unpack(file.read(_USED.size).ljust(_USED.size, b"\0"))[0]
                if used:
                    with mmap.mmap(file.fileno(), used, access=mmap.ACCESS_READ) as mapped:
                        yield _page(mapped)

    def _add(self, name: bytes, length: int) -> Floats:
        start = self._used + _LENGTHS.size + len(name)
        if start + 8 * length > SIZE:
            logging.getLogger(__name__).error("there is no room for more counters; restart to count new series")
            return np.zeros(length)
        self._map[self._used : start] = _LENGTHS.pack(len(name), length) + name
        self._used = start + 8 * length
        np.frombuffer(self._map, np.int64, 1)[0] = self._used
        return np.frombuffer(self._map, np.float64, length, start)


def _page(mapped: mmap.mmap) -> Page:
    page = []
    at, used = _USED.size, min(_USED.unpack_from(mapped)[0], len(mapped))
    while at < used:
        name, length = _LENGTHS.unpack_from(mapped, at)
        start = at + _LENGTHS.size + name
        page.append((json.loads(mapped[start - name : start]), np.frombuffer(mapped, np.float64, length, start).copy()))
        at = start + 8 * length
    return page
