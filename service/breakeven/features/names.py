"""Finding a field in what was sent. `card.country` is that key, or `country` in the object `card`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from breakeven.features.text import fold

ABSENT, CONFLICT = object(), object()
CONFLICTING = "is sent both nested and dotted, with different values; send it once"

_NULL_PARENT = object()
_MOST_PADDING = 10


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


def near_miss(name: str, keys: Iterable[Any]) -> str | None:
    """What to say of an absent field if a key would match it as a file's header, as " b" from the line `a, b` does."""
    wanted, longest = fold(name), len(name) + _MOST_PADDING
    for key in keys:
        if isinstance(key, str) and key != name and len(key) <= longest and fold(key) == wanted:
            return f"was sent as {json.dumps(key)}; a name must match exactly, so send {json.dumps(name)}"
    return None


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
