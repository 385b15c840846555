"""Each key's entries, packed as rows of floats in order of time and arrival.

A key's *head* is the database row whose id is the key. It holds the latest entries, which for most keys are all of
them. A busy key's earlier entries are in *pages*, which its *directory* lists with each one's last time and arrival.
Pages and directories are never changed, only replaced under new random numbers, so they can be cached. A request
loads only the pages that its windows' edges fall in, and reads the summaries of those between.
"""

import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np
from sqlalchemy import Connection, column, table

from breakeven.compiled import Floats, Ints
from breakeven.history.kernel import (
    ARRIVAL,
    CASE,
    DISTINCT,
    DISTINCT_CASES,
    TIME,
    aggregate,
    arrange,
    combine,
    summarise,
    surviving,
)
from breakeven.history.streams import NO_KEY, Stream
from breakeven.history.windows import KeyWindows
from breakeven.log.storage.database import Database, in_chunks

PAGE_ENTRIES = 256
PAGES = table("history_pages", *map(column, ("id", "stream", "newest", "directory", "entries")))

_UPSERT = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{c} = excluded.{c}" for c in ("newest", "directory", "entries")
)
_CACHED_BYTES, _CACHED_DIRECTORIES, _PAGES_AT_ONCE = 32 * 2**20, 20_000, 200
# A directory's rows are laid out like entries, with the page's number in the place of the case.
_DIRECTORY_WIDTH = 3
_NO_HEAD = 0, b""
_AFTER_ALL_ARRIVALS = 1e300

# A place in a key's order: the time is the real part, and the arrival the imaginary one. NumPy sorts them so.
Position = complex


@dataclass(slots=True)
class Change:
    """New `entries` for one stream, each under one of `keys`. Each replaces its case's stored entry.

    `stored` says where those stored entries are, and those whose `outcomes` are to change, by case.
    A `reader` evaluates its windows for each new entry, as of the times `read_at`.
    """

    stream: Stream
    keys: list[int]
    entries: Floats
    stored: list[tuple[int, Position]] = field(default_factory=list)
    outcomes: Mapping[float, float] | None = None
    reader: KeyWindows | None = None
    read_at: Floats | None = None

    def touched(self) -> dict[int, int]:
        """Return an index for each key whose entries this change reads or writes."""
        keys = dict.fromkeys(self.keys) | dict.fromkeys(key for key, _ in self.stored)
        keys.pop(NO_KEY, None)
        return {key: index for index, key in enumerate(keys)}


@dataclass
class _Summaries:
    """One reader's summary of each page in a key's directory, and of the runs of pages that it has asked for."""

    directory: int = 0
    pages: Floats = field(default_factory=lambda: np.empty(0))
    by_page: Floats = field(default_factory=lambda: np.empty((0, 0, 6)))
    by_run: dict[tuple[int, int], Floats] = field(default_factory=dict)


class Pages:
    """Reads and rewrites keys' entries. The caller holds the keys' locks."""

    def __init__(self, database: Database) -> None:
        self.database, self._cached, self._cached_bytes = database, dict[int, bytes](), 0
        self.summaries = lru_cache(_CACHED_DIRECTORIES)(lambda reader, key: _Summaries())

    def apply(
        self, connection: Connection, changes: Sequence[Change], horizon: float, *, write: bool = True
    ) -> list[Floats]:
        """Make the changes, and return the windows of each that has a reader. Entries up to `horizon` have expired."""
        touched = [change.touched() for change in changes]
        wanted = [key for keys in touched for key in keys]
        found = self.database.execute_in(
            connection, "SELECT id, directory, entries FROM history_pages WHERE id IN ({})", wanted
        )
        heads = {key: (directory, entries) for key, directory, entries in found}
        results, written, deleted = [], list[tuple[Any, ...]](), list[int]()
        for change, numbers in zip(changes, touched, strict=True):
            busy = {
                key: _BusyKey(self, connection, change, key, *heads[key], horizon)
                for key in numbers
                if heads.get(key, _NO_HEAD)[0]
            }
            parts = [busy[key].loaded if key in busy else heads.get(key, _NO_HEAD)[1] for key in numbers]
            entries, arranged = _arranged(change, parts, numbers)
            if change.reader and change.read_at is not None:
                results.append(_read(change.reader, entries, arranged, change.read_at, busy.values(), horizon))
            if not write:
                continue
            kept, bounds = surviving(entries, *arranged, horizon)
            for key, first, end in zip(numbers, starts := bounds.tolist(), starts[1:], strict=False):
                if key in busy or end - first > PAGE_ENTRIES:
                    paged = busy.get(key) or _BusyKey(self, connection, change, key, 0, b"", horizon)
                    paged.store(kept[first:end], written, deleted)
                elif end > first:
                    written.append((key, change.stream.id, kept.item(end - 1, TIME), 0, kept[first:end].tobytes()))
                elif key in heads:
                    deleted.append(key)
        self.database.execute_in(connection, "DELETE FROM history_pages WHERE id IN ({})", deleted)
        self.database.insert(connection, PAGES, written, _UPSERT)
        return results

    def read(self, connection: Connection, key: int, numbers: Iterable[float], *, keep: bool = True) -> list[bytes]:
        """Fetch a key's pages or directory by number. One that has expired and gone is empty."""
        ids = [key ^ int(number) for number in numbers]
        found = {page: content for page in ids if (content := self._cached.get(page)) is not None}
        if lacking := [page for page in ids if page not in found]:
            fetched = dict(
                self.database.execute_in(connection, "SELECT id, entries FROM history_pages WHERE id IN ({})", lacking)
            )
            found |= fetched
            if keep:
                if self._cached_bytes > _CACHED_BYTES:
                    self._cached, self._cached_bytes = {}, 0
                self._cached |= fetched
                self._cached_bytes += sum(map(len, fetched.values()))
        return [found.get(page, b"") for page in ids]


class _BusyKey:
    """A key that has pages, or is about to, during one change.

    `loaded` has the pages that are needed and the head. Each run of other pages is one stand-in entry there, and its
    summary is among `summaries`, in the same order.
    """

    def __init__(
        self,
        pages: Pages,
        connection: Connection,
        change: Change,
        key: int,
        directory: int,
        head: bytes,
        horizon: float,
    ) -> None:
        self._pages, self._connection, self._key, self._stream = pages, connection, key, change.stream
        self._number, self._horizon, self._width = directory, horizon, change.entries.shape[1]
        [listed] = pages.read(connection, key, [directory]) if directory else [b""]
        self._directory = np.frombuffer(listed).reshape(-1, _DIRECTORY_WIDTH)
        self._ends, count = _positions(self._directory), len(self._directory)
        own = np.array(change.keys) == key
        places = [*_positions(change.entries)[own].tolist(), *(place for other, place in change.stored if other == key)]
        self._changing = set(self._ends.searchsorted(places).tolist()) - {count}
        needed, summaries = set(self._changing), None
        if change.reader and change.read_at is not None and count:
            summaries = self._summaries(change.reader)
            needed |= self._pages_to_read(change.reader, change.read_at[own], summaries, len(places)) - {count}
        indices, parts, first = sorted(needed), [], 0
        self._contents = dict(zip(indices, pages.read(connection, key, self._directory[indices, CASE]), strict=True))
        self.summaries: list[Floats] = []
        for index in (*indices, count):
            if summaries and first < index:
                if (first, index) not in summaries.by_run:
                    summaries.by_run[first, index] = combine(summaries.by_page[first:index])
                self.summaries.append(summaries.by_run[first, index])
                parts.append(
                    np.array([-1, *self._directory[index - 1, TIME:], *[math.nan] * (self._width - 3)]).tobytes()
                )
            parts.append(self._contents.get(index, head))
            first = index + 1
        self.loaded = b"".join(parts)

    def store(self, kept: Floats, written: list[tuple[Any, ...]], deleted: list[int]) -> None:
        """Add to `written` and `deleted` the rows that store the surviving entries of all that was loaded."""
        positions, directory, key = _positions(kept), self._directory, self._key
        tail = kept[positions.searchsorted(self._ends[-1], "right") :] if len(directory) else kept
        *closed, head = _split(tail)
        number = self._number

        def new_row(content: Floats) -> int:
            # A directory stores these as floats.
            page = secrets.randbits(52) + 1
            written.append((key ^ page, self._stream.id, content.item(-1, TIME), 0, content.tobytes()))
            return page

        def new_pages(parts: Sequence[Floats]) -> Floats:
            listed = [(new_row(part), *part[-1, TIME : ARRIVAL + 1]) for part in parts if len(part)]
            return np.array(listed).reshape(-1, _DIRECTORY_WIDTH)

        rows, first = [], int(directory[:, TIME].searchsorted(self._horizon, "right"))
        gone = list(range(first))
        for index in sorted(index for index in self._changing if index >= len(gone)):
            start = positions.searchsorted(self._ends[index - 1], "right") if index else 0
            entries = kept[start : positions.searchsorted(self._ends[index], "right")]
            if entries.tobytes() != self._contents[index]:
                rows += [
                    directory[first:index],
                    new_pages(_split(entries) if len(entries) >= 2 * PAGE_ENTRIES else [entries]),
                ]
                gone, first = [*gone, index], index + 1
        if gone or closed:
            deleted += [key ^ int(page) for page in (number, *directory[gone, CASE]) if page]
            directory = np.concatenate([*rows, directory[first:], new_pages(closed)])
            number = new_row(directory) if len(directory) else 0
        if len(head) or number:
            written.append(
                (key, self._stream.id, (head if len(head) else directory).item(-1, TIME), number, head.tobytes())
            )
        else:
            deleted.append(key)

    def _pages_to_read(self, reader: KeyWindows, read_at: Floats, summaries: _Summaries, changes: int) -> set[int]:
        """The pages that hold a window's edge, and those with the latest cases that a `distinct` may look at."""
        edges = np.maximum(np.subtract.outer(read_at, reader.ages), self._horizon)
        at_edges = self._ends.searchsorted(edges + _AFTER_ALL_ARRIVALS * 1j)
        needed = set(at_edges.ravel().tolist())
        for last, first in set(map(tuple, at_edges[:, reader.functions[:, 0] == DISTINCT].reshape(-1, 2).tolist())):
            cases = -changes
            while last > first and cases < DISTINCT_CASES:
                needed.add(last := last - 1)
                cases += summaries.by_page[last, 0, 0]
        return needed

    def _summaries(self, reader: KeyWindows) -> _Summaries:
        """Summarise the directory's pages for a reader. Only those that it has not seen before are fetched."""
        known, numbers = self._pages.summaries(reader, self._key), self._directory[:, CASE]
        if known.directory != self._number:
            by_page = np.empty((len(numbers), reader.values(np.empty((0, self._width))).shape[1], 6))
            _, now, before = np.intersect1d(numbers, known.pages, assume_unique=True, return_indices=True)
            if len(now):
                by_page[now] = known.by_page[before]
            for part in in_chunks(np.delete(np.arange(len(numbers)), now).tolist(), _PAGES_AT_ONCE):
                contents = self._pages.read(self._connection, self._key, numbers[part], keep=False)
                entries = np.frombuffer(bytearray().join(contents)).reshape(-1, self._width)
                by_page[part] = summarise(
                    reader.values(entries), np.cumsum(list(map(len, contents))) // (8 * self._width)
                )
            known.directory, known.pages, known.by_page, known.by_run = self._number, numbers, by_page, {}
        return known


@cache
def warm_kernels() -> None:
    """Load the kernels that `Pages` calls, or compile them."""
    entries = np.zeros((1, ARRIVAL + 1))
    arranged, summaries = arrange(entries, np.zeros(1, np.int64), 1, 0), summarise(entries, np.ones(1, np.int64))
    no_windows = np.empty((0, 2), np.int64), np.empty((0, 2))
    aggregate(entries, *arranged, np.zeros(1), np.empty(0, np.int64), summaries, *no_windows, 0.0)
    surviving(entries, *arranged, 0.0)
    combine(summaries)


def _arranged(change: Change, parts: list[bytes], numbers: dict[int, int]) -> tuple[Floats, tuple[Ints, Ints, Ints]]:
    """Put each key's stored entries and the new ones in one matrix, set any new outcomes, and sort them."""
    width = change.entries.shape[1]
    entries = np.frombuffer(bytearray().join((*parts, change.entries.tobytes()))).reshape(-1, width)
    keys = np.array([*range(len(parts)), *(numbers.get(key, -1) for key in change.keys)], np.int64)
    keys = keys.repeat([len(part) // (8 * width) for part in parts] + [1] * len(change.keys))
    if change.outcomes and change.stream.target:
        rows = np.flatnonzero(np.isin(entries[:, CASE], list(change.outcomes)))
        outcomes = list(map(change.outcomes.__getitem__, entries[rows, CASE].tolist()))
        entries[rows, change.stream.outcome_column] = outcomes
    return entries, arrange(entries, keys, len(parts), len(entries) - len(change.keys))


def _read(
    reader: KeyWindows,
    entries: Floats,
    arranged: tuple[Ints, Ints, Ints],
    read_at: Floats,
    busy: Iterable[_BusyKey],
    horizon: float,
) -> Floats:
    if summaries := [summary for key in busy for summary in key.summaries]:
        return reader.read(
            entries, arranged, read_at, (np.flatnonzero(entries[:, CASE] < 0), np.array(summaries)), horizon
        )
    return reader.read(entries, arranged, read_at, horizon=horizon)


def _split(entries: Floats) -> list[Floats]:
    """Cut entries into full pages and the rest. Those that share a position stay together, so that it finds them."""
    if len(entries) <= PAGE_ENTRIES:
        return [entries]
    positions = _positions(entries)
    return np.split(entries, positions.searchsorted(positions[PAGE_ENTRIES - 1 :: PAGE_ENTRIES], "right"))


def _positions(entries: Floats) -> Any:
    return entries[:, TIME : ARRIVAL + 1].view(complex)[:, 0]
