"""Commit decisions in groups: those that arrive during one commit all go into the next."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING, NamedTuple

from breakeven.api.server.limits import Capacity
from breakeven.api.settings import Settings
from breakeven.api.telemetry.logs import fields
from breakeven.errors import TooLargeError, UnavailableError
from breakeven.log.storage.entries import Answer, Entry, Keyed

if TYPE_CHECKING:
    from breakeven.log.storage.decision_log import DecisionLog

# The requests that are writing share this many rows of each commit, so that a long one holds up no other.
GROUP_ROWS = 1024
_SMALLEST_SHARE = 32
_ROWS_IN_A_TIMEOUT = 10_000
# On SQLite every other decision waits for a request that is committed whole. This much takes well under a second.
WHOLE_ROWS, WHOLE_BYTES = 5000, 32 * 2**20
# Between two such commits, long enough for the short ones that are waiting to get the lock.
_GIVE_WAY_SECONDS = 0.02
# A caller hardly notices a wait this long. A log that takes longer to fail is not tried for each request.
_BRIEF_SECONDS = 0.1
# The database holds the deadline. A caller is refused without its word only if it hangs, as a dead disk makes it.
_GRACE_SECONDS = 0.5
_REFUSAL = "the decision log cannot be written; try again shortly"

_logger = logging.getLogger(__name__)


# None says that the commit failed.
_Committed = asyncio.Future[list[Answer] | None]


class _Part(NamedTuple):
    entries: list[Entry]
    keyed: Sequence[Keyed]
    deadline: float
    committed: _Committed


class LogWriter:
    """A request holds a place in `capacity` while it waits for the log.

    Each way to write returns once the entries are on disk, or raises `UnavailableError`.
    """

    def __init__(self, log: "DecisionLog", settings: Settings) -> None:
        self.capacity = Capacity(settings.max_in_flight, "requests waiting for the log")
        self._log, self._timeout = log, settings.log_timeout
        self.lottery, self.outage = log.lottery, _Outage(log)
        self._usual, self._long = _Committer(log, self.outage), _Committer(log, self.outage)
        self._writing, self._one_long = 0, asyncio.Lock()

    async def write(self, entries: list[Entry]) -> None:
        written = 0
        self._writing += 1
        try:
            while part := entries[written : written + self._share()]:
                await self._usual.in_next_commit(part, (), self._timeout)
                written += len(part)
        finally:
            self._writing -= 1

    async def write_whole(self, entries: list[Entry], keyed: Sequence[Keyed]) -> list[Answer]:
        """Write in one commit, since a retry would log again whatever a failure left. See `DecisionLog.append`.

        A request that is longer than its share of a group has a commit to itself, on another connection, and more time.
        """
        rows = len(entries) + sum(len(each.entries) for each in keyed)
        self._writing += 1
        try:
            if rows <= self._share():
                return await self._usual.in_next_commit(entries, keyed, self._timeout)
            async with self._one_long:
                if self._log.single_writer:
                    await asyncio.sleep(_GIVE_WAY_SECONDS)
                timeout = self._timeout * math.ceil(rows / _ROWS_IN_A_TIMEOUT)
                return await self._long.in_next_commit(entries, keyed, timeout)
        finally:
            self._writing -= 1

    def check_fits_one_commit(self, rows: int, size: int) -> None:
        """Refuse a request whose one commit would hold up the others. `size` is the bytes of its reply and entries."""
        if self._log.single_writer and (rows > WHOLE_ROWS or size > WHOLE_BYTES):
            raise TooLargeError(
                f"with a SQLite log, a request with an Idempotency-Key may have at most {WHOLE_ROWS:,} rows, and "
                f"{WHOLE_BYTES:,} bytes of reply and log entries; split it, and give each part its own key"
            )

    def stored_answer(self, model: str, idempotency_key: str) -> Answer | None:
        """The answer that is stored for a key. This blocks."""
        started = time.monotonic()
        try:
            return self._log.answer(model, idempotency_key)
        except UnavailableError:
            self.outage.note_failure(started)
            raise

    async def close(self) -> None:
        await self._usual.finish()
        await self._long.finish()
        await asyncio.to_thread(self.outage.stop_probing)
        self._log.close()

    def _share(self) -> int:
        return max(GROUP_ROWS // self._writing, _SMALLEST_SHARE)


class _Outage:
    """A circuit breaker. Once the log has been slow to fail, requests are refused until a probe gets an answer.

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
        """`started` is when the attempt began, by `time.monotonic`. Any thread may call this."""
        if time.monotonic() - started > _BRIEF_SECONDS and self._probing.acquire(blocking=False):
            self.ongoing = True
            Thread(target=self._probe, name="log probe", daemon=True).start()

    def stop_probing(self) -> None:
        self._stopping = True
        with self._probing:
            self._stopping = False

    def _probe(self) -> None:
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
    """Its thread goes from one commit straight to the next, without waiting for a turn of the event loop."""

    def __init__(self, log: "DecisionLog", outage: _Outage) -> None:
        self._log, self._outage, self._failing = log, outage, False
        self._arrived: SimpleQueue[_Part | None] = SimpleQueue()
        self._thread: Thread | None = None

    async def in_next_commit(self, entries: list[Entry], keyed: Sequence[Keyed], timeout: float) -> list[Answer]:
        if self._outage.ongoing:
            await self._outage.refuse_if_ongoing()
        loop, started = asyncio.get_running_loop(), time.monotonic()
        if self._thread is None:
            self._thread = Thread(target=self._commit_groups, name="log", daemon=True)
            self._thread.start()
        committed: _Committed = loop.create_future()
        timer = loop.call_later(timeout + _GRACE_SECONDS, self._give_up, committed, started)
        self._arrived.put(_Part(entries, keyed, started + timeout, committed))
        try:
            answers = await committed
        finally:
            timer.cancel()
        if answers is None:
            raise UnavailableError(_REFUSAL)
        return answers

    async def finish(self) -> None:
        if self._thread is not None:
            self._arrived.put(None)
            await asyncio.to_thread(self._thread.join)
            self._thread = None

    def _give_up(self, committed: _Committed, started: float) -> None:
        self._outage.note_failure(started)
        _settle([(committed, None)])

    def _commit_groups(self) -> None:
        while (arrived := self._gather()) is not None:
            if group := [part for part in arrived if not part.committed.done()]:
                # Those that arrived while the last commit was failing would only wait in turn.
                answers = None if self._failing and self._outage.ongoing else self._commit(group)
                results = [
                    (part.committed, None if answers is None else list(islice(answers, len(part.keyed))))
                    for part in group
                ]
                group[0].committed.get_loop().call_soon_threadsafe(_settle, results)

    def _gather(self) -> list[_Part] | None:
        """All the parts that have arrived, or else the next one. None at the end, when no request is left to answer."""
        parts: list[_Part] = []
        while not parts or not self._arrived.empty():
            if (part := self._arrived.get()) is None:
                return None
            parts.append(part)
        return parts

    def _commit(self, group: list[_Part]) -> Iterator[Answer] | None:
        """The cause of a failure is for the operator, once, and not for each caller."""
        entries = [entry for part in group for entry in part.entries]
        # The earliest, so that no decision is committed after its caller was refused.
        started, deadline = time.monotonic(), min(part.deadline for part in group)
        try:
            answers = self._log.append(entries, deadline, [each for part in group for each in part.keyed])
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


def _settle(results: Sequence[tuple[_Committed, list[Answer] | None]]) -> None:
    for committed, answers in results:
        if not committed.done():
            committed.set_result(answers)
