"""Gather one-row requests that arrive together into one group, since most of a row's cost is the overhead of a call.

No request waits for one that has not yet arrived, and a row scores the same in any batch. If a row is refused, each
request is retried by itself, so one caller's fault is never another's.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from breakeven.api.codecs.contract import ParsedRows
from breakeven.api.codecs.json import OneRowWriter
from breakeven.api.server.limits import Capacity
from breakeven.api.serving.decide import Decided, Decider, Member
from breakeven.api.serving.dispatch import INLINE
from breakeven.api.serving.models import Served
from breakeven.errors import RowError
from breakeven.features.batch import Batch
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.reasons import ReasonRequest

if TYPE_CHECKING:
    from breakeven.log.history.fetching import Arrivals

BATCH_ROWS, BATCH_WORK = 32, 4 * INLINE.work
# Gathering costs a turn of the event loop. So after 3 batches of one row, batching is skipped for 31 requests.
SINGLES_BEFORE_SKIPPING, REQUESTS_SKIPPED = 3, 31
_LONGEST_BODY = min(INLINE.body, LONGEST_VALUE)

# Requests can share a batch if they ask the same version for the same reasons.
Kind = tuple[Served, ReasonRequest | None]
# Each request's typed row, the request, and its future reply.
_Waiting = list[tuple[Any, Member, asyncio.Future[bytes]]]
# Rows that have been to the history: their batch, if it is at hand, and what they fetched.
_Visit = tuple[Batch | None, "Arrivals"]


def batchable_row(served: Served, reasons: ReasonRequest | None, body: bytes) -> Any:
    """The request's typed row, if it has just one and that is quick enough for the event loop; otherwise None."""
    if len(body) > _LONGEST_BODY or (reasons and not served.explainer_ready) or served.work_with(reasons) > INLINE.work:
        return None
    return served.reader.only_row(body)


class Batcher:
    """Gathers one-row requests into batches, has each batch decided at once, and hands out the replies."""

    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._filling: dict[Kind, _Waiting] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._singles = self._left_to_skip = 0
        self.answer = (
            self._answer if decider.log is None else partial(self._answer_holding_log_slot, decider.log.capacity)
        )

    async def _answer_holding_log_slot(self, capacity: Capacity, kind: Kind, row: Any, member: Member) -> bytes:
        with capacity:
            return await self._answer(kind, row, member)

    async def _answer(self, kind: Kind, row: Any, member: Member) -> bytes:
        """Add a request to the open batch of its kind, unless batching is being skipped, and return its reply."""
        if self._left_to_skip:
            self._left_to_skip -= 1
            visit = await self._fetch(kind[0], (row,), (member,)) if kind[0].fetches else None
            [reply] = await self._decider.commit(self._decide(kind, (row,), (member,), visit))
            if isinstance(reply, bytes):
                return reply
            raise reply
        waiting = self._filling.get(kind)
        if waiting is None or len(waiting) == BATCH_ROWS or len(waiting) * kind[0].work_with(kind[1]) > BATCH_WORK:
            waiting = self._filling[kind] = []
            # The task starts after those that are ready now, which are the requests that came with this one.
            self._running.add(task := asyncio.create_task(self._close_batch(kind, waiting)))
            task.add_done_callback(self._running.discard)
        future: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        waiting.append((row, member, future))
        return await future

    async def _close_batch(self, kind: Kind, waiting: _Waiting) -> None:
        """Stop adding requests to a batch, and answer it."""
        if self._filling.get(kind) is waiting:
            del self._filling[kind]
        self._singles = self._singles + 1 if len(waiting) == 1 else 0
        if self._singles >= SINGLES_BEFORE_SKIPPING:
            self._left_to_skip = REQUESTS_SKIPPED
        await self._answer_batch(kind, waiting)

    async def _answer_batch(self, kind: Kind, waiting: _Waiting, visit: _Visit | None = None) -> None:
        """Decide and commit a batch, and resolve its futures. After a bad row, each request is retried alone.

        One that has been to the history keeps its `visit`, so that it neither enters twice nor sees later requests.
        """
        rows, members, futures = zip(*waiting, strict=True)
        try:
            if visit is None and kind[0].fetches:
                visit = await self._fetch(kind[0], rows, members)
            replies: Sequence[bytes | Exception] = await self._decider.commit(self._decide(kind, rows, members, visit))
        except Exception as error:
            if isinstance(error, RowError) and len(waiting) > 1:
                visits = [visit and (None, visit[1].take(slice(row, row + 1))) for row in range(len(waiting))]
                await asyncio.gather(
                    *(self._answer_batch(kind, [r], own) for r, own in zip(waiting, visits, strict=True))
                )
                return
            replies = [error] * len(waiting)
        for future, reply in zip(futures, replies, strict=True):
            if future.cancelled():
                continue
            if isinstance(reply, Exception):
                future.set_exception(reply)
            else:
                future.set_result(reply)

    async def _fetch(self, served: Served, rows: Sequence[Any], members: Sequence[Member]) -> _Visit:
        assert served.fetcher is not None
        assert self._decider.log is not None
        batch, keyed = served.model.request_encoder.encode_typed(rows), [key and (key.text, 0) for _, key, _ in members]
        await self._decider.log.fetch(arrivals := served.fetcher.prepare(batch, keyed, live=served.live))
        return batch, arrivals

    def _decide(self, kind: Kind, rows: Sequence[Any], members: Sequence[Member], visit: _Visit | None) -> Decided:
        (served, reasons), encoded = kind, visit and visit[0]
        parsed = ParsedRows(len(rows), lambda part: encoded or served.model.request_encoder.encode_typed(rows[part]))
        fetch = None if visit is None else lambda batch, first: visit[1]
        return self._decider.decide(served, reasons, members, parsed, OneRowWriter(served.model, []), fetch)
