"""Write a whole table of earlier cases into the history, a column at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from breakeven.compiled import Floats, Ints
from breakeven.history.streams import Stream
from breakeven.history.tables import row_numbers
from breakeven.log.history.fields import pack_fields
from breakeven.log.history.pages import Change
from breakeven.log.history.store import Case, NewCases, Store, as_entry_id
from breakeven.log.storage.database import TURN_SECONDS, in_chunks

_ENTRIES_AT_ONCE = 5000
# The pause between turns on a log that has no decisions yet. It is long enough for a first one to get the lock.
_SHORT_PAUSE_SECONDS = 0.005


@dataclass(frozen=True)
class EarlierCases:
    """Cases by column, each case once. `variables` has the encoded columns that each stream reads."""

    ids: Ints
    times: Floats
    arrivals: Floats
    outcomes: Floats
    groups: NDArray[np.object_]
    variables: Sequence[dict[str, Floats]]
    field_names: Sequence[str]
    fields: Floats


def load_cases(store: Store, streams: Sequence[Stream], cases: EarlierCases, horizon: float) -> None:
    """Write the cases in order of id, and then each stream's entries in order of key, so that each is written once.

    A case that the history knows may have entries to replace, so it enters in the usual way.
    """
    unexpired, is_new = cases.times > horizon, np.ones(len(cases.ids), bool)
    keys = np.zeros((len(cases.ids), len(streams)), np.int64)
    for index, (stream, variables) in enumerate(zip(streams, cases.variables, strict=True)):
        keys[unexpired, index] = _keys(store, stream, {name: values[unexpired] for name, values in variables.items()})

    def write_cases(connection: Connection, rows: Ints) -> None:
        if known := store.lock(connection, cases.ids[rows].tolist()):
            is_new[rows] = ~np.isin(cases.ids[rows], list(known))
            store.enter(connection, streams, _as_objects(store, streams, cases, rows[~is_new[rows]]), horizon)
            rows = rows[is_new[rows]]
        columns = (cases.ids, cases.times, cases.arrivals, cases.outcomes, cases.groups, keys, unexpired)
        fields = pack_fields(cases.field_names, cases.fields[rows])
        store.write_new(connection, streams, NewCases._make((*(column[rows] for column in columns), fields)))

    def write_entries(index: int, connection: Connection, rows: Ints) -> None:
        stream, variables = streams[index], cases.variables[index] | {str(streams[index].target): cases.outcomes}
        columns = (cases.times, cases.arrivals, *map(variables.__getitem__, stream.columns))
        entries = np.column_stack([as_entry_id(cases.ids[rows]), *(column[rows] for column in columns)])
        store.apply(connection, [Change(stream, keys[rows, index].tolist(), entries)], horizon)

    pause = TURN_SECONDS if store.log.models() else _SHORT_PAUSE_SECONDS
    write_in_turns = partial(store.log.database.write_in_turns, locking=True, pause=pause)
    write_in_turns(in_chunks(np.argsort(cases.ids)), write_cases)
    entering = np.flatnonzero(unexpired & is_new)
    for index in range(len(streams)):
        by_key = entering[np.lexsort((cases.arrivals[entering], keys[entering, index]))]
        write_in_turns(in_chunks(by_key, _ENTRIES_AT_ONCE), partial(write_entries, index))


def _keys(store: Store, stream: Stream, variables: dict[str, Floats]) -> Ints:
    """Hash each case's key in a stream. Each different key is hashed once."""
    numbers = row_numbers([variables[name] for name in stream.key_columns])
    _, first, which = np.unique(numbers, return_index=True, return_inverse=True)
    distinct = {name: values[first].tolist() for name, values in variables.items()}
    return np.array(stream.keys(distinct, store.hasher), np.int64)[which]


def _as_objects(store: Store, streams: Sequence[Stream], cases: EarlierCases, rows: Ints) -> list[Case]:
    columns = ({name: values[rows].tolist() for name, values in variables.items()} for variables in cases.variables)
    objects = store.cases(streams, columns, *(head[rows].tolist() for head in (cases.ids, cases.times, cases.groups)))
    packed = pack_fields(cases.field_names, cases.fields[rows])
    for case, outcome, fields in zip(objects, cases.outcomes[rows].tolist(), packed, strict=True):
        case.outcome, case.fields = outcome, fields
    return objects
