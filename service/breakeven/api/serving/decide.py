"""The one way that rows become a reply, whatever the protocol: admit, decide, log, count.

A request is first tried on the event loop, and then in each queue in turn, until it meets one that takes its size.
So it never waits behind one that is much larger. A long one goes slice by slice, which keeps its memory level, lets
other threads run, and lets it stop when its caller has gone.
"""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from breakeven.api.codecs.contract import Reader, Rows, Writer
from breakeven.api.server.body import decompressed, too_large
from breakeven.api.server.limits import Budget, WorkQueue
from breakeven.api.serving.log_writer import LogWriter
from breakeven.api.serving.models import Served
from breakeven.api.settings import Settings
from breakeven.api.telemetry.counters import Counters
from breakeven.cancellation import checkpoint
from breakeven.compiled import Bytes
from breakeven.errors import DETAILS_SHOWN, Detail, RowError, TooLargeError
from breakeven.features.encoder import Batch
from breakeven.model.model import Decisions, Model
from breakeven.monitoring.entries import Entry, EntryMaker

MAX_REASONS = 1_000_000
MILLISECOND = 1_000_000
SLICE_WORK = 40 * MILLISECOND


class Size(NamedTuple):
    """Of a request: the bytes of its body, and roughly the nanoseconds that its rows take."""

    body: int
    work: float


# This takes less time than handing it to a thread would.
INLINE = Size(16_384, MILLISECOND)
QUEUES = {
    "small": Size(2**18, 10 * MILLISECOND),
    "medium": Size(4 * 2**20, 500 * MILLISECOND),
    "large": Size(sys.maxsize, math.inf),
}


@dataclass(slots=True)
class Call:
    """A request for decisions. `encoding` is its Content-Encoding."""

    served: Served
    body: bytes
    encoding: bytes | None
    reader: Reader
    writer: Writer
    reasons: int


@dataclass(slots=True)
class Decided:
    """What is still to be logged and counted. Nothing of it may be sent before it is."""

    entries: list[Entry]
    slices: list[tuple[Decisions, Bytes, int]]
    size: int = 0
    reply: bytes = b""


class Decider:
    def __init__(self, settings: Settings, counters: Counters, log: LogWriter | None, results: Budget) -> None:
        self.log, self._settings, self._counters, self._results = log, settings, counters, results
        self._queues = [(WorkQueue(f"{name} requests", settings.max_in_flight), size) for name, size in QUEUES.items()]
        self._make_entries = EntryMaker()

    async def answer(self, call: Call) -> bytes:
        """A refusal is a `BreakevenError`."""
        inline = len(call.body) <= INLINE.body and (call.served.explains or not call.reasons)
        decided = (inline and self._try(call, INLINE)) or await self._in_a_queue(call)
        if self.log is not None:
            with self.log.capacity:
                await self.log.write(decided.entries)
        self.count(call.served.model, decided)
        return decided.reply

    def decide(
        self, model: Model, batch: Batch, decided: Decided, reasons: int = 0, *, listed: bool = True
    ) -> tuple[Decisions, dict[str, list[Any]]]:
        """One slice, which is added to `decided`. The columns are `Model.columns`, with `decision_id` if logged."""
        decisions = model.decide(batch)
        needed = listed or self.log is not None or model.schema.identifier
        columns = model.columns(batch, decisions, reasons) if needed else {}
        if self.log is not None:
            entries = self._make_entries(model, batch, columns)
            columns["decision_id"] = [entry[0] for entry in entries]
            decided.entries += entries
        decided.slices.append((decisions, batch.notes, batch.noted))
        return decisions, columns

    def count(self, model: Model, decided: Decided) -> None:
        for decisions, notes, noted in decided.slices:
            self._counters.decisions(model, decisions, notes, noted)

    async def _in_a_queue(self, call: Call) -> Decided:
        for queue, size in self._queues:
            if len(call.body) <= size.body and (decided := await queue.run(partial(self._try, call, size))):
                self._results.take(decided.size)
                return decided
        raise too_large(self._settings.max_body_bytes)

    def _try(self, call: Call, most: Size) -> Decided | None:
        """None if the request proves to be larger than `most`."""
        body: bytes | None = call.body
        if call.encoding is not None:
            body = decompressed(call.body, call.encoding, min(most.body, self._settings.max_body_bytes))
        if body is None:
            return None
        rows, model, work = call.reader.read(body), call.served.model, call.served.work
        if call.reasons:
            reasons = min(call.reasons, len(model.schema.features))
            if rows.length * reasons > MAX_REASONS:
                raise TooLargeError(f"a request's rows times its reasons may be at most {MAX_REASONS:,}; send fewer")
            work += model.explainer.work + 1500 * reasons
        if rows.length * work > most.work:
            return None
        return self._in_slices(call, rows, max(SLICE_WORK // work, 1))

    def _in_slices(self, call: Call, rows: Rows, step: int) -> Decided:
        model, writer, decided = call.served.model, call.writer, Decided([], [])
        faults: list[Detail] = []
        total = noted = 0
        for first in range(0, rows.length or 1, step):
            try:
                batch = rows.encode(slice(first, first + step))
                # After a fault the other rows are only read, so that the error can say how many faults there are.
                if not total:
                    made = self.decide(model, batch, decided, call.reasons, listed=writer.listed)
                    decided.size += writer.add(batch, *made)
                    noted += batch.noted
            except RowError as error:
                faults += [replace(fault, row=first + (fault.row or 0)) for fault in error.details]
                total += error.total
                del faults[DETAILS_SHOWN:]
            if rows.length > 1:
                self._check_progress(decided, first)
        if total:
            raise RowError(faults, total)
        notes = np.concatenate([notes for _, notes, _ in decided.slices]) if noted else None
        decided.reply = writer.finish([] if notes is None else model.encoder.warnings(notes))
        return decided

    def _check_progress(self, decided: Decided, first: int) -> None:
        checkpoint()
        decided.size += sum(map(sys.getsizeof, chain.from_iterable(decided.entries[first:])))
        if decided.size > (limit := self._settings.max_result_bytes):
            raise TooLargeError(f"a request's reply and log entries may take at most {limit:,} bytes; send fewer rows")
