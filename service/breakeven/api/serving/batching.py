"""One-row requests that arrive together are decided together, since most of a row's cost is that of any call.

No request waits for one that has not yet arrived, and a row scores the same in any batch. If a row is refused, each
goes again alone, so one caller's fault is never another's.
"""

import asyncio
from typing import Any

import numpy as np

from breakeven.api.responses import encode_json
from breakeven.api.serving.decide import INLINE, Decided, Decider
from breakeven.api.serving.models import Served
from breakeven.errors import RowError
from breakeven.features.notes import row_warnings
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.model import Model
from breakeven.model.predictions import Reply

BATCH_ROWS = 32
# Looking for company takes a turn of the event loop, so after finding none this many requests do not look.
LONE_REQUESTS = 15

Member = tuple[Any, "asyncio.Future[bytes]"]


class Batcher:
    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._filling: dict[Served, list[Member]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._lone = 0

    def admit(self, served: Served, body: bytes) -> Any:
        """The request's row, or None if it is to be answered alone."""
        if self._lone:
            self._lone -= 1
            return None
        if len(body) > min(INLINE.body, LONGEST_VALUE) or served.work * BATCH_ROWS > INLINE.work * 4:
            return None
        return served.reader.only_row(body)

    async def answer(self, served: Served, row: Any) -> bytes:
        if self._decider.log is None:
            return await self._join(served, row)
        with self._decider.log.capacity:
            return await self._join(served, row)

    def _join(self, served: Served, row: Any) -> "asyncio.Future[bytes]":
        loop = asyncio.get_running_loop()
        members = self._filling.get(served)
        if members is None or len(members) == BATCH_ROWS:
            members = self._filling[served] = []
            # The task starts after those that are ready now, which are the requests that came with this one.
            self._running.add(task := loop.create_task(self._settle(served, members)))
            task.add_done_callback(self._running.discard)
        members.append((row, reply := loop.create_future()))
        return reply

    async def _settle(self, served: Served, members: list[Member]) -> None:
        if self._filling.get(served) is members:
            del self._filling[served]
        if len(members) == 1:
            self._lone = LONE_REQUESTS
        await self._answer(served, members)

    async def _answer(self, served: Served, members: list[Member]) -> None:
        try:
            replies = await self._replies(served.model, [row for row, _ in members])
        except Exception as error:
            if isinstance(error, RowError) and len(members) > 1:
                await asyncio.gather(*(self._answer(served, [member]) for member in members))
                return
            for _, waiting in members:
                if not waiting.cancelled():
                    waiting.set_exception(error)
            return
        for (_, waiting), reply in zip(members, replies, strict=True):
            if not waiting.cancelled():
                waiting.set_result(reply)

    async def _replies(self, model: Model, rows: list[Any]) -> list[bytes]:
        batch, decided = model.encoder.encode_typed(rows), Decided([], [])
        predictions = self._decider.decide(model, batch, decided)
        if self._decider.log is not None:
            await self._decider.log.write(decided.entries)
        self._decider.count(model, decided)
        noted = np.flatnonzero(batch.notes.any(axis=1)).tolist() if batch.noted else ()
        warnings = {row: row_warnings(batch.notes[row : row + 1], model.schema.names) for row in noted}
        return [
            encode_json(Reply(model.name, model.version, warnings.get(row, []), [prediction]))
            for row, prediction in enumerate(predictions.records())
        ]
