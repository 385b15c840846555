"""Fetch a served version's windows and lists for a batch of cases, which enter the history as they read it."""

import math
import secrets
import time
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from sqlalchemy import Connection

from breakeven.compiled import Floats
from breakeven.errors import NOT_SERVED, NotServedError
from breakeven.features.batch import Batch
from breakeven.features.values import as_identifier
from breakeven.history.streams import Stream
from breakeven.history.windows import APPROVED, KeyWindows
from breakeven.log.history.catalog import ANY_FIELD, Span, widen_spans
from breakeven.log.history.store import Case
from breakeven.log.history.upkeep import ModelHistory
from breakeven.log.lists import look_up, missing_lists
from breakeven.log.storage.answers import stored_answers
from breakeven.log.storage.entries import logged_ids
from breakeven.model.context import MOST_SECONDS_AHEAD
from breakeven.model.model import Model

# An idempotency key, and a row's index in the request that has it.
KeyedRow = tuple[str, int]


class Arrivals(Struct, gc=False):
    """Rows that are ready to enter the history. `Fetcher.run` gives them the `values` that they fetched.

    `subjects` has, for each list test, each row's value to look up. `fields` names the columns that any row holds.
    """

    fetcher: "Fetcher"
    streams: tuple[Stream, ...]
    live: bool
    cases: list[Case]
    caller_ids: list[str | None]
    keyed: Sequence[KeyedRow | None]
    subjects: list[list[Any]]
    fields: list[str]
    values: Floats

    @property
    def kind(self) -> object:
        """Equal for arrivals that can share a transaction."""
        return self.fetcher, self.live, *(stream.id for stream in self.streams)

    def take(self, rows: slice) -> "Arrivals":
        parts = self.cases[rows], self.caller_ids[rows], self.keyed[rows], [column[rows] for column in self.subjects]
        return Arrivals(self.fetcher, self.streams, self.live, *parts, self.fields, self.values[rows])

    def unsettled(self, approved: Sequence[bool]) -> list[int]:
        """Return the rows whose stored outcome disagrees with their decision, and must be updated.

        A case enters the history before it is scored. It is stored as approved, since most cases are.
        """
        if not (self.live and any(stream.target for stream in self.streams)):
            return []
        rows = enumerate(zip(self.cases, approved, strict=True))
        return [row for row, (case, yes) in rows if (math.isnan(case.outcome) if yes else case.outcome == APPROVED)]

    def note_failure(self) -> None:
        """Note that these rows got no decision, so that no outcome is assumed for them."""
        rows = self.unsettled([False] * len(self.cases))
        self.fetcher.history.failed.extend(_Undecided("", self.caller_ids[row], self.cases[row].id) for row in rows)


class _Undecided(NamedTuple):
    decision_id: str
    caller_id: str | None
    case_key: int


class Fetcher:
    """Connects one version to its model's history, and has new streams filled for any windows that need them."""

    def __init__(self, history: ModelHistory, model: Model) -> None:
        self.history, self._model, self._names = history, model, model.fetched.names if model.fetched else []
        self._lists = list(model.fetched.lists.values()) if model.fetched else []
        self._streams = history.streams_for(model.windows) if model.windows else {}
        history.users[self] = list(self._streams.values())
        history.approving |= {str(model.choices[model.policy.favourable])}
        self._readers: dict[int, KeyWindows] = {}
        self._columns: dict[int, list[int]] = {}
        for stream in set(self._streams.values()) if (windows := model.windows) else ():
            names = [name for name in self._streams if self._streams[name] == stream]
            assert windows is not None
            self._readers[stream.id] = KeyWindows(windows, [windows.by_name[name] for name in names], stream.columns)
            self._columns[stream.id] = list(map(self._names.index, names))

    def is_needed(self, live: bool) -> bool:
        """Whether a request must visit the history: to read it, or because other versions will."""
        return bool(self._names or (live and self.history.streams))

    def check_ready(self, patience: float | None, *, rolled_back: bool = False) -> None:
        """Raise unless the version's lists exist and the history is as long as its features' windows.

        Wait up to `patience` seconds for new streams to be filled. A rollback must not be refused, so with
        `rolled_back` a history that is too short is recorded as long enough.
        """
        model, history = self._model, self.history
        if (fetched := model.fetched) is None:
            return
        version = f"{model.name} version {model.version} {NOT_SERVED}"
        if lacking := missing_lists(history.store.log, {test.name for test in self._lists}):
            raise NotServedError(
                f"{version}: the list {lacking[0]} does not exist. Create it with `breakeven lists add {lacking[0]}`"
            )
        windows = fetched.windows
        history.wait_until_filled(self._streams.values(), patience)
        for_features = (
            self._streams[name] for name, window in windows.by_name.items() if window in fetched.of_features
        )
        if not rolled_back and not history.wait_until_filled(for_features, 0):
            raise NotServedError(f"{version} until its new windows have been filled from the log, which is under way")
        spans, now = history.spans(), time.time()
        latest = spans.get(ANY_FIELD, Span()).last
        # History that is current runs up to now, even if no case has come for a while.
        latest = now if latest > now - MOST_SECONDS_AHEAD else latest
        for window in sorted(fetched.of_features, key=lambda window: -windows.reach([window])):
            fields, reach = [name for name in window.columns if name != windows.spec.target], windows.reach([window])
            first = max(spans.get(field, Span()).first for field in fields)
            if rolled_back and latest - first < reach:
                start = (latest if math.isfinite(latest) else 0) - reach
                widen_spans(history.store, dict.fromkeys((ANY_FIELD, *fields), Span(start, start + reach)))
            elif latest - first < reach:
                raise NotServedError(
                    f"{version}: its features need {_duration(reach)} of cases with {' and '.join(fields)}, and the "
                    f"history has {_duration(max(latest - first, 0))}. Load earlier cases with `breakeven backfill "
                    f"DATA --log LOG --name {model.name}`"
                )

    def prepare(self, batch: Batch, keyed: Sequence[KeyedRow | None], *, live: bool) -> Arrivals:
        """Validate and hash a batch's ids, times and keys. This needs no database, and holds no lock."""
        model, store, context, rows = self._model, self.history.store, self._model.context, len(batch)
        streams = self.history.streams if live else tuple(s for s in self.history.streams if s.id in self._readers)
        caller_ids, attributes, cases, fields = logged_ids(model, batch), model.request_encoder.attributes, [], []
        if streams:
            hasher, times, groups = store.hasher, [math.nan] * rows, [None] * rows
            if context.time and context.dates is not None:
                earliest, latest = context.earliest, time.time() + MOST_SECONDS_AHEAD
                times = [
                    t if earliest <= t <= latest else math.nan for t in batch.read(context.time, context.dates.code)
                ]
            # A retry without an id is still known by its idempotency key.
            names = (caller or (key and f"\t{key[0]}\t{key[1]}") for caller, key in zip(caller_ids, keyed, strict=True))
            ids = [hasher.case(model.name, name) if name else secrets.randbits(63) for name in names]
            columns = [
                stream.encode(lambda name: batch.submitted(name) if name in attributes else [None] * rows, hasher)
                for stream in streams
            ]
            fields = [
                name for encoded in columns for name, values in encoded.items() if not all(map(math.isnan, values))
            ]
            hashed_groups = map(hasher.group, batch.read(context.group, as_identifier)) if context.group else groups
            cases = store.cases(streams, columns, ids, times, hashed_groups)
        subjects = [batch.submitted(test.column) for test in self._lists]
        return Arrivals(
            self, streams, live, cases, caller_ids, keyed, subjects, fields, np.full((rows, len(self._names)), np.nan)
        )

    def run(self, connection: Connection, group: Sequence[Arrivals]) -> None:
        """Enter and read some requests' rows in order, in one transaction. They must be of one `kind`."""
        store, streams, live = self.history.store, group[0].streams, group[0].live
        ends = [0, *accumulate(len(arrivals.values) for arrivals in group)]
        values = np.full((ends[-1], len(self._names)), np.nan)
        if cases := [case for arrivals in group for case in arrivals.cases]:
            rows: Any = slice(None)
            keyed = [key for arrivals in group for key in arrivals.keyed]
            # A request that was answered before gets that answer again. Entering it could bring back an erased case.
            if any(keyed) and (
                answered := stored_answers(
                    store.log.database, connection, {(store.model, key[0]) for key in keyed if key}
                )
            ):
                rows = [row for row, key in enumerate(keyed) if not key or (store.model, key[0]) not in answered]
                for row in set(range(len(cases))).difference(rows):
                    # Any finite outcome keeps the row out of `Arrivals.unsettled`.
                    cases[row].outcome = 0.0
                cases = [cases[row] for row in rows]
            windows = (
                store.enter(connection, streams, cases, self.history.horizon, self._readers, write=live)
                if cases
                else []
            )
            for stream, read in zip((s for s in streams if s.id in self._readers), windows, strict=False):
                values[rows if isinstance(rows, slice) else np.array(rows)[:, None], self._columns[stream.id]] = read
            if live:
                fields = {field for arrivals in group for field in arrivals.fields}
                self.history.note(fields, Span.of((case.time for case in cases), time.time()))
        for index, test in enumerate(self._lists):
            subjects = list(chain.from_iterable(arrivals.subjects[index] for arrivals in group))
            values[:, index - len(self._lists)] = look_up(store.log, connection, test.name, subjects)
        for arrivals, (first, end) in zip(group, pairwise(ends), strict=True):
            arrivals.values[:] = values[first:end]


def _duration(seconds: float) -> str:
    """Write a length of time in its largest whole unit.

    >>> _duration(86_400 * 37), _duration(5400), _duration(0)
    ('37d', '1.5h', '0min')
    """
    unit, size = next(((unit, size) for unit, size in (("d", 86_400), ("h", 3600)) if seconds >= size), ("min", 60))
    return f"{math.floor(100 * seconds / size) / 100:g}{unit}"
