"""A batch of encoded rows, and the errors for rows that cannot be encoded."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from breakeven.compiled import Bools, Bytes, Floats, Ints
from breakeven.errors import DETAILS_SHOWN, Detail, RowError
from breakeven.features.names import ABSENT, CONFLICT, CONFLICTING, near_miss

_REQUIRED = "is required; send null for a missing value"

T = TypeVar("T")


@dataclass(slots=True)
class Batch:
    """Validated and encoded rows, ready for a model to score.

    `matrix` holds numbers and category codes, and NaN for missing. An unseen level is `OTHER`'s code, or else NaN.
    `values` holds the policy's columns.
    `notes` marks the cells of `matrix` that deserve a warning, and `noted` counts them.
    `submitted(name)` gives a field's values as they came.
    `gaps` maps each required field that has a null to a mask of the rows that lack it.
    `by_row()`, if set, gives the submitted inputs as a dict for each row, faster than `submitted` can.
    """

    matrix: Floats
    values: Floats
    notes: Bytes
    noted: int
    submitted: Callable[[str], list[Any]]
    gaps: dict[str, Bools] | None = None
    by_row: Callable[[], Iterable[dict[str, Any]]] | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: Ints) -> "Batch":
        def submitted(name: str) -> list[Any]:
            return list(map(self.submitted(name).__getitem__, rows.tolist()))

        notes, gaps = self.notes[rows], {name: missing[rows] for name, missing in (self.gaps or {}).items()}
        return Batch(self.matrix[rows], self.values[rows], notes, int(np.count_nonzero(notes)), submitted, gaps)

    def submitted_rows(self, inputs: Collection[str]) -> Iterable[dict[str, Any]]:
        """Each row's values as they came, by name. `inputs` are those of the encoder that made the batch."""
        if self.by_row is not None:
            return self.by_row()
        return (dict(zip(inputs, row, strict=True)) for row in zip(*map(self.submitted, inputs), strict=True))

    def read(self, name: str, read: Callable[[Any], T]) -> list[T]:
        """Pass a field's submitted values through the validator `read`. Its ValueErrors become one RowError."""
        values = self.submitted(name)
        try:
            return list(map(read, values))
        except ValueError:
            refuse([(name, invalid_rows(values, read))])
            raise


def refuse(faults: Sequence[tuple[str, list[tuple[int, str]]]]) -> None:
    """Raise a RowError that shows the earliest faults, if there are any. Each field has a list of (row, message)."""
    first = [Detail(row, name, message) for name, errors in faults for row, message in errors[:DETAILS_SHOWN]]
    if first:
        raise RowError(sorted(first, key=attrgetter("row")), sum(len(errors) for _, errors in faults))


def with_key_hints(error: RowError, keys_of: Callable[[int], Iterable[Any]]) -> RowError:
    """Add hints about misspelt keys to "is required" errors. Only the rows shown are searched, to keep it cheap."""
    details = list(error.details)
    for index, detail in enumerate(details):
        if detail.message == _REQUIRED and detail.field and detail.row is not None:
            details[index] = replace(detail, message=near_miss(detail.field, keys_of(detail.row)) or _REQUIRED)
    return RowError(details, error.total)


def invalid_rows(values: Sequence[Any], read: Callable[[Any], object]) -> list[tuple[int, str]]:
    """List (row, message) for each value that is absent, conflicting, or refused by the validator `read`."""
    faults = []
    for row, value in enumerate(values):
        if value is ABSENT or value is CONFLICT:
            faults.append((row, _REQUIRED if value is ABSENT else CONFLICTING))
            continue
        try:
            read(value)
        except ValueError as error:
            faults.append((row, str(error)))
    return faults
