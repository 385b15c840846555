"""Encoded rows, and the faults of those that cannot be."""

from collections.abc import Callable, Iterable, Sequence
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
    """Encoded rows.

    `matrix` holds numbers and category codes, and NaN for missing. Unseen is `Feature.other`'s code, or else NaN.
    `values` holds the policy's columns.
    `notes` marks the cells of `matrix` that deserve a warning, and `noted` counts them.
    `submitted(name)` gives a field's values as they came.
    `gaps` marks, for each required field that has a null, the rows that lack it.
    """

    matrix: Floats
    values: Floats
    notes: Bytes
    noted: int
    submitted: Callable[[str], list[Any]]
    gaps: dict[str, Bools] | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: Ints) -> "Batch":
        def submitted(name: str) -> list[Any]:
            return list(map(self.submitted(name).__getitem__, rows.tolist()))

        notes, gaps = self.notes[rows], {name: missing[rows] for name, missing in (self.gaps or {}).items()}
        return Batch(self.matrix[rows], self.values[rows], notes, int(np.count_nonzero(notes)), submitted, gaps)

    def read(self, name: str, read: Callable[[Any], T]) -> list[T]:
        """A field's submitted values through a validator, whose ValueError is a fault of that row."""
        values = self.submitted(name)
        try:
            return list(map(read, values))
        except ValueError:
            refuse([(name, faults_of(values, read))])
            raise


def refuse(faults: Sequence[tuple[str, list[tuple[int, str]]]]) -> None:
    """Raise the earliest of the faults found in each field, if there are any."""
    first = [Detail(row, name, message) for name, found in faults for row, message in found[:DETAILS_SHOWN]]
    if first:
        raise RowError(sorted(first, key=attrgetter("row")), sum(len(found) for _, found in faults))


def with_near_misses(error: RowError, keys_of: Callable[[int], Iterable[Any]]) -> RowError:
    """Looked for only in the faults that are shown, so that a row's other keys cost nothing until then."""
    details = list(error.details)
    for at, detail in enumerate(details):
        if detail.message == _REQUIRED and detail.field and detail.row is not None:
            details[at] = replace(detail, message=near_miss(detail.field, keys_of(detail.row)) or _REQUIRED)
    return RowError(details, error.total)


def faults_of(values: Sequence[Any], read: Callable[[Any], object]) -> list[tuple[int, str]]:
    found = []
    for row, value in enumerate(values):
        if value is ABSENT or value is CONFLICT:
            found.append((row, _REQUIRED if value is ABSENT else CONFLICTING))
            continue
        try:
            read(value)
        except ValueError as error:
            found.append((row, str(error)))
    return found
