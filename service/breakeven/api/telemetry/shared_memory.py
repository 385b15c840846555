"""Numbers that each worker adds to without a lock or a call, and that every worker can read.

A worker has one mapped file of zeros. Its series' float64 numbers fill it from the end, and from the start it has a
line of JSON for each series: its key and where its numbers are. Only whole lines before the first zero are read.
"""

import json
import logging
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from breakeven.compiled import Floats

SIZE = 4 * 2**20


class SharedNumbers:
    """One worker's memory-mapped counters, which are private if there is no folder. Only one thread may add series."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._start = folder, SIZE
        self._series: dict[str, Floats] = {}
        if folder is None:
            self._map = mmap.mmap(-1, SIZE)
            return
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            # Written out now: a full disk would kill a process that first touched a page of a sparse file.
            file.write(bytes(SIZE))
            file.flush()
            self._map = mmap.mmap(file.fileno(), SIZE)

    def series(self, key: Sequence[Any], length: int) -> Floats:
        """The writable array that is kept under a key. It is allocated, as zeros, on first use."""
        if (name := json.dumps(key)) not in self._series:
            start = self._start - 8 * length
            line = f"[{name}, {length}, {start}]\n".encode()
            if self._map.tell() + len(line) < start:
                self._map.write(line)
                self._start, self._series[name] = start, np.frombuffer(self._map, np.float64, length, start)
            else:
                logging.getLogger(__name__).error("there is no room for more counters; restart to count new series")
                self._series[name] = np.zeros(length)
        return self._series[name]

    def of_all_workers(self) -> Iterator[tuple[list[Any], Floats]]:
        """Yield each worker's (key, numbers) pairs. A dead worker's series stay, so that no count goes back."""
        if self._folder is None:
            yield from _read_series(self._map)
            return
        for path in Path(self._folder).iterdir():
            # A shorter file is that of a worker that is starting.
            if path.stat().st_size == SIZE:
                with path.open("rb") as file, mmap.mmap(file.fileno(), SIZE, access=mmap.ACCESS_READ) as mapped:
                    yield from _read_series(mapped)


def _read_series(mapped: mmap.mmap) -> Iterator[tuple[list[Any], Floats]]:
    for key, length, start in map(json.loads, mapped[: mapped.find(b"\0", 0)].split(b"\n")[:-1]):
        yield key, np.frombuffer(mapped, np.float64, length, start).copy()
