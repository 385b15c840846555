"""The cases in the history: entering them, changing their outcomes and erasing them.

Each case has a row that says where its entries are, so that it has one entry in each stream however often it is sent.
A transaction locks its cases first and its keys second, and makes only one such round, so that none can deadlock.
"""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.json import decode
from numpy.typing import NDArray
from sqlalchemy import Connection, column, table

from breakeven.compiled import Bools, Floats, Ints
from breakeven.history.streams import NO_KEY, Hasher, Stream
from breakeven.history.windows import APPROVED, STOPPED, KeyWindows
from breakeven.log.history.pages import Change, Pages
from breakeven.log.storage.decision_log import DecisionLog

CASES = table(
    "history_cases",
    *map(column, ("id", "model", "time", "arrival", "outcome", "reported", "group_key", "stream_keys", "fields")),
)

_UPSERT = (
    "ON CONFLICT (id) DO UPDATE SET outcome = excluded.outcome, reported = excluded.reported, "
    "stream_keys = excluded.stream_keys, "
    "group_key = COALESCE(excluded.group_key, history_cases.group_key), "
    "fields = COALESCE(excluded.fields, history_cases.fields)"
)
# This is stored in place of infinity, which a SQL dump of a SQLite file cannot restore. No label's value is as large.
_INFINITY = 1e300
_STREAM_AND_KEY = struct.Struct("<qq")


class Case(Struct, gc=False):
    """A case to enter. `keys` and `values` have its key and its columns in each of some streams.

    A `time` of NaN stands for the database's clock. `arrival` is in Unix microseconds, and is now by default.
    `outcome` is that of a new case. A known one keeps its own, unless this is a label or is `settled` by the log.
    Only a backfilled case has `fields`, since no decision holds them. Its label never replaces a reported outcome.
    """

    id: int
    time: float
    group: int | None
    keys: Sequence[int]
    values: Sequence[Sequence[float]]
    outcome: float = APPROVED
    arrival: float | None = None
    fields: bytes | None = None
    settled: bool = False


class Stored(Struct, gc=False):
    """What the history knows of a case: its first time and arrival, its outcome, and its key by stream.

    The outcome is `reported` if it is a label or a withdrawal that a caller sent, and not a backfilled table's.
    """

    time: float
    arrival: float
    outcome: float
    keys: dict[int, int]
    reported: bool = False


class NewCases(NamedTuple):
    """Backfilled cases by column. `keys` has a column for each stream, where only the `unexpired` have entries."""

    ids: Ints
    times: Floats
    arrivals: Floats
    outcomes: Floats
    groups: NDArray[np.object_]
    keys: Ints
    unexpired: Bools
    fields: list[bytes]


class Store:
    """The history of one model's cases. Each method takes an open transaction, and takes the locks that it needs."""

    def __init__(self, log: DecisionLog, model: str) -> None:
        self.log, self.model, self._database = log, model, log.database
        self.pages, self._last_arrival = Pages(log.database), 0.0

    @cached_property
    def hasher(self) -> Hasher:
        return Hasher(self.log.secret("history"))

    def streams(self, connection: Connection) -> dict[Stream, float | None]:
        """The model's streams, the oldest first, each with the time up to which it is filled, if it is yet."""
        query = "SELECT id, definition, filled_at FROM history_streams WHERE model = ? ORDER BY created_at, id"
        return {
            _stream(id, text): filled for id, text, filled in self._database.execute(connection, query, [self.model])
        }

    def cases(
        self, streams: Sequence[Stream], columns: Iterable[dict[str, list[float]]], *heads: Iterable[Any]
    ) -> list[Case]:
        """Build cases from their encoded columns in each stream, and from their ids, times and groups."""
        keys, values = [], []
        for stream, encoded in zip(streams, columns, strict=True):
            keys.append(own := stream.keys(encoded, self.hasher))
            # The outcome's place is filled when the case is entered.
            stored = [encoded.get(name, own) for name in stream.columns]
            values.append(zip(*stored, strict=True) if stored else [()] * len(own))
        by_case = (zip(*part, strict=True) if streams else repeat(()) for part in (keys, values))
        return list(map(Case, *heads, *by_case))

    def enter(
        self,
        connection: Connection,
        streams: Sequence[Stream],
        cases: Sequence[Case],
        horizon: float,
        readers: Mapping[int, KeyWindows] | None = None,
        *,
        write: bool = True,
    ) -> list[Floats]:
        """Enter cases in order, and return their windows in each stream that has a reader, which is found by its id.

        Each case is given, in place, the time at which it read its windows and the outcome that it now has.
        """
        known = self.lock(connection, [case.id for case in cases])
        places = [_places(stream, known.values()) for stream in streams]
        keys = chain(*(case.keys for case in cases), (key for stored in places for key, _ in stored))
        # Read under the keys' locks, the clock gives a key's cases rising times, whichever server they reach.
        now = self._database.lock(connection, f"{self.model} keys", keys)
        arrival, heads, ids = max(now * 1e6, self._last_arrival), [], [stream.id for stream in streams]
        for case in cases:
            case.time, arrival = now if math.isnan(case.time) else case.time, arrival + 1
            if (first := known.get(case.id)) is None:
                first = known[case.id] = Stored(case.time, case.arrival or arrival, case.outcome, {})
            if case.fields is not None:
                first.outcome = case.outcome if math.isfinite(case.outcome) and not first.reported else first.outcome
            elif case.settled or math.isfinite(case.outcome):
                first.outcome, first.reported = case.outcome, _is_report(case.outcome)
            case.outcome = first.outcome
            first.keys.update(zip(ids, case.keys, strict=True))
            heads.append((as_entry_id(case.id), first.time, first.arrival))
        self._last_arrival, read_at, changes = arrival, np.array([case.time for case in cases]), []
        for index, stream in enumerate(streams):
            entries = _entries(stream, index, cases, heads)
            reader = readers.get(stream.id) if readers else None
            changes.append(
                Change(stream, [case.keys[index] for case in cases], entries, places[index], None, reader, read_at)
            )
        windows = self.pages.apply(connection, changes, horizon, write=write)
        if write:
            latest = {case.id: case for case in cases}
            self.write(connection, [(case, known[case.id]) for case in latest.values()])
        return windows

    def lock(self, connection: Connection, ids: Sequence[int]) -> dict[int, Stored]:
        """Lock some cases, and return those that the history knows."""
        self._database.lock(connection, f"{self.model} cases", ids)
        return self.find(connection, ids)

    def find(self, connection: Connection, ids: Sequence[int]) -> dict[int, Stored]:
        query = "SELECT id, time, arrival, outcome, stream_keys, reported FROM history_cases WHERE id IN ({})"
        return {
            case: Stored(time, arrival, read_outcome(outcome), dict(_STREAM_AND_KEY.iter_unpack(keys)), bool(reported))
            for case, time, arrival, outcome, keys, reported in self._database.execute_in(connection, query, ids)
        }

    def write(self, connection: Connection, cases: Iterable[tuple[Case, Stored]]) -> None:
        """Write the cases' own rows, without their entries."""
        rows = [
            (
                *(case.id, self.model, stored.time, stored.arrival),
                _stored_outcome(stored.outcome),
                stored.reported,
                case.group,
                b"".join(map(_STREAM_AND_KEY.pack, stored.keys, stored.keys.values())),
                case.fields,
            )
            for case, stored in cases
        ]
        self._database.insert(connection, CASES, rows, _UPSERT)

    def write_new(self, connection: Connection, streams: Sequence[Stream], cases: NewCases) -> None:
        """Write the rows of backfilled cases that the history does not know, without their entries."""
        pairs = np.empty((*cases.keys.shape, 2), "<i8")
        pairs[..., 0], pairs[..., 1] = [stream.id for stream in streams], cases.keys
        packed = (row.tobytes() if kept else b"" for row, kept in zip(pairs, cases.unexpired.tolist(), strict=True))
        rows = zip(
            cases.ids.tolist(),
            repeat(self.model),
            cases.times.tolist(),
            cases.arrivals.tolist(),
            map(_stored_outcome, cases.outcomes.tolist()),
            repeat(False),
            cases.groups.tolist(),
            packed,
            cases.fields,
        )
        self._database.append(connection, CASES, list(rows))

    def apply(self, connection: Connection, changes: Sequence[Change], horizon: float = -math.inf) -> None:
        """Lock the keys of some changes that read no window, and make them."""
        self._database.lock(connection, f"{self.model} keys", (key for change in changes for key in change.touched()))
        self.pages.apply(connection, changes, horizon)

    def set_outcomes(
        self, connection: Connection, ids: Sequence[int], find: Callable[[dict[int, Stored]], Mapping[int, float]]
    ) -> None:
        """Lock some cases, and give them the outcomes that `find` then returns for them."""
        known, changed = self.lock(connection, ids), {}
        for case, outcome in find(known).items():
            if (stored := known.get(case)) is None:
                continue
            # NaN does not equal itself, but its text does.
            if repr(stored.outcome) != repr(outcome) or stored.reported != _is_report(outcome):
                stored.outcome, stored.reported, changed[case] = outcome, _is_report(outcome), stored
        if not changed:
            return
        outcomes = {as_entry_id(case): stored.outcome for case, stored in changed.items()}
        with_target = (stream for stream in self.streams(connection) if stream.target)
        self.apply(
            connection,
            [Change(s, [], _blank_entries(s, []), _places(s, changed.values()), outcomes) for s in with_target],
        )
        self.write(connection, ((Case(case, stored.time, None, (), ()), stored) for case, stored in changed.items()))

    def erase(self, connection: Connection, ids: Sequence[int]) -> None:
        """Remove cases and all their entries."""
        known, streams = self.lock(connection, ids), self.streams(connection)
        changes = (
            Change(s, [NO_KEY] * len(known), _blank_entries(s, known), _places(s, known.values())) for s in streams
        )
        self.apply(connection, list(changes))
        self._database.execute_in(connection, "DELETE FROM history_cases WHERE id IN ({})", list(known))


def as_entry_id(case: Any) -> Any:
    """Shorten a case's id, or an array of them, to a float's 53 bits. Only a few keys' entries are ever compared."""
    return case % 2**53 * 1.0


def read_outcome(stored: float | None) -> float:
    """Decode the column `outcome`, as `_stored_outcome` wrote it."""
    if stored is None:
        return math.nan
    return stored * math.inf if abs(stored) == _INFINITY else stored


def _stored_outcome(outcome: float) -> float | None:
    return None if math.isnan(outcome) else min(max(outcome, -_INFINITY), _INFINITY)


def _is_report(outcome: float) -> bool:
    return math.isfinite(outcome) or outcome == STOPPED


@lru_cache(256)
def _stream(id: int, definition: str) -> Stream:
    return replace(decode(definition, type=Stream), id=id)


def _entries(stream: Stream, index: int, cases: Sequence[Case], heads: Iterable[tuple[float, float, float]]) -> Floats:
    """Lay out the cases' entries in their stream of this index. `heads` has each one's id, time and arrival."""
    entries = np.array([(*head, *case.values[index]) for head, case in zip(heads, cases, strict=True)], np.float64)
    if stream.target:
        entries[:, stream.outcome_column] = [case.outcome for case in cases]
    return entries


def _places(stream: Stream, cases: Iterable[Stored]) -> list[tuple[int, complex]]:
    """The key and the position of each of these cases' entries in a stream."""
    return [(key, complex(case.time, case.arrival)) for case in cases if (key := case.keys.get(stream.id))]


def _blank_entries(stream: Stream, ids: Iterable[int]) -> Floats:
    return np.array([[as_entry_id(case), 0, 0, *[0] * len(stream.columns)] for case in ids]).reshape(-1, stream.width)
