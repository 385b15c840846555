"""Commit decisions in groups: those that arrive during one commit all go into the next."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from breakeven.api.server.limits import Capacity
from breakeven.api.settings import Settings
from breakeven.api.telemetry.logs import fields
from breakeven.errors import UnavailableError
from breakeven.monitoring.entries import Entry

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog

# The requests that are writing share this many rows of each commit, so that a long one holds up no other.
GROUP_ROWS = 1024
# The database holds the deadline. A caller is refused without its word only if it hangs, as a dead disk makes it.
_GRACE_SECONDS = 0.5

_logger = logging.getLogger(__name__)


class _Part(NamedTuple):
    entries: list[Entry]
    deadline: float
    committed: "asyncio.Future[bool]"


class LogWriter:
    """A request holds a place in `capacity` while it waits for the log."""

    def __init__(self, log: "DecisionLog", settings: Settings) -> None:
        self.capacity = Capacity(settings.max_in_flight, "requests waiting for the log")
        self._log, self._timeout = log, settings.log_timeout
        self._thread = ThreadPoolExecutor(1, "log")
        self._waiting: list[_Part] = []
        self._committer: asyncio.Task[None] | None = None
        self._writing = 0
        self._failing = False

    async def write(self, entries: list[Entry]) -> None:
        """Returns once the entries are on disk, or raises `UnavailableError`."""
        written = 0
        self._writing += 1
        try:
            while part := entries[written : written + max(GROUP_ROWS // self._writing, 32)]:
                if not await self._in_next_commit(part):
                    raise UnavailableError("the decision log cannot be written; try again shortly")
                written += len(part)
        finally:
            self._writing -= 1

    async def close(self) -> None:
        if self._committer is not None:
            await self._committer
        self._log.close()

    async def _in_next_commit(self, entries: list[Entry]) -> bool:
        loop = asyncio.get_running_loop()
        committed: asyncio.Future[bool] = loop.create_future()
        self._waiting.append(_Part(entries, time.monotonic() + self._timeout, committed))
        if self._committer is None or self._committer.done():
            self._committer = loop.create_task(self._commit_groups())
        timer = loop.call_later(self._timeout + _GRACE_SECONDS, _settle, committed, False)
        try:
            return await committed
        finally:
            timer.cancel()

    async def _commit_groups(self) -> None:
        while group := [part for part in self._waiting if not part.committed.done()]:
            self._waiting = []
            # The earliest, so that no decision is committed after its caller was refused.
            entries, deadline = [entry for part in group for entry in part.entries], group[0].deadline
            written = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, entries, deadline)
            if not written and (now := time.monotonic()) >= deadline:
                self._waiting[:0] = [part for part in group if part.deadline > now]
                group = [part for part in group if part.deadline <= now]
            for part in group:
                _settle(part.committed, written)

    def _commit(self, entries: list[Entry], deadline: float) -> bool:
        """The cause of a failure is for the operator, once, and not for each caller."""
        try:
            self._log.append(entries, deadline)
        except Exception as error:
            if not self._failing:
                known = isinstance(error, UnavailableError)
                cause = fields(cause=str(error)) if known else None
                _logger.error("decisions are refused until the log can be written", extra=cause, exc_info=not known)
            self._failing = True
            return False
        if self._failing:
            _logger.info("the decision log can be written again")
        self._failing = False
        return True


def _settle(committed: "asyncio.Future[bool]", written: bool) -> None:
    if not committed.done():
        committed.set_result(written)
