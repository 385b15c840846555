"""Finding a field in what was sent. `card.country` is that key, or `country` in the object `card`."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

ABSENT, CONFLICT = object(), object()
CONFLICTING = "is sent both nested and dotted, with different values; send it once"

_NULL_PARENT = object()


@cache
def parents_of(name: str) -> tuple[str, ...]:
    """The keys of the objects that may hold it.

    >>> parents_of("card.holder.age")
    ('card', 'card.holder')
    """
    return tuple(name[:at] for at, char in enumerate(name) if char == ".")


def look_up(record: Mapping[str, Any], name: str) -> Any:
    """Its value, `ABSENT` or `CONFLICT`. A null in place of an object makes all that it would hold missing."""
    found = list(_spellings(record, name))
    if not (values := [value for value in found if value is not _NULL_PARENT]):
        return None if found else ABSENT
    return values[0] if all(_same(values[0], other) for other in values[1:]) else CONFLICT


def _spellings(record: Mapping[str, Any], name: str) -> Iterator[Any]:
    if name in record:
        yield record[name]
    for parent in parents_of(name):
        inner = record.get(parent, ABSENT)
        if inner is None:
            yield _NULL_PARENT
        elif isinstance(inner, Mapping):
            yield from _spellings(inner, name[len(parent) + 1 :])


def _same(first: Any, second: Any) -> bool:
    """Of two values, or two columns."""
    try:
        return bool(np.all(first == second))
    except (ValueError, TypeError):
        return False
