"""Commit decisions in groups: those that arrive during one commit all go into the next."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from breakeven.api.logs import fields
from breakeven.errors import UnavailableError
from breakeven.monitoring.entries import Entry

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog

_logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, log: "DecisionLog") -> None:
        self._log = log
        self._thread = ThreadPoolExecutor(1, "log")
        self._entries: list[Entry] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._writer: asyncio.Task[None] | None = None
        self._failing = False

    def record(self, entries: list[Entry]) -> "asyncio.Future[None]":
        """Done once the entries are on disk, or with an `UnavailableError`."""
        loop = asyncio.get_running_loop()
        self._entries += entries
        self._waiting.append(committed := loop.create_future())
        if self._writer is None or self._writer.done():
            self._writer = loop.create_task(self._write())
        return committed

    async def close(self) -> None:
        if self._writer is not None:
            await self._writer
        self._log.close()

    async def _write(self) -> None:
        while self._waiting:
            entries, waiting, self._entries, self._waiting = self._entries, self._waiting, [], []
            written = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, entries)
            for committed in waiting:
                if committed.cancelled():
                    continue
                if written:
                    committed.set_result(None)
                else:
                    committed.set_exception(UnavailableError("the decision log cannot be written; try again shortly"))

    def _commit(self, entries: list[Entry]) -> bool:
        """The cause of a failure is for the operator, once, and not for each caller."""
        try:
            self._log.append(entries)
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
