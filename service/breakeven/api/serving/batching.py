"""One-row requests that arrive together are decided together, since most of a row's cost is that of any call.

No request waits for one that has not yet arrived, and a row scores the same in any batch. If a row is refused, each
goes again alone, so one caller's fault is never another's.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any

from breakeven.api.responses import encode_json
from breakeven.api.server.limits import Capacity
from breakeven.api.serving.case_times import clear_implausible_times, reply_warnings
from breakeven.api.serving.decide import INLINE, Decided, Decider
from breakeven.api.serving.idempotency import Key, reply_to
from breakeven.api.serving.log_writer import LogWriter
from breakeven.api.serving.models import Served
from breakeven.errors import InputError, RowError
from breakeven.features.text import LONGEST_VALUE
from breakeven.log.storage.entries import Entry, Keyed, Trace
from breakeven.model.model import Model
from breakeven.model.predictions import Reply
from breakeven.model.reasons import Asked

BATCH_ROWS, BATCH_WORK = 32, 4 * INLINE.work
# Looking for company takes a turn of the event loop. Once so many in a row have found none, so many do not look.
LONE_IN_A_ROW, LONE_REQUESTS = 3, 31
_LONGEST_BODY = min(INLINE.body, LONGEST_VALUE)

# Plain tuples, since every request makes them. Those of a kind can be decided together.
Kind = tuple[Served, Asked | None]
# Its typed row, its body, its idempotency key and its trace.
Member = tuple[Any, bytes, Key | None, Trace]
_Waiting = list[tuple[Member, asyncio.Future[bytes]]]


def only_row(served: Served, reasons: Asked | None, body: bytes) -> Any:
    """The request's row, if it has just one, and that is quick enough for the event loop."""
    if len(body) > _LONGEST_BODY or (reasons and not served.explains) or served.work_with(reasons) > INLINE.work:
        return None
    return served.reader.only_row(body)


class Batcher:
    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._filling: dict[Kind, _Waiting] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._lone_in_a_row = self._not_looking = 0
        self.answer = self._answer if decider.log is None else partial(self._answer_within, decider.log.capacity)

    async def _answer_within(self, capacity: Capacity, kind: Kind, member: Member) -> bytes:
        with capacity:
            return await self._answer(kind, member)

    def _answer(self, kind: Kind, member: Member) -> Awaitable[bytes]:
        if self._not_looking:
            self._not_looking -= 1
            return self._alone(kind, member)
        waiting = self._filling.get(kind)
        if waiting is None or len(waiting) == BATCH_ROWS or len(waiting) * kind[0].work_with(kind[1]) > BATCH_WORK:
            waiting = self._filling[kind] = []
            # The task starts after those that are ready now, which are the requests that came with this one.
            self._running.add(task := asyncio.create_task(self._close(kind, waiting)))
            task.add_done_callback(self._running.discard)
        waiting.append((member, reply := asyncio.get_running_loop().create_future()))
        return reply

    async def _alone(self, kind: Kind, member: Member) -> bytes:
        [reply] = await self._replies(kind[0].model, kind[1], [member])
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _close(self, kind: Kind, waiting: _Waiting) -> None:
        if self._filling.get(kind) is waiting:
            del self._filling[kind]
        self._lone_in_a_row = self._lone_in_a_row + 1 if len(waiting) == 1 else 0
        if self._lone_in_a_row >= LONE_IN_A_ROW:
            self._not_looking = LONE_REQUESTS
        await self._settle(kind, waiting)

    async def _settle(self, kind: Kind, waiting: _Waiting) -> None:
        try:
            replies = await self._replies(kind[0].model, kind[1], [member for member, _ in waiting])
        except Exception as error:
            if isinstance(error, RowError) and len(waiting) > 1:
                await asyncio.gather(*(self._settle(kind, [each]) for each in waiting))
                return
            replies = [error] * len(waiting)
        for (_, future), reply in zip(waiting, replies, strict=True):
            if future.cancelled():
                continue
            if isinstance(reply, Exception):
                future.set_exception(reply)
            else:
                future.set_result(reply)

    async def _replies(self, model: Model, reasons: Asked | None, members: list[Member]) -> Sequence[bytes | Exception]:
        log, decided = self._decider.log, Decided([], [])
        batch = model.encoder.encode_typed([own[0] for own in members])
        stamps = () if log is None else [(key and key.text, *trace) for _, _, key, trace in members]
        replies = []
        predictions = self._decider.decide(model, batch, decided, stamps, reasons)
        cleared = clear_implausible_times(model, decided.entries)
        for row, prediction in enumerate(predictions.records()):
            noted = row in cleared or (batch.noted and batch.notes[row].any())
            warnings = reply_warnings(model, batch.notes[row : row + 1], [0] if row in cleared else []) if noted else []
            replies.append(encode_json(Reply(model.name, model.version, warnings, [prediction])))
        replayed = {} if log is None else await _write(log, members, decided.entries, replies)
        if replayed:
            fresh = [row for row in range(len(members)) if row not in replayed]
            decided.slices = [tally.of_rows(fresh) for tally in decided.slices]
        self._decider.count(model, decided)
        return [replayed.get(row, reply) for row, reply in enumerate(replies)] if replayed else replies


async def _write(
    log: LogWriter, members: list[Member], entries: list[Entry], replies: list[bytes]
) -> dict[int, bytes | InputError]:
    """By row, what those get whose key had been used: its answer, or a refusal."""
    keyed = {
        row: Keyed(key.answer(entries[row].model, body, [entries[row]], replies[row]), [entries[row]])
        for row, (_, body, key, _) in enumerate(members)
        if key
    }
    answers = await log.write_whole([entry for entry in entries if not entry.idempotency_key], [*keyed.values()])
    replayed: dict[int, bytes | InputError] = {}
    for (row, (own, _)), first in zip(keyed.items(), answers, strict=True):
        if first != own:
            try:
                replayed[row] = reply_to(own.request_digest, first)
            except InputError as error:
                replayed[row] = error
    return replayed
