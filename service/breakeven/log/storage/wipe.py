"""Overwrite the unused space of a SQLite database with zeros, while other processes go on writing to it.

`secure_delete` zeroes a row where it is now. But when SQLite rebalances a B-tree, it leaves copies of the rows that it
moved in the pages' unused space, and no statement short of VACUUM reaches those. So they are zeroed in the file itself,
going by https://www.sqlite.org/fileformat2.html. Only bytes that mean nothing change, so a crash does no harm.

The work is done in short turns. Each holds the write lock, with the whole write-ahead log (WAL) copied into the main
file, so that the file is current and still. Each ends with a commit, which makes other connections drop their cached
pages. A rebalance between two turns can swap a page with one that was already wiped, so every page that appears in the
WAL is wiped again.
"""

import logging
import os
import sqlite3
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from breakeven.errors import UnavailableError
from breakeven.log.storage.checkpoints import LOCK_SECONDS, Checkpointer, Connect, begin_reading, touch
from breakeven.log.storage.database import TURN_SECONDS

# Long enough for a backup or a report to end, and short enough to tell of a session that was left open.
READER_WAIT_SECONDS = 600
# The size of a B-tree page's header, by the page's first byte.
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}
# Any other page starts with a page number, whose first byte is 0 or 1 in a file of fewer pages than this.
_MOST_PAGES = 2**25
_WAL_HEADER, _FRAME_HEADER = 32, 24
_QUIET_SECONDS = 3

_logger = logging.getLogger(__name__)


def wipe(path: Path, connect: Connect, checkpointer: Checkpointer) -> None:
    """Zero the unused space, so that neither the main file nor the WAL holds anything deleted before this call."""
    empty_wal(checkpointer)
    with closing(connect()) as writer, closing(connect()) as reader:
        _repeat_until_done(_Wiper(path, writer, reader, checkpointer).take_turn)
    empty_wal(checkpointer)


def empty_wal(checkpointer: Checkpointer) -> None:
    """Wait, with no lock held, until no reader needs the WAL, and cut it to nothing."""
    _repeat_until_done(lambda: checkpointer.shrink(0) or None)


def _repeat_until_done(step: Callable[[], bool | None]) -> None:
    """Call `step` until it returns True. It returns False if it got further, and None if it has to wait."""
    last_progress, warned = time.monotonic(), False
    while not (done := step()):
        if done is not None:
            last_progress = time.monotonic()
        elif (waited := time.monotonic() - last_progress) > READER_WAIT_SECONDS:
            raise UnavailableError(f"another program has kept a transaction open for {READER_WAIT_SECONDS:g} seconds")
        elif waited > _QUIET_SECONDS and not warned:
            warned = True
            _logger.warning(
                "The rows are deleted. Waiting for another program's open transaction to end before wiping the files; "
                "if you stop this, run it again."
            )
        time.sleep(TURN_SECONDS)


class _Wiper:
    """Zeroes the unused space of a database's pages in short turns, and tracks the pages that are left."""

    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection, wal: Checkpointer) -> None:
        self._writer, self._reader, self._checkpointer = writer, reader, wal
        self._file = _descriptor(path, path.stat().st_ino)
        self._page_size: int = writer.execute("PRAGMA page_size").fetchone()[0]
        self._unvisited: Iterator[int] | None = None
        self._changed: set[int] = set()
        self._wal_salt, self._wal_offset = b"", _WAL_HEADER

    def take_turn(self) -> bool | None:
        """Wipe pages under the write lock. Return True if done, False if more remain, None if a reader blocks it."""
        ready, done = self._checkpointer.catch_up(), None
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            self._changed.update(self._pages_new_in_wal())
            self._reader.rollback()
            if ready and self._copy_rest_of_wal():
                done = self._wipe_some()
                touch(self._writer)
            # This keeps what others commit in the WAL until the next turn has seen it.
            begin_reading(self._reader)
        os.fsync(self._file)
        return done

    def _copy_rest_of_wal(self) -> bool:
        """Checkpoint until the whole WAL is in the main file. Return False if a reader blocks that for too long."""
        deadline = time.monotonic() + LOCK_SECONDS
        while self._checkpointer.checkpoint("PASSIVE") != 0:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def _pages_new_in_wal(self) -> Iterator[int]:
        """Yield the numbers of the pages written to the WAL since the last call. Stale frames have another salt."""
        with self._checkpointer.wal.open("rb", buffering=0) as wal:
            if (salt := wal.read(_WAL_HEADER)[16:24]) != self._wal_salt:
                self._wal_salt, self._wal_offset = salt, _WAL_HEADER
            offset = self._wal_offset
            while salt and (frame := os.pread(wal.fileno(), _FRAME_HEADER, offset))[8:16] == salt:
                page, ends_commit = struct.unpack_from(">II", frame)
                offset += _FRAME_HEADER + self._page_size
                # Frames after the last commit were rolled back, and will be written over.
                if ends_commit:
                    self._wal_offset = offset
                yield page

    def _wipe_some(self) -> bool:
        """Wipe pages for one turn, and say whether none is left."""
        header, pages = self._read_page(1), os.fstat(self._file).st_size // self._page_size
        # Auto-vacuum adds another kind of page, and an extension may reserve bytes of each page for a checksum.
        if pages >= _MOST_PAGES or any(header[52:56]) or header[20]:
            raise UnavailableError(
                f"a file that has {_MOST_PAGES:,} pages, auto_vacuum or an extension's data needs the option vacuum"
            )
        if self._unvisited is None:
            self._unvisited = iter(range(2, pages + 1))
        free_from = self._freelist_offsets(int.from_bytes(header[32:36]), pages)
        deadline = time.monotonic() + TURN_SECONDS
        for number in chain(self._unvisited, (self._changed.pop() for _ in range(len(self._changed)))):
            # Page 1 holds only the schema.
            if 1 < number <= pages:
                self._wipe_page(number, int(free_from[number]))
            if time.monotonic() > deadline:
                return False
        return True

    def _freelist_offsets(self, trunk: int, pages: int) -> NDArray[np.int32]:
        """Return, by page number, the offset at which a freelist page's unused bytes start, or -1 for a page in use."""
        free_from = np.full(pages + 1, -1, np.int32)
        while trunk and free_from[trunk] < 0:
            page = self._read_page(trunk)
            following, leaves = struct.unpack_from(">II", page)
            free_from[np.frombuffer(page, ">u4", leaves, 8)] = 0
            free_from[trunk], trunk = 8 + 4 * leaves, following
        return free_from

    def _wipe_page(self, number: int, free_from: int) -> None:
        """Zero a page's unused bytes: all from `free_from` on a freelist page, or else the gaps between its cells."""
        page = self._read_page(number)
        for start, end in [(free_from, len(page))] if free_from >= 0 else _unused_ranges(page):
            if page[start:end] != (zeros := bytes(end - start)):
                os.pwrite(self._file, zeros, (number - 1) * self._page_size + start)

    def _read_page(self, number: int) -> bytes:
        return os.pread(self._file, self._page_size, (number - 1) * self._page_size)


def _unused_ranges(page: bytes) -> list[tuple[int, int]]:
    """Find a B-tree page's unused bytes: the gap between its cell pointers and its cells, and each freeblock's body."""
    if page[0] not in _HEADER_SIZES:
        return []
    freeblock, cells, first_cell = struct.unpack_from(">HHH", page, 1)
    # Zero stands for 65,536.
    ranges = [(_HEADER_SIZES[page[0]] + 2 * cells, first_cell or 2**16)]
    while ranges[-1][1] <= freeblock <= len(page) - 4 and ranges[-1][0] <= ranges[-1][1]:
        following, size = struct.unpack_from(">HH", page, freeblock)
        ranges.append((freeblock + 4, freeblock + size))
        freeblock = following
    if freeblock or not ranges[-1][0] <= ranges[-1][1] <= len(page):
        raise UnavailableError("the file is damaged; see what PRAGMA integrity_check says")
    return ranges


@cache
def _descriptor(path: Path, inode: int) -> int:
    """Open the file once and never close it, since that would drop the locks of this process's connections."""
    return os.open(path, os.O_RDWR)
