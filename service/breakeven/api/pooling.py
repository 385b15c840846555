"""One-row requests that arrive together are decided together, since most of a row's cost is that of any call.

No request waits for one that has not yet arrived, and a row scores the same in any batch. If anything is wrong with
a pool, each of its requests is answered alone, so that one caller's fault is never another's.
"""

import asyncio
from collections import defaultdict
from typing import Any

import msgspec

from breakeven.api.desk import INLINE_BYTES, Desk
from breakeven.api.responses import BusyError, encode_json
from breakeven.api.shelf import Served
from breakeven.errors import InputError, UnavailableError
from breakeven.features.encoder import WARNINGS_SHOWN, Batch
from breakeven.model.model import Model
from breakeven.model.replies import Reply

POOL_ROWS = 32
# Looking for company takes a turn of the event loop, so after finding none this many requests do not look.
LONE_REQUESTS = 15

Member = tuple[msgspec.Raw, "asyncio.Future[bytes | None]"]


class _OneRow(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    rows: tuple[msgspec.Raw]


_decode = msgspec.json.Decoder(_OneRow).decode


class Pools:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._filling: dict[Model, list[Member]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._lone = 0

    def join(self, served: Served, body: bytes) -> "asyncio.Future[bytes | None] | None":
        """The reply to come. None, now or then, means that the request is to be answered alone."""
        if self._lone:
            self._lone -= 1
            return None
        if served.slow or len(body) > INLINE_BYTES:
            return None
        try:
            [row] = _decode(body).rows
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        loop = asyncio.get_running_loop()
        pool = self._filling.get(served.model)
        if pool is None or len(pool) == POOL_ROWS:
            pool = self._filling[served.model] = []
            # The task starts after those that are ready now, which are the requests that came with this one.
            self._running.add(task := loop.create_task(self._answer(served, pool)))
            task.add_done_callback(self._running.discard)
        pool.append((row, reply := loop.create_future()))
        return reply

    async def _answer(self, served: Served, pool: list[Member]) -> None:
        if self._filling.get(served.model) is pool:
            del self._filling[served.model]
        replies: list[bytes | None] = [None] * len(pool)
        outage = None
        try:
            if len(pool) == 1:
                self._lone = LONE_REQUESTS
                return
            body = b'{"rows":[%b]}' % b",".join([row for row, _ in pool])
            replies[:] = await self._desk.answer(
                served,
                lambda: served.reader.read(body),
                lambda batch, _, columns: _replies(served.model, batch, columns),
                size=0,
                requests=len(pool),
            )
        except (InputError, BusyError):
            pass
        except UnavailableError as error:
            outage = error.message
        finally:
            for (_, waiting), reply in zip(pool, replies, strict=True):
                if waiting.cancelled():
                    continue
                if outage is None:
                    waiting.set_result(reply)
                else:
                    waiting.set_exception(UnavailableError(outage))


def _replies(model: Model, batch: Batch, columns: dict[str, list[Any]]) -> list[bytes]:
    if batch.noted > WARNINGS_SHOWN:
        raise InputError("some of the rows' warnings would be left out")
    whole = model.reply(batch, columns)
    warnings = defaultdict(list)
    for warning in whole.warnings:
        warnings[warning["row"]].append(warning | {"row": 0})
    return [
        encode_json(Reply(whole.model, whole.version, warnings.get(row, []), [prediction]))
        for row, prediction in enumerate(whole.predictions)
    ]
