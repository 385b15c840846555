"""The codes ("notes") with which the encoder flags suspect cells, and the warnings that callers get for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from breakeven.compiled import Bytes

UNSEEN_CATEGORY, OUT_OF_RANGE, UNEXPECTED_MISSING = 1, 2, 3
WARNINGS_SHOWN = 10_000

WARNINGS = {
    UNSEEN_CATEGORY: ("unseen_category", "this category was not in the training data, or was too rare to learn from"),
    OUT_OF_RANGE: ("out_of_range", "this number is far outside the training range; check its unit"),
    UNEXPECTED_MISSING: ("unexpected_missing", "this field is missing, but training seldom or never saw it missing"),
}

# Counts of rows, by a warning's field, code and message.
WarningCounts = Counter[tuple[str, str, str]]


class RowWarning(TypedDict):
    code: str
    row: int | None
    field: str | None
    message: str


class FieldWarning(TypedDict):
    code: str
    field: str
    rows: int
    message: str


def row_warnings(
    notes: Bytes, names: Sequence[str], texts: Mapping[int, tuple[str, str]] = WARNINGS
) -> list[RowWarning]:
    """List a warning per flagged cell, up to a limit. `names` label the columns; `texts` maps notes to wording."""
    running = np.count_nonzero(notes, axis=1).cumsum()
    shown = notes[: np.searchsorted(running, WARNINGS_SHOWN) + 1]
    rows, columns = (indices[:WARNINGS_SHOWN] for indices in np.nonzero(shown))
    warnings: list[RowWarning] = [
        {"code": texts[note][0], "row": row, "field": names[column], "message": texts[note][1]}
        for row, column, note in zip(rows.tolist(), columns.tolist(), notes[rows, columns].tolist(), strict=True)
    ]
    if len(warnings) == WARNINGS_SHOWN < running[-1]:
        message = f"{running[-1] - WARNINGS_SHOWN:,} further warnings are left out"
        warnings.append({"code": "more_warnings", "row": None, "field": None, "message": message})
    return warnings


def count_notes(notes: Bytes, names: Sequence[str]) -> WarningCounts:
    """Count the flagged rows for each field and kind of warning. `notes` has a column for each of `names`."""
    counted: WarningCounts = Counter()
    if notes.any():
        for note, wording in WARNINGS.items():
            counts = (notes == note).sum(axis=0)
            counted.update({(names[i], *wording): int(counts[i]) for i in np.flatnonzero(counts).tolist()})
    return counted


def field_warnings(counted: WarningCounts, names: Sequence[str]) -> list[FieldWarning]:
    """Turn counts of flagged rows into warnings, in the order of `names`, with any other field last."""
    order = {name: index for index, name in enumerate(names)}
    in_order = sorted(counted, key=lambda key: (order.get(key[0], len(order)), key))
    return [
        {"code": code, "field": field, "rows": counted[field, code, message], "message": message}
        for field, code, message in in_order
    ]
