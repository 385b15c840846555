"""One-row requests that arrive together are decided together, since most of a row's cost is that of any call.

No request waits for one that has not yet arrived, and a row scores the same in any batch. If a row is refused, each
goes again alone, so one caller's fault is never another's.
"""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from breakeven.api.responses import encode_json
from breakeven.api.serving.decide import INLINE, Decided, Decider
from breakeven.api.serving.idempotency import Key, reply_to
from breakeven.api.serving.log_writer import LogWriter
from breakeven.api.serving.models import Served
from breakeven.errors import InputError, RowError
from breakeven.features.notes import row_warnings
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.model import Model
from breakeven.model.predictions import Reply
from breakeven.model.reasons import Asked
from breakeven.monitoring.storage.entries import Entry, Keyed, Trace

BATCH_ROWS, BATCH_WORK = 32, 4 * INLINE.work
# Looking for company takes a turn of the event loop, so after finding none this many requests do not look.
# Beside a commit to the log that turn is nothing.
LONE_REQUESTS = 15
_LONGEST_BODY = min(INLINE.body, LONGEST_VALUE)


class Member(NamedTuple):
    row: Any
    body: bytes
    key: Key | None
    trace: Trace
    reply: "asyncio.Future[bytes]"


# Requests that can be decided together.
Kind = tuple[Served, Asked | None]


class Batcher:
    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._filling: dict[Kind, list[Member]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._capacity = decider.log.capacity if decider.log else nullcontext()
        self._lone = 0

    def admit(self, served: Served, reasons: Asked | None, body: bytes) -> Any:
        """The request's row, or None if it is to be answered alone."""
        if self._lone:
            self._lone -= 1
            return None
        if len(body) > _LONGEST_BODY or (reasons and not served.explains) or served.work_with(reasons) > INLINE.work:
            return None
        return served.reader.only_row(body)

    async def answer(
        self, served: Served, reasons: Asked | None, row: Any, body: bytes, key: Key | None, trace: Trace
    ) -> bytes:
        loop, kind = asyncio.get_running_loop(), (served, reasons)
        with self._capacity:
            members = self._filling.get(kind)
            if members is None or len(members) == BATCH_ROWS or len(members) * served.work_with(reasons) > BATCH_WORK:
                members = self._filling[kind] = []
                # The task starts after those that are ready now, which are the requests that came with this one.
                self._running.add(task := loop.create_task(self._settle(kind, members)))
                task.add_done_callback(self._running.discard)
            members.append(member := Member(row, body, key, trace, loop.create_future()))
            return await member.reply

    async def _settle(self, kind: Kind, members: list[Member]) -> None:
        if self._filling.get(kind) is members:
            del self._filling[kind]
        if len(members) == 1 and self._decider.log is None:
            self._lone = LONE_REQUESTS
        await self._answer(kind, members)

    async def _answer(self, kind: Kind, members: list[Member]) -> None:
        try:
            replies = await self._replies(kind[0].model, kind[1], members)
        except Exception as error:
            if isinstance(error, RowError) and len(members) > 1:
                await asyncio.gather(*(self._answer(kind, [member]) for member in members))
                return
            replies = [error] * len(members)
        for member, reply in zip(members, replies, strict=True):
            if member.reply.cancelled():
                continue
            if isinstance(reply, Exception):
                member.reply.set_exception(reply)
            else:
                member.reply.set_result(reply)

    async def _replies(self, model: Model, reasons: Asked | None, members: list[Member]) -> Sequence[bytes | Exception]:
        batch, decided = model.encoder.encode_typed([member.row for member in members]), Decided([], [])
        stamps = ((member.key and member.key.text, *member.trace) for member in members)
        predictions = self._decider.decide(model, batch, decided, stamps, reasons)
        noted = np.flatnonzero(batch.notes.any(axis=1)).tolist() if batch.noted else ()
        warnings = {row: row_warnings(batch.notes[row : row + 1], model.schema.names) for row in noted}
        replies = [
            encode_json(Reply(model.name, model.version, warnings.get(row, []), [prediction]))
            for row, prediction in enumerate(predictions.records())
        ]
        log = self._decider.log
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
        for row, (_, body, key, *_) in enumerate(members)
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
