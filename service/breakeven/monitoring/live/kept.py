"""The sums that a server keeps in memory between calls, so that a repeated query reads only what has changed.

They hold no input, and no id of the caller's. Every call first asks the log what has changed, so they are never stale.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import pairwise

import polars as pl

from breakeven.errors import UnavailableError
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage.changes import Changes, UntracedChangeError
from breakeven.log.storage.decision_log import IdRange
from breakeven.log.storage.scans import ALL_IDS, Scanner
from breakeven.monitoring.live.stretches import Stretch

# A stretch takes about 600 kB, however many cases it has.
MOST_QUERIES, MOST_BYTES = 16, 50_000_000

# One query's stretches in order, by the model's name and version.
_ByVersion = defaultdict[tuple[str, int], list[Stretch]]


class KeptSums:
    """A cache of the stretches of a log's latest queries. Only `forget_if_erased` may be called concurrently."""

    def __init__(self) -> None:
        self._changes: Changes | None = None
        # The latest query comes last.
        self._queries: dict[Hashable, _ByVersion] = {}

    def begin(self, log: CaseLog, query: Hashable) -> None:
        """Drop the stretches that the log's changes touch, and select a query's. Call this before reading `log`."""
        log.scanner = Scanner(log.log, stop_at=self._catch_up(log).last_decision_id)
        # The sums also depend on which versions exist, since a case merges the decisions of them all, and on the
        # release history, from which `live` is inferred for old rows.
        origins = tuple(map(log.origin, [log.model.version or 0, *log.log.versions(log.model.name)]))
        key = query, origins, tuple((release.version, release.at) for release in log.registry.history(log.model.name))
        queries = self._queries
        queries[key] = queries.pop(key, _ByVersion(list))
        if len(queries) > MOST_QUERIES:
            del queries[next(iter(queries))]

    def stretches(
        self, log: CaseLog, version: int, period: Period, read: Callable[[IdRange], Iterator[Stretch]]
    ) -> Iterator[Stretch]:
        """Yield stretches that cover all of a version's cases: those that still hold, and those `read` between them."""
        # There is no query if everything has been forgotten since `begin`.
        by_version = next(reversed(self._queries.values()), _ByVersion(list))
        kept, mature_until = by_version[log.model.name, version], log.mature_until(version)
        kept[:] = [stretch for stretch in kept if stretch.holds(period, mature_until)]
        starts, ends = [stretch.start for stretch in kept], [stretch.end for stretch in kept]
        yield from kept
        for start, end in zip([ALL_IDS[0], *ends], [*starts, ALL_IDS[1]], strict=True):
            for stretch in read((start, end)) if start < end else ():
                yield stretch
                if any(query is by_version for query in self._queries.values()):
                    insort(kept, stretch, key=lambda stretch: stretch.start)
                    self._make_room()

    def forget_if_erased(self) -> None:
        """Drop everything if decisions were deleted, or if the log cannot say, without waiting for the next query."""
        with suppress(UnavailableError):
            if (changes := self._changes) is None or not changes.any_deleted():
                return
        self._forget()

    def _forget(self) -> None:
        self._changes, self._queries = None, {}

    def _catch_up(self, log: CaseLog) -> Changes:
        changes = self._changes
        try:
            for decisions in changes.touched() if changes else ():
                self._drop_stretches_of(decisions)
        except BaseException as error:
            # Some changes may now never be reported.
            self._forget()
            if not isinstance(error, UntracedChangeError):
                raise
        if (changes := self._changes) is None:
            changes = Changes(log.log)
            self._queries, self._changes = {}, changes
        return changes

    def _drop_stretches_of(self, decisions: pl.DataFrame) -> None:
        for version, rows in decisions.partition_by("model", "version", as_dict=True).items():
            ids = sorted(rows["decision_id"])
            for by_version in self._queries.values():
                kept = by_version.get(version, [])
                kept[:] = [s for s in kept if bisect_left(ids, s.start) == bisect_left(ids, s.end)]

    def _make_room(self) -> None:
        """Get back within `MOST_BYTES`: forget other queries, then join neighbouring stretches, or else give up."""
        queries = self._queries
        while sum(s.size_in_bytes for query in queries.values() for kept in query.values() for s in kept) > MOST_BYTES:
            oldest = queries[key := next(iter(queries))]
            # Recent stretches change most often, so their cases weigh more and they stay short.
            pairs = [
                ((first.cases + second.cases) / (len(kept) - index), kept, index)
                for kept in oldest.values()
                for index, (first, second) in enumerate(pairwise(kept))
                if first.adjoins(second)
            ]
            if len(queries) > 1 or not pairs:
                del queries[key]
                continue
            _, kept, index = min(pairs, key=lambda pair: pair[0])
            kept[index].extend(kept.pop(index + 1))
