"""The one way that rows become a reply, whatever the protocol: admit, decide, log, count.

A request is first tried on the event loop, and then in each queue in turn, until it meets one that takes its size.
So it never waits behind one that is much larger. A long one goes slice by slice, which keeps its memory level, lets
other threads run, and lets it stop when its caller has gone.
"""

import asyncio
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from breakeven.api.codecs.contract import ParsedRows, Reader, Writer
from breakeven.api.server.body import decompressed, too_large
from breakeven.api.server.limits import Budget, Capacity, WorkQueue
from breakeven.api.serving.case_times import clear_implausible_times, reply_warnings
from breakeven.api.serving.idempotency import Key, reply_to
from breakeven.api.serving.log_writer import LogWriter
from breakeven.api.serving.models import Served
from breakeven.api.settings import Settings
from breakeven.api.telemetry.counters import Counters
from breakeven.cancellation import checkpoint
from breakeven.compiled import Bytes
from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError, TooLargeError
from breakeven.features.batch import Batch
from breakeven.log.storage.entries import Answer, DecisionIds, Entry, Keyed, Stamp, Trace, cases_of, entries_of
from breakeven.model.model import Model
from breakeven.model.predictions import Predictions
from breakeven.model.reasons import Asked
from breakeven.policies.exploration import Exploration
from breakeven.policies.policy import DecisionArrays

MAX_REASONS = 1_000_000
FAULTS_COUNTED = 100_000
MILLISECOND = 1_000_000
SLICE_WORK, SLICE_BYTES = 40 * MILLISECOND, 8 * 2**20


class Size(NamedTuple):
    """Of a request: the bytes of its body, and roughly the nanoseconds that its rows take."""

    body: int
    work: float


# This takes less time than handing it to a thread would.
INLINE = Size(16_384, MILLISECOND)
SMALL, MEDIUM, LARGE = Size(2**18, 10 * MILLISECOND), Size(2**22, 500 * MILLISECOND), Size(sys.maxsize, math.inf)


@dataclass(slots=True)
class Call:
    """A request for decisions. `encoding` is its Content-Encoding."""

    served: Served
    body: bytes
    encoding: bytes | None
    reader: Reader
    writer: Writer
    reasons: Asked | None
    key: Key | None
    trace: Trace


class Tally(NamedTuple):
    """What the counters need of a slice."""

    decisions: DecisionArrays
    notes: Bytes
    noted: int
    exploration: Exploration | None

    def of_rows(self, rows: list[int]) -> "Tally":
        decisions = DecisionArrays._make(column[rows] for column in self.decisions)
        exploration = self.exploration and Exploration._make(column[rows] for column in self.exploration)
        return Tally(decisions, self.notes[rows], self.noted, exploration)


@dataclass(slots=True)
class Decided:
    """What is still to be logged and counted. Nothing of it may be sent before it is."""

    entries: list[Entry]
    slices: list[Tally]
    live: bool = True
    size: int = 0
    reply: bytes = b""
    answer: Answer | None = None


class Decider:
    def __init__(self, settings: Settings, counters: Counters, log: LogWriter | None, results: Budget) -> None:
        self.log, self._settings, self._counters, self._results = log, settings, counters, results
        sizes = {"small": SMALL, "medium": MEDIUM, "large": LARGE}
        self.queues = {size: WorkQueue(f"{name} requests", settings.max_in_flight) for name, size in sizes.items()}
        self._large, self._one_large = Capacity(settings.max_in_flight, "large requests in flight"), asyncio.Lock()
        self._ids, self._stored_answers = DecisionIds(), WorkQueue("look-ups of answers", settings.max_in_flight, 2)

    async def answer(self, call: Call) -> bytes:
        """A refusal is a `BreakevenError`.

        Most keys are new, so a small request is decided first, and its commit tells if it has been answered before.
        """
        try:
            decided = self._try(call, INLINE) if call.served.explains or not call.reasons else None
        except InputError:
            # The version that answered it may have taken what the live one refuses.
            if reply := await self._replay(call):
                return reply
            raise
        if decided:
            return await self._logged(call, decided)
        if reply := await self._replay(call):
            return reply
        for size in (SMALL, MEDIUM):
            if decided := await self._in_queue(call, size):
                return await self._logged(call, decided)
        # One at a time until it is logged, or results would pile up in memory in front of the log.
        with self._large:
            async with self._one_large:
                if decided := await self._in_queue(call, LARGE):
                    return await self._logged(call, decided)
        raise too_large(self._settings.max_body_bytes)

    def decide(
        self, model: Model, batch: Batch, decided: Decided, stamps: Iterable[Stamp], reasons: Asked | None
    ) -> Predictions:
        """One slice, which is added to `decided`. `stamps` has that of each row's request."""
        if self.log is None:
            predictions = model.predictions(batch, reasons)
        else:
            explores = model.policy.feedback.explore is not None
            draw = partial(self.log.lottery.draw, model.name, cases_of(model, batch)) if explores else None
            predictions = model.predictions(batch, reasons, self._ids.take(len(batch)), draw)
            decided.entries += entries_of(model, predictions, stamps, live=decided.live)
        decided.slices.append(Tally(predictions.decisions, batch.notes, batch.noted, predictions.exploration))
        return predictions

    def count(self, model: Model, decided: Decided) -> None:
        for decisions, notes, noted, exploration in decided.slices if decided.live else ():
            self._counters.decisions(model, decisions, notes, noted)
            if exploration is not None:
                self._counters.explored(model, int(np.count_nonzero(exploration.explored)))

    async def _logged(self, call: Call, decided: Decided) -> bytes:
        if self.log is not None:
            with self.log.capacity:
                if (own := decided.answer) is None:
                    await self.log.write(decided.entries)
                elif (first := (await self.log.write_whole([], [Keyed(own, decided.entries)]))[0]) != own:
                    return reply_to(own.request_digest, first)
        self.count(call.served.model, decided)
        return decided.reply

    async def _replay(self, call: Call) -> bytes | None:
        """The stored answer, if the request has a key that has been used."""
        if (key := call.key) is None or (writer := self.log) is None:
            return None

        await writer.outage.refuse_during()

        def look_up() -> bytes | None:
            stored = writer.answer(call.served.model.name, key.text)
            return stored and key.replay(stored, decompressed(call.body, call.encoding, limit) or b"")

        limit = self._settings.max_body_bytes
        if reply := await self._stored_answers.run(look_up):
            self._results.take(len(reply))
        return reply

    async def _in_queue(self, call: Call, size: Size) -> Decided | None:
        if len(call.body) <= size.body and (decided := await self.queues[size].run(partial(self._try, call, size))):
            self._results.take(decided.size)
            return decided
        return None

    def _try(self, call: Call, most: Size) -> Decided | None:
        """None if the request proves to be larger than `most`."""
        if (body := decompressed(call.body, call.encoding, min(most.body, self._settings.max_body_bytes))) is None:
            return None
        rows, model = call.reader.read(body), call.served.model
        if call.reasons and rows.length * min(call.reasons.most, len(model.schema.features)) > MAX_REASONS:
            raise TooLargeError(f"a request's rows times its reasons may be at most {MAX_REASONS:,}; send fewer")
        if call.key and self.log:
            self.log.check_whole(rows.length, 0)
        work = call.served.work_with(call.reasons)
        if rows.length * work > most.work:
            return None
        # Long values take little time, but as Python's text up to four times their bytes.
        decided = self._in_slices(call, rows, max(min(SLICE_WORK // work, SLICE_BYTES // (rows.widest or 1)), 1))
        if call.key and self.log:
            self.log.check_whole(rows.length, decided.size)
            decided.answer = call.key.answer(model.name, body, decided.entries, decided.reply)
        return decided

    def _in_slices(self, call: Call, rows: ParsedRows, step: int) -> Decided:
        model, writer, decided = call.served.model, call.writer, Decided([], [], call.served.live)
        stamps = repeat((call.key and call.key.text, *call.trace))
        faults: list[Detail] = []
        total = noted = 0
        for first in range(0, rows.length or 1, step):
            try:
                batch = rows.encode(slice(first, first + step))
                # After a fault the other rows are only read, so that the error can say how many faults there are.
                if not total:
                    decided.size += writer.add(self.decide(model, batch, decided, stamps, call.reasons))
                    noted += batch.noted
            except RowError as error:
                faults += [replace(fault, row=first + (fault.row or 0)) for fault in error.details]
                total += error.total
                del faults[DETAILS_SHOWN:]
            if total > FAULTS_COUNTED:
                raise RowError(faults, total, whole=first + step >= rows.length)
            if rows.length > 1:
                self._check_progress(decided, first, min((first + step) / rows.length, 1))
        if total:
            raise RowError(faults, total)
        cleared = clear_implausible_times(model, decided.entries)
        notes = np.concatenate([tally.notes for tally in decided.slices]) if noted or cleared else None
        decided.reply = writer.finish([] if notes is None else reply_warnings(model, notes, cleared))
        return decided

    def _check_progress(self, decided: Decided, first: int, done: float) -> None:
        """After the slice that starts at the row `first`, with the share `done` of the rows."""
        checkpoint()
        decided.size += sum(map(sys.getsizeof, chain.from_iterable(decided.entries[first:])))
        if decided.size > (limit := self._settings.max_result_bytes) * max(done, 1 / 8):
            raise TooLargeError(
                f"going by its first rows, this request's reply and log entries would take over {limit:,} bytes; "
                "send fewer rows at once"
            )
