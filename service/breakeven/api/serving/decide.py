"""The one path from parsed rows to replies, whatever the protocol: encode, decide, log and count.

It takes a group, which is either one request of any length or several requests of one row each. A long request goes
slice by slice, which keeps its memory level, lets other threads run, and lets it stop when its caller has gone.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from breakeven.api.codecs.contract import ParsedRows, Writer
from breakeven.api.serving.case_times import clear_implausible_times, reply_warnings
from breakeven.api.serving.idempotency import Key, stored_reply
from breakeven.api.serving.log_writer import LogWriter
from breakeven.api.serving.models import MILLISECOND, Served
from breakeven.api.telemetry.counters import Counters
from breakeven.cancellation import checkpoint
from breakeven.compiled import Bytes
from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError, TooLargeError
from breakeven.features.batch import Batch
from breakeven.log.storage.entries import DecisionIds, Entry, KeyedEntries, Stamp, Trace, log_entries, logged_ids
from breakeven.model.predictions import Predictions
from breakeven.model.reasons import ReasonRequest
from breakeven.policies.exploration import Exploration
from breakeven.policies.policy import DecisionArrays

if TYPE_CHECKING:
    from breakeven.log.history.fetching import Arrivals
    from breakeven.log.history.upkeep import ModelHistory

FAULTS_COUNTED = 100_000
SLICE_WORK, SLICE_BYTES = 40 * MILLISECOND, 8 * 2**20

# One request of a group: (decompressed body, idempotency key, trace). A plain tuple, since every request makes one.
Member = tuple[bytes, Key | None, Trace]
# Takes a slice's batch and the index of its first row, and returns those rows once they have visited the history.
Fetch = Callable[[Batch, int], "Arrivals"]


class Tally(Struct, gc=False):
    """What the counters need from one slice of rows. A `Struct` is the quickest kind of record to build."""

    decisions: DecisionArrays
    notes: Bytes
    noted: int
    exploration: Exploration | None

    def select(self, rows: list[int]) -> "Tally":
        decisions = DecisionArrays._make(column[rows] for column in self.decisions)
        exploration = self.exploration and Exploration._make(column[rows] for column in self.exploration)
        return Tally(decisions, self.notes[rows], self.noted, exploration)


class Decided(Struct):
    """A group's results, none of which may be sent until `Decider.commit` has logged and counted them.

    Requests with an idempotency key have their log entries in `keyed`, by index in the group; the rest, in `entries`.
    `arrivals` are the rows that have entered the history. `unsettled` maps a decision's id to the history in which
    its case's outcome must be updated at the commit. See `Arrivals.unsettled`.
    """

    served: Served
    entries: list[Entry]
    keyed: dict[int, KeyedEntries]
    tallies: list[Tally]
    replies: list[bytes | InputError]
    size: int = 0
    arrivals: tuple["Arrivals", ...] = ()
    unsettled: dict[str, "ModelHistory"] | None = None

    def note_failure(self) -> None:
        for arrivals in self.arrivals:
            arrivals.note_failure()


class Decider:
    """Takes a group of requests through `decide`, on any thread, and then `commit`, on the event loop."""

    def __init__(self, counters: Counters, log: LogWriter | None, max_result_bytes: int) -> None:
        self.log, self._counters, self._max_result_bytes, self._ids = log, counters, max_result_bytes, DecisionIds()

    def decide(
        self,
        served: Served,
        reasons: ReasonRequest | None,
        members: Sequence[Member],
        rows: ParsedRows,
        writer: Writer,
        fetch: Fetch | None = None,
    ) -> Decided:
        """Encode and decide the rows, and build each request's reply and log entries. A bad row fails the group.

        A version that `fetches` needs `fetch`.
        """
        decided = Decided(served, [], {}, [], [])
        try:
            self._decide_rows(decided, reasons, members, rows, writer, fetch)
        except Exception as error:
            # After a bad row, each request of a group is tried again by itself.
            if len(members) == 1 or not isinstance(error, RowError):
                decided.note_failure()
            raise
        return decided

    def _decide_rows(
        self,
        decided: Decided,
        reasons: ReasonRequest | None,
        members: Sequence[Member],
        rows: ParsedRows,
        writer: Writer,
        fetch: Fetch | None,
    ) -> None:
        served, model, rows_each = decided.served, decided.served.model, rows.length // len(members)
        stamps = () if self.log is None else cycle([(key and key.text, *trace) for _, key, trace in members])
        step = _slice_rows(served.work_with(reasons), rows.widest) if rows_each > 1 else len(members)
        faults: list[Detail] = []
        fault_count = noted = 0
        for first in range(0, rows.length or 1, step):
            try:
                batch = rows.encode(slice(first, first + step))
                # After a fault the other rows are only read, so that the error can say how many faults there are.
                if not fault_count:
                    predictions = self._decide_slice(decided, batch, stamps, reasons, fetch and fetch(batch, first))
                    decided.size += writer.add(predictions)
                    noted += predictions.batch.noted
            except RowError as error:
                faults += [replace(fault, row=first + (fault.row or 0)) for fault in error.details]
                fault_count += error.total
                del faults[DETAILS_SHOWN:]
            if fault_count > FAULTS_COUNTED:
                raise RowError(faults, fault_count, whole=first + step >= rows.length)
            if rows_each > 1:
                self._check_progress(decided, first, min((first + step) / rows.length, 1))
        if fault_count:
            raise RowError(faults, fault_count)

        cleared = clear_implausible_times(model, decided.entries) if decided.entries else []
        notes = np.concatenate([tally.notes for tally in decided.tallies]) if noted or cleared else None
        end = 0
        for body, key, _ in members:
            first, end = end, end + rows_each
            reply = writer.finish([] if notes is None else reply_warnings(model, notes, cleared, first, end))
            if key:
                entries = decided.entries[first:end]
                decided.keyed[len(decided.replies)] = KeyedEntries(
                    key.answer(model.name, body, entries, reply), entries
                )
            decided.replies.append(reply)
        if decided.keyed:
            decided.entries = [entry for entry in decided.entries if not entry.idempotency_key]

    async def commit(self, decided: Decided) -> list[bytes | InputError]:
        """Log and count the decisions, and return each request's reply, or its refusal for misusing a key."""
        if self.log is not None:
            try:
                await (
                    _write_keyed(self.log, decided)
                    if decided.keyed
                    else self.log.write(decided.entries, decided.unsettled)
                )
            except BaseException:
                decided.note_failure()
                raise
        model = decided.served.model
        for tally in decided.tallies if decided.served.live else ():
            self._counters.count_decisions(model, tally.decisions, tally.notes, tally.noted)
            if tally.exploration is not None:
                self._counters.count_explored(model, int(np.count_nonzero(tally.exploration.explored)))
        return decided.replies

    def _decide_slice(
        self,
        decided: Decided,
        batch: Batch,
        stamps: Iterable[Stamp],
        reasons: ReasonRequest | None,
        arrivals: "Arrivals | None",
    ) -> Predictions:
        """Predict one slice of rows, and add its log entries and its tally to `decided`."""
        model = decided.served.model
        if arrivals is not None:
            decided.arrivals += (arrivals,)
            batch = model.fetched.complete(batch, arrivals.values) if model.fetched else batch
        if self.log is None:
            predictions = model.predictions(batch, reasons)
        else:
            explores = model.policy.feedback.explore is not None
            draw = partial(self.log.lottery.draw, model.name, logged_ids(model, batch)) if explores else None
            predictions = model.predictions(batch, reasons, self._ids.take(len(batch)), draw)
            entries = log_entries(model, predictions, stamps, live=decided.served.live)
            if arrivals is not None and arrivals.live and arrivals.cases:
                _link_to_history(decided, arrivals, entries)
            decided.entries += entries
        decided.tallies.append(Tally(predictions.decisions, batch.notes, batch.noted, predictions.exploration))
        return predictions

    def _check_progress(self, decided: Decided, slice_start: int, share_done: float) -> None:
        """Stop between slices if the caller has gone, or if the results are on course to be too large."""
        checkpoint()
        decided.size += sum(map(sys.getsizeof, chain.from_iterable(decided.entries[slice_start:])))
        if decided.size > (limit := self._max_result_bytes) * max(share_done, 1 / 8):
            raise TooLargeError(
                f"going by its first rows, this request's reply and log entries would take over {limit:,} bytes; "
                "send fewer rows at once"
            )


def _link_to_history(decided: Decided, arrivals: "Arrivals", entries: list[Entry]) -> None:
    """Set `case_key` on the entries that have no caller id, in place, and add to `decided.unsettled`."""
    for row, (entry, case) in enumerate(zip(entries, arrivals.cases, strict=True)):
        if entry.caller_id is None:
            entries[row] = entry._replace(case_key=case.id)
    history = arrivals.fetcher.history
    if rows := arrivals.unsettled([entry.choice in history.approving for entry in entries]):
        decided.unsettled = (decided.unsettled or {}) | {entries[row].decision_id: history for row in rows}


def _slice_rows(row_work: int, row_bytes: int) -> int:
    """How many rows go in a slice. Long values take little time, but up to four times their bytes as Python text."""
    return max(min(SLICE_WORK // row_work, SLICE_BYTES // (row_bytes or 1)), 1)


async def _write_keyed(log: LogWriter, decided: Decided) -> None:
    """Log the group in one commit. A request whose key was already used gets the stored reply, and is not counted."""
    stored_answers = await log.write_atomically(decided.entries, [*decided.keyed.values()], decided.unsettled)
    replayed = set()
    for (index, (answer, _)), stored in zip(decided.keyed.items(), stored_answers, strict=True):
        if stored != answer:
            replayed.add(index)
            try:
                decided.replies[index] = stored_reply(answer.request_digest, stored)
            except InputError as error:
                decided.replies[index] = error
    if replayed:
        # If any request is left, the group is of one-row requests, so that an index in it is also a row.
        fresh = [index for index in range(len(decided.replies)) if index not in replayed]
        decided.tallies = [tally.select(fresh) for tally in decided.tallies] if fresh else []
