"""The one way that a request for decisions is answered, whatever its protocol."""

from asyncio import get_running_loop
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from breakeven.api.capacity import Capacity
from breakeven.api.counters import Counters
from breakeven.api.recorder import Recorder
from breakeven.api.shelf import Served
from breakeven.features.encoder import Batch
from breakeven.model.model import Decisions
from breakeven.monitoring.entries import Entry, EntryMaker

# A body up to this size is scored in less time than handing it to a thread would take.
INLINE_BYTES = 16_384
# Workers are what use more cores. The second thread keeps one long request from holding up all the rest.
THREADS = 2

T = TypeVar("T")
Present = Callable[[Batch, Decisions, dict[str, list[Any]]], T]


class Desk:
    def __init__(self, counters: Counters, recorder: Recorder | None, max_in_flight: int) -> None:
        self._counters, self._recorder = counters, recorder
        self._capacity = Capacity(max_in_flight, "requests for decisions in flight")
        self._threads = ThreadPoolExecutor(THREADS, "score")
        self._make_entries = EntryMaker()

    async def answer(
        self,
        served: Served,
        read: Callable[[], Batch],
        present: Present[T],
        *,
        size: int,
        reasons: int = 0,
        requests: int = 1,
        listed: bool = True,
    ) -> T:
        """Admit, decide, log and count. Send nothing of the result before this returns it.

        `size` is the body's, in bytes, and `requests` how many it joins. `read` and `present` may run in another
        thread. `present` gets the fields of `Model.columns`, and `decision_id` when the log is on. Unless `listed`,
        it may get none, where `Decisions` holds them all. A refusal is a `BreakevenError`.
        """
        inline = size <= (INLINE_BYTES // 8 if served.slow else INLINE_BYTES) and not reasons
        if inline and self._recorder is None:
            # Nothing waits here, so there is no place to take.
            result, batch, decisions, _ = self._decide(served, read, present, reasons, listed)
        else:
            self._capacity.take(requests)
            try:
                work = served, read, present, reasons, listed
                result, batch, decisions, entries = (
                    self._decide(*work)
                    if inline
                    else await get_running_loop().run_in_executor(self._threads, self._decide, *work)
                )
                if self._recorder is not None and entries:
                    await self._recorder.record(entries)
            finally:
                self._capacity.give_back(requests)
        self._counters.decisions(served.model, batch, decisions)
        return result

    def _decide(
        self, served: Served, read: Callable[[], Batch], present: Present[T], reasons: int, listed: bool
    ) -> tuple[T, Batch, Decisions, list[Entry] | None]:
        model, batch = served.model, read()
        decisions = model.decide(batch)
        needed = listed or self._recorder is not None or model.schema.identifier
        columns = model.columns(batch, decisions, reasons) if needed else {}
        entries = None
        if self._recorder is not None:
            entries = self._make_entries(model, batch, columns)
            columns["decision_id"] = [entry[0] for entry in entries]
        return present(batch, decisions, columns), batch, decisions, entries
