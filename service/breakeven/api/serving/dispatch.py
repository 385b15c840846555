"""Choose where a request is decided: on the event loop, or on the thread of a queue for its size.

A request's size is known only once it is parsed. So it is tried on the loop and then in each queue, the smallest first,
until it fits. That way it never waits behind a much larger one.
"""

import asyncio
import math
import sys
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from breakeven.api.codecs.contract import Reader, Writer
from breakeven.api.server.body import body_too_large, decompressed
from breakeven.api.server.limits import Budget, Capacity, WorkQueue
from breakeven.api.serving.decide import Decided, Decider, Fetch
from breakeven.api.serving.idempotency import Key, stored_reply
from breakeven.api.serving.models import MILLISECOND, Served
from breakeven.api.settings import Settings
from breakeven.errors import InputError, TooLargeError
from breakeven.features.batch import Batch
from breakeven.log.storage.entries import Trace
from breakeven.model.reasons import ReasonRequest

if TYPE_CHECKING:
    from breakeven.log.history.fetching import Arrivals

MAX_REASONS = 1_000_000


class Size(NamedTuple):
    """A bound on a request's size: the bytes of its body, and roughly the nanoseconds that its rows take."""

    body: int
    work: float


# A request this small takes less time than handing it to a thread would.
INLINE = Size(16_384, MILLISECOND)
SMALL, MEDIUM, LARGE = Size(2**18, 10 * MILLISECOND), Size(2**22, 500 * MILLISECOND), Size(sys.maxsize, math.inf)


class Call(NamedTuple):
    """A request for decisions, not yet parsed. `encoding` is its Content-Encoding."""

    served: Served
    body: bytes
    encoding: bytes | None
    reader: Reader
    writer: Writer
    reasons: ReasonRequest | None
    key: Key | None
    trace: Trace


class Dispatcher:
    """Runs a request on the event loop if it is small, or else in the queue for its size."""

    def __init__(self, settings: Settings, decider: Decider, results: Budget) -> None:
        self._decider, self._log, self._max_body_bytes = decider, decider.log, settings.max_body_bytes
        sizes = {"small": SMALL, "medium": MEDIUM, "large": LARGE}
        self.queues = {size: WorkQueue(f"{name} requests", settings.max_in_flight) for name, size in sizes.items()}
        self._large, self._one_large = Capacity(settings.max_in_flight, "large requests in flight"), asyncio.Lock()
        self._results, self._stored_answers = results, WorkQueue("look-ups of answers", settings.max_in_flight, 2)

    async def answer(self, call: Call) -> bytes:
        """Decide a request as a group of one, and return its reply or raise a `BreakevenError`.

        Most idempotency keys are new, so a small request is decided first, and its commit finds out if the key is used.
        """
        # One that visits the history waits for the database, which the event loop must never do.
        fetch = partial(self._fetch, call, asyncio.get_running_loop()) if call.served.fetches else None
        try:
            is_quick = fetch is None and (call.served.explainer_ready or not call.reasons)
            decided = self._decide_within(call, INLINE) if is_quick else None
        except InputError:
            # The version that first answered this key may have accepted what the live one refuses.
            if reply := await self._look_up_reply(call):
                return reply
            raise
        if decided:
            return await self._commit(decided)
        if reply := await self._look_up_reply(call):
            return reply
        for size in (SMALL, MEDIUM):
            if decided := await self._decide_in_queue(call, size, fetch):
                return await self._commit(decided)
        # One at a time until it is logged, or results would pile up in memory in front of the log.
        with self._large:
            async with self._one_large:
                if decided := await self._decide_in_queue(call, LARGE, fetch):
                    return await self._commit(decided)
        raise body_too_large(self._max_body_bytes)

    async def _commit(self, decided: Decided) -> bytes:
        """Log and count one request's decisions, and return its reply or raise its refusal."""
        with self._log.capacity if self._log else nullcontext():
            replies = await self._decider.commit(decided)
        if isinstance(replies[0], bytes):
            return replies[0]
        # Popped, or the error's traceback would hold the error, and keep the request's data in a cycle.
        raise cast(InputError, replies.pop())

    async def _look_up_reply(self, call: Call) -> bytes | None:
        """The stored reply, if the request has an idempotency key that has been used."""
        if (key := call.key) is None or (log := self._log) is None:
            return None
        await log.outage.refuse_if_ongoing()

        def look_up() -> bytes | None:
            stored, limit = log.stored_answer(call.served.model.name, key.text), self._max_body_bytes
            return stored and stored_reply(key.digest(decompressed(call.body, call.encoding, limit) or b""), stored)

        if reply := await self._stored_answers.run(look_up):
            self._results.take(len(reply))
        return reply

    async def _decide_in_queue(self, call: Call, size: Size, fetch: Fetch | None) -> Decided | None:
        """Decide the request on the thread for this size, or return None if it is larger."""
        if len(call.body) > size.body:
            return None
        if decided := await self.queues[size].run(partial(self._decide_within, call, size, fetch)):
            self._results.take(decided.size)
        return decided

    def _fetch(self, call: Call, loop: asyncio.AbstractEventLoop, batch: Batch, first: int) -> "Arrivals":
        """Take a slice of rows to the history, and block this thread until they are back."""
        assert call.served.fetcher is not None
        assert self._log is not None
        keyed = [call.key and (call.key.text, row) for row in range(first, first + len(batch))]
        arrivals = call.served.fetcher.prepare(batch, keyed, live=call.served.live)
        asyncio.run_coroutine_threadsafe(self._log.fetch(arrivals), loop).result()
        return arrivals

    def _decide_within(self, call: Call, limit: Size, fetch: Fetch | None = None) -> Decided | None:
        """Parse and decide the request, or return None if it proves to be larger than `limit`."""
        if (body := decompressed(call.body, call.encoding, min(limit.body, self._max_body_bytes))) is None:
            return None
        rows, served, reasons = call.reader.read(body), call.served, call.reasons
        if reasons and rows.length * min(reasons.most, len(served.model.schema.features)) > MAX_REASONS:
            raise TooLargeError(f"a request's rows times its reasons may be at most {MAX_REASONS:,}; send fewer")
        if call.key and self._log:
            self._log.check_fits_one_commit(rows.length, 0)
        if rows.length * served.work_with(reasons) > limit.work:
            return None
        decided = self._decider.decide(served, reasons, [(body, call.key, call.trace)], rows, call.writer, fetch)
        if call.key and self._log:
            self._log.check_fits_one_commit(rows.length, decided.size)
        return decided
