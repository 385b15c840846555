"""Replace case times that cannot be right with the server's clock, and warn the caller."""

import numpy as np

from breakeven.compiled import Bytes
from breakeven.features.notes import WARNINGS, RowWarning, row_warnings
from breakeven.log.storage.entries import Entry
from breakeven.model.context import MOST_SECONDS_AHEAD
from breakeven.model.model import Model

# The encoder numbers its notes from 1 up.
_IMPLAUSIBLE_TIME = 255
_MESSAGE = "this time is before the training data or over a day ahead; the case is logged at the server's time"
_WARNINGS = WARNINGS | {_IMPLAUSIBLE_TIME: ("implausible_time", _MESSAGE)}


def clear_implausible_times(model: Model, entries: list[Entry]) -> list[int]:
    """Remove, in place, case times before the training data or too far in the future, and return their rows."""
    context = model.context
    if context.dates is None:
        return []
    rows = []
    for row, entry in enumerate(entries):
        time = entry.case_time
        if time is not None and not context.earliest <= time <= entry.decided_at + MOST_SECONDS_AHEAD:
            entries[row] = entry._replace(case_time=None)
            rows.append(row)
    return rows


def reply_warnings(model: Model, notes: Bytes, cleared: list[int], first: int, end: int) -> list[RowWarning]:
    """The warnings for one request, rows `first:end` of a group, from the group's encoder notes and cleared times."""
    notes, cleared = notes[first:end], [row - first for row in cleared if first <= row < end]
    if not cleared or model.context.time is None:
        return row_warnings(notes, model.schema.names) if notes.any() else []
    time_notes = np.zeros(len(notes), notes.dtype)
    time_notes[cleared] = _IMPLAUSIBLE_TIME
    return row_warnings(np.column_stack((notes, time_notes)), [*model.schema.names, model.context.time], _WARNINGS)
