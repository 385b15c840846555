"""Commit decisions in groups: those that arrive during one commit all go into the next."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING, NamedTuple

from breakeven.api.server.limits import Capacity
from breakeven.api.settings import Settings
from breakeven.api.telemetry.logs import fields
from breakeven.errors import TooLargeError, UnavailableError
from breakeven.log.storage.entries import Answer, Entry, KeyedEntries

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from breakeven.log.history.fetching import Arrivals
    from breakeven.log.history.upkeep import ModelHistory
    from breakeven.log.storage.decision_log import DecisionLog

# The requests that are writing share this many rows of each commit, so that a long one holds up no other.
GROUP_ROWS = 1024
_SMALLEST_SHARE = 32
_ENTERED_AT_ONCE = 500
_ROWS_IN_A_TIMEOUT = 10_000
# On SQLite every other decision waits for a request that is committed whole. This much takes well under a second.
WHOLE_ROWS, WHOLE_BYTES = 5000, 32 * 2**20
# Between two such commits, long enough for the short ones that are waiting to get the lock.
_GIVE_WAY_SECONDS = 0.02
# A caller hardly notices a wait this long. A log that takes longer to fail is not tried for each request.
_BRIEF_SECONDS = 0.1
# The database enforces the deadline. This much later, a caller is refused anyway, in case it hangs on a dead disk.
_GRACE_SECONDS = 0.5
_REFUSAL = "the decision log cannot be written; try again shortly"

_logger = logging.getLogger(__name__)


# None says that the commit failed.
_Committed = asyncio.Future[list[Answer] | None]


# By decision id, the history in which the commit must update that case's outcome.
Unsettled = Mapping[str, "ModelHistory"]


class _PendingWrite(NamedTuple):
    """Decisions to commit, or else `arrivals` that wait to enter the history."""

    entries: list[Entry]
    keyed: Sequence[KeyedEntries]
    unsettled: Unsettled | None
    arrivals: "Arrivals | None"
    deadline: float
    committed: _Committed


class LogWriter:
    """Writes decisions to the log in group commits. A request holds a slot in `capacity` while it waits.

    Each way to write returns once the entries are on disk, or raises `UnavailableError`.
    """

    def __init__(self, log: "DecisionLog", settings: Settings) -> None:
        self.capacity = Capacity(settings.max_in_flight, "requests waiting for the log")
        self._log, self._timeout = log, settings.log_timeout
        self.lottery, self.outage = log.lottery, _CircuitBreaker(log)
        self._shared, self._long = _Committer(log, self.outage), _Committer(log, self.outage)
        self._writers, self._one_long_commit = 0, asyncio.Lock()

    async def fetch(self, arrivals: "Arrivals") -> None:
        """Enter rows into the history, and give them the values that they fetch. Long requests take turns."""
        rows = len(arrivals.values)
        # Rows that are not stored can see one another only within one transaction.
        step = _ENTERED_AT_ONCE if arrivals.live else rows or 1
        for first in range(0, rows, step):
            part = arrivals if rows <= step else arrivals.take(slice(first, first + step))
            await self._shared.add_to_next_commit([], (), self._timeout, arrivals=part)

    async def write(self, entries: list[Entry], unsettled: Unsettled | None = None) -> None:
        """Write the entries over as many commits as they need. A failure leaves the earlier parts in the log."""
        done = 0
        self._writers += 1
        try:
            while part := entries[done : done + self._rows_per_request()]:
                await self._shared.add_to_next_commit(part, (), self._timeout, unsettled)
                done += len(part)
        finally:
            self._writers -= 1

    async def write_atomically(
        self, entries: list[Entry], keyed: Sequence[KeyedEntries], unsettled: Unsettled | None = None
    ) -> list[Answer]:
        """Write in one commit, since a retry would log again whatever a failure left. See `DecisionLog.append`.

        A request that is longer than its share of a group has a commit to itself, on another connection, and more time.
        """
        rows = len(entries) + sum(len(request.entries) for request in keyed)
        self._writers += 1
        try:
            if rows <= self._rows_per_request():
                return await self._shared.add_to_next_commit(entries, keyed, self._timeout, unsettled)
            async with self._one_long_commit:
                if self._log.single_writer:
                    await asyncio.sleep(_GIVE_WAY_SECONDS)
                timeout = self._timeout * math.ceil(rows / _ROWS_IN_A_TIMEOUT)
                return await self._long.add_to_next_commit(entries, keyed, timeout, unsettled)
        finally:
            self._writers -= 1

    def check_fits_one_commit(self, rows: int, size: int) -> None:
        """Refuse a request whose one commit would hold up the others. `size` is the bytes of its reply and entries."""
        if self._log.single_writer and (rows > WHOLE_ROWS or size > WHOLE_BYTES):
            raise TooLargeError(
                f"with a SQLite log, a request with an Idempotency-Key may have at most {WHOLE_ROWS:,} rows, and "
                f"{WHOLE_BYTES:,} bytes of reply and log entries; split it, and give each part its own key"
            )

    def stored_answer(self, model: str, idempotency_key: str) -> Answer | None:
        """Look up the answer that is stored for a key. This blocks."""
        started = time.monotonic()
        try:
            return self._log.answer(model, idempotency_key)
        except UnavailableError:
            self.outage.note_failure(started)
            raise

    async def close(self) -> None:
        await self._shared.stop()
        await self._long.stop()
        await asyncio.to_thread(self.outage.stop_probing)
        self._log.close()

    def _rows_per_request(self) -> int:
        return max(GROUP_ROWS // self._writers, _SMALLEST_SHARE)


class _CircuitBreaker:
    """Refuses requests once the log has been slow to fail, until a probe gets an answer.

    A log that fails at once, as a stopped server or a full disk does, needs none: each request tries it.
    """

    def __init__(self, log: "DecisionLog") -> None:
        self._log, self.ongoing = log, False
        self._probing, self._stopping = Lock(), False

    async def refuse_if_ongoing(self) -> None:
        if self.ongoing:
            # The log may be back already, and the probe about to say so.
            await asyncio.sleep(_BRIEF_SECONDS)
        if self.ongoing:
            raise UnavailableError(_REFUSAL)

    def note_failure(self, started: float) -> None:
        """Start an outage if an attempt, `started` at that `time.monotonic`, failed slowly. Any thread may call it."""
        if time.monotonic() - started > _BRIEF_SECONDS and self._probing.acquire(blocking=False):
            self.ongoing = True
            Thread(target=self._probe, name="log probe", daemon=True).start()

    def stop_probing(self) -> None:
        self._stopping = True
        with self._probing:
            self._stopping = False

    def _probe(self) -> None:
        """Keep trying the log until it answers or fails quickly, and then end the outage."""
        try:
            while not self._stopping:
                started = time.monotonic()
                try:
                    return self._log.probe()
                except UnavailableError:
                    if time.monotonic() - started <= _BRIEF_SECONDS:
                        return None
        finally:
            self.ongoing = False
            self._probing.release()


class _Committer:
    """A thread that commits pending writes in groups, one straight after another, without waiting for the loop."""

    def __init__(self, log: "DecisionLog", outage: _CircuitBreaker) -> None:
        self._log, self._outage, self._failing = log, outage, False
        self._arrived: SimpleQueue[_PendingWrite | None] = SimpleQueue()
        self._thread: Thread | None = None

    async def add_to_next_commit(
        self,
        entries: list[Entry],
        keyed: Sequence[KeyedEntries],
        timeout: float,
        unsettled: Unsettled | None = None,
        arrivals: "Arrivals | None" = None,
    ) -> list[Answer]:
        if self._outage.ongoing:
            await self._outage.refuse_if_ongoing()
        loop, started = asyncio.get_running_loop(), time.monotonic()
        if self._thread is None:
            self._thread = Thread(target=self._commit_until_stopped, name="log", daemon=True)
            self._thread.start()
        committed: _Committed = loop.create_future()
        timer = loop.call_later(timeout + _GRACE_SECONDS, self._time_out, committed, started)
        self._arrived.put(_PendingWrite(entries, keyed, unsettled, arrivals, started + timeout, committed))
        try:
            answers = await committed
        finally:
            timer.cancel()
        if answers is None:
            raise UnavailableError(_REFUSAL)
        return answers

    async def stop(self) -> None:
        if self._thread is not None:
            self._arrived.put(None)
            await asyncio.to_thread(self._thread.join)
            self._thread = None

    def _time_out(self, committed: _Committed, started: float) -> None:
        """Fail a write that has waited too long, and count that towards an outage."""
        self._outage.note_failure(started)
        _resolve_futures([(committed, None)])

    def _commit_until_stopped(self) -> None:
        while (arrived := self._take_arrived()) is not None:
            # Requests that read the history in the same way share a transaction. The decisions' commit comes last.
            groups: dict[object, list[_PendingWrite]] = {}
            for part in (part for part in arrived if not part.committed.done()):
                groups.setdefault(part.arrivals and part.arrivals.kind, []).append(part)
            for group in sorted(groups.values(), key=lambda group: group[0].arrivals is None):
                # During an outage, refuse the writes that queued behind the failed commit, or each would time out too.
                answers = None if self._failing and self._outage.ongoing else self._commit(group)
                results = [
                    (part.committed, None if answers is None else list(islice(answers, len(part.keyed))))
                    for part in group
                ]
                group[0].committed.get_loop().call_soon_threadsafe(_resolve_futures, results)

    def _take_arrived(self) -> list[_PendingWrite] | None:
        """Take all the pending writes, waiting for one if there is none. Return None once told to stop."""
        parts: list[_PendingWrite] = []
        while not parts or not self._arrived.empty():
            if (part := self._arrived.get()) is None:
                return None
            parts.append(part)
        return parts

    def _commit(self, group: list[_PendingWrite]) -> Iterator[Answer] | None:
        """Commit a group, or return None on failure. Its cause is logged once, and is not told to the callers."""
        # The earliest, so that no decision is committed after its caller was refused.
        started, deadline = time.monotonic(), min(part.deadline for part in group)
        try:
            answers = self._write(group, deadline)
        except Exception as error:
            if not self._failing:
                known = isinstance(error, UnavailableError)
                cause = fields(cause=str(error)) if known else None
                _logger.error("decisions are refused until the log can be written", extra=cause, exc_info=not known)
            self._failing = True
            self._outage.note_failure(started)
            return None
        if self._failing:
            _logger.info("the decision log can be written again")
        self._failing = False
        return iter(answers)

    def _write(self, group: list[_PendingWrite], deadline: float) -> list[Answer]:
        if arrivals := [part.arrivals for part in group if part.arrivals]:
            with self._log.entering(deadline) as connection:
                arrivals[0].fetcher.run(connection, arrivals)
            return []
        entries, keyed = [e for part in group for e in part.entries], [k for part in group for k in part.keyed]
        unsettled = {key: history for part in group if part.unsettled for key, history in part.unsettled.items()}
        return self._log.append(entries, deadline, keyed, partial(_settle, unsettled) if unsettled else None)


def _settle(unsettled: Unsettled, connection: "Connection", written: list[Entry]) -> None:
    """Tell each history of its decisions, in the order of the models' names so that no two servers deadlock."""
    for history in sorted(set(unsettled.values()), key=lambda history: history.store.model):
        history.settle(connection, [entry for entry in written if unsettled.get(entry.decision_id) is history])


def _resolve_futures(results: Sequence[tuple[_Committed, list[Answer] | None]]) -> None:
    for committed, answers in results:
        if not committed.done():
            committed.set_result(answers)
