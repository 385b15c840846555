"""Commit decisions in groups: those that arrive during one commit all go into the next."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple

from breakeven.api.server.limits import Capacity
from breakeven.api.settings import Settings
from breakeven.api.telemetry.logs import fields
from breakeven.errors import UnavailableError
from breakeven.monitoring.storage.entries import Answer, Entry, Keyed

if TYPE_CHECKING:
    from breakeven.monitoring.storage.log import DecisionLog

# The requests that are writing share this many rows of each commit, so that a long one holds up no other.
GROUP_ROWS = 1024
_ROWS_IN_A_TIMEOUT = 10_000
# The database holds the deadline. A caller is refused without its word only if it hangs, as a dead disk makes it.
_GRACE_SECONDS = 0.5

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
        self.lottery, self.answer = log.lottery, log.answer
        self._usual, self._long = _Committer(log), _Committer(log)
        self._writing = 0

    async def write(self, entries: list[Entry]) -> None:
        written = 0
        self._writing += 1
        try:
            while part := entries[written : written + max(GROUP_ROWS // self._writing, 32)]:
                await self._usual.in_next_commit(part, (), self._timeout)
                written += len(part)
        finally:
            self._writing -= 1

    async def write_whole(self, entries: list[Entry], keyed: Sequence[Keyed]) -> list[Answer]:
        """In one commit, since a retry would log again whatever was left of a failure. See `DecisionLog.append`.

        A long one has a connection of its own, and more time.
        """
        rows = len(entries) + sum(len(each.entries) for each in keyed)
        if rows <= GROUP_ROWS:
            return await self._usual.in_next_commit(entries, keyed, self._timeout)
        return await self._long.in_next_commit(entries, keyed, self._timeout * math.ceil(rows / _ROWS_IN_A_TIMEOUT))

    async def close(self) -> None:
        await self._usual.finish()
        await self._long.finish()
        self._log.close()


class _Committer:
    """Its thread goes from one commit straight to the next, without waiting for a turn of the event loop."""

    def __init__(self, log: "DecisionLog") -> None:
        self._log, self._failing = log, False
        self._arrived: SimpleQueue[_Part | None] = SimpleQueue()
        self._thread: Thread | None = None

    async def in_next_commit(self, entries: list[Entry], keyed: Sequence[Keyed], timeout: float) -> list[Answer]:
        loop = asyncio.get_running_loop()
        if self._thread is None:
            self._thread = Thread(target=self._commit_groups, name="log", daemon=True)
            self._thread.start()
        committed: _Committed = loop.create_future()
        timer = loop.call_later(timeout + _GRACE_SECONDS, _settle, [(committed, None)])
        self._arrived.put(_Part(entries, keyed, time.monotonic() + timeout, committed))
        try:
            answers = await committed
        finally:
            timer.cancel()
        if answers is None:
            raise UnavailableError("the decision log cannot be written; try again shortly")
        return answers

    async def finish(self) -> None:
        if self._thread is not None:
            self._arrived.put(None)
            await asyncio.to_thread(self._thread.join)
            self._thread = None

    def _commit_groups(self) -> None:
        waiting: list[_Part] = []
        while self._gather(waiting):
            waiting = self._settle_group([part for part in waiting if not part.committed.done()])

    def _gather(self, waiting: list[_Part]) -> bool:
        """Add all that have arrived, or else wait for one. False at the end, when no request is left to answer."""
        while not waiting or not self._arrived.empty():
            if (part := self._arrived.get()) is None:
                return False
            waiting.append(part)
        return True

    def _settle_group(self, group: list[_Part]) -> list[_Part]:
        """Gives those that still have time, if the time of others ran out."""
        if not group:
            return []
        # The earliest, so that no decision is committed after its caller was refused.
        answers, later = self._commit(group, deadline := min(part.deadline for part in group)), []
        if answers is None and (now := time.monotonic()) >= deadline:
            later = [part for part in group if part.deadline > now]
            group = [part for part in group if part.deadline <= now]
        results = [
            (part.committed, None if answers is None else list(islice(answers, len(part.keyed)))) for part in group
        ]
        group[0].committed.get_loop().call_soon_threadsafe(_settle, results)
        return later

    def _commit(self, group: list[_Part], deadline: float) -> Iterator[Answer] | None:
        """The cause of a failure is for the operator, once, and not for each caller."""
        entries = [entry for part in group for entry in part.entries]
        try:
            answers = self._log.append(entries, deadline, [each for part in group for each in part.keyed])
        except Exception as error:
            if not self._failing:
                known = isinstance(error, UnavailableError)
                cause = fields(cause=str(error)) if known else None
                _logger.error("decisions are refused until the log can be written", extra=cause, exc_info=not known)
            self._failing = True
            return None
        if self._failing:
            _logger.info("the decision log can be written again")
        self._failing = False
        return iter(answers)


def _settle(results: Sequence[tuple[_Committed, list[Answer] | None]]) -> None:
    for committed, answers in results:
        if not committed.done():
            committed.set_result(answers)
