"""The sums that a server keeps in memory between calls, so that a repeated query reads only what has changed.

They hold no input, and no id of the caller's. Every call first asks the log what has changed, so they are never stale.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress

import polars as pl

from breakeven.errors import UnavailableError
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage.changes import Changes, UntracedChangeError
from breakeven.log.storage.decision_log import IdRange
from breakeven.log.storage.scans import ALL_IDS
from breakeven.monitoring.live.stretches import Stretch

# Past either limit, the query that was asked longest ago is forgotten.
MOST_QUERIES, MOST_BYTES = 16, 150_000_000

# One query's stretches, by the model's name and version.
_Shelf = defaultdict[tuple[str, int], list[Stretch]]


class KeptSums:
    """The stretches of the latest queries of one log. Only `forget_if_erased` may run beside another call."""

    def __init__(self) -> None:
        self._changes: Changes | None = None
        # The latest query comes last.
        self._shelves: dict[Hashable, _Shelf] = {}

    def begin(self, log: CaseLog, query: Hashable) -> None:
        """Drop all that the log's changes touch, and turn to a query's stretches. Nothing may have read `log` yet."""
        self._catch_up(log)
        # A case is merged from the decisions of all the known versions, and old ones are live by the release history.
        origins = tuple(map(log.origin, [log.model.version or 0, *log.log.versions(log.model.name)]))
        key = query, origins, len(log.registry.history(log.model.name))
        shelves = self._shelves
        shelves[key] = shelves.pop(key, _Shelf(list))
        if len(shelves) > MOST_QUERIES:
            del shelves[next(iter(shelves))]

    def stretches(
        self, log: CaseLog, version: int, period: Period, read: Callable[[IdRange], Iterator[Stretch]]
    ) -> Iterator[Stretch]:
        """Yield stretches that cover all of a version's cases: those that still hold, and those `read` between them."""
        # There is no shelf if an erasure has been noticed since `begin`.
        shelf = next(reversed(self._shelves.values()), _Shelf(list))
        kept, mature_until = shelf[log.model.name, version], log.mature_until(version)
        kept[:] = sorted((s for s in kept if s.holds(period, mature_until)), key=lambda stretch: stretch.start)
        starts, ends = [stretch.start for stretch in kept], [stretch.end for stretch in kept]
        yield from kept
        for start, end in zip([ALL_IDS[0], *ends], [*starts, ALL_IDS[1]], strict=True):
            for stretch in read((start, end)) if start < end else ():
                if self._make_room(stretch.size_in_bytes):
                    kept.append(stretch)
                yield stretch

    def forget_if_erased(self) -> None:
        """Drop everything if decisions were deleted, or if the log cannot say, without waiting for the next query."""
        with suppress(UnavailableError):
            if (changes := self._changes) is None or not changes.any_deleted():
                return
        self._forget()

    def _forget(self) -> None:
        self._changes, self._shelves = None, {}

    def _catch_up(self, log: CaseLog) -> None:
        changes = self._changes
        try:
            for decisions in changes.touched() if changes else ():
                self._drop_stretches_of(decisions)
        except BaseException as error:
            # Some changes may now never be reported.
            self._forget()
            if not isinstance(error, UntracedChangeError):
                raise
        if self._changes is None:
            self._shelves, self._changes = {}, Changes(log.log)

    def _drop_stretches_of(self, decisions: pl.DataFrame) -> None:
        for version, rows in decisions.partition_by("model", "version", as_dict=True).items():
            ids = sorted(rows["decision_id"])
            for shelf in self._shelves.values():
                kept = shelf.get(version, [])
                kept[:] = [s for s in kept if bisect_left(ids, s.start) == bisect_left(ids, s.end)]

    def _make_room(self, size_in_bytes: int) -> bool:
        """Forget other queries until so many more bytes fit, and return whether they do."""
        shelves = self._shelves
        while size_in_bytes + sum(map(_size_in_bytes, shelves.values())) > MOST_BYTES:
            if len(shelves) <= 1:
                return False
            del shelves[next(iter(shelves))]
        return True


def _size_in_bytes(shelf: _Shelf) -> int:
    return sum(stretch.size_in_bytes for kept in shelf.values() for stretch in kept)
