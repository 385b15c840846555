"""Case times that cannot be right: the server's clock is used in their place, and the caller is warned."""

import numpy as np

from breakeven.compiled import Bytes
from breakeven.features.notes import WARNINGS, RowWarning, row_warnings
from breakeven.log.storage.entries import Entry
from breakeven.model.context import MOST_SECONDS_AHEAD
from breakeven.model.model import Model

# The encoder numbers its notes from 1 up.
_IMPLAUSIBLE_TIME = 255
_WARNINGS = WARNINGS | {
    _IMPLAUSIBLE_TIME: (
        "implausible_time",
        "this time is before the training data or over a day ahead; the case is logged at the server's time",
    )
}


def clear_implausible_times(model: Model, entries: list[Entry]) -> list[int]:
    """Remove such times from the entries, in place, and return their rows."""
    context = model.context
    if context.dates is None:
        return []
    rows = [
        row
        for row, entry in enumerate(entries)
        if (time := entry.case_time) is not None
        and not context.earliest <= time <= entry.decided_at + MOST_SECONDS_AHEAD
    ]
    for row in rows:
        entries[row] = entries[row]._replace(case_time=None)
    return rows


def reply_warnings(model: Model, notes: Bytes, cleared: list[int], first: int, end: int) -> list[RowWarning]:
    """The warnings for one request, which has the rows from `first` up to `end` of its group.

    `notes` are the encoder's for the whole group, and `cleared` lists the group's rows whose times were removed.
    """
    notes, cleared = notes[first:end], [row - first for row in cleared if first <= row < end]
    if not cleared or model.context.time is None:
        return row_warnings(notes, model.schema.names) if notes.any() else []
    time_notes = np.zeros(len(notes), notes.dtype)
    time_notes[cleared] = _IMPLAUSIBLE_TIME
    return row_warnings(np.column_stack((notes, time_notes)), [*model.schema.names, model.context.time], _WARNINGS)
