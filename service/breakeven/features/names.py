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
    """The keys of the objects that may enclose a dotted field.

    >>> parents_of("card.holder.age")
    ('card', 'card.holder')
    """
    return tuple(name[:index] for index, char in enumerate(name) if char == ".")


def look_up(record: Mapping[str, Any], name: str) -> Any:
    """Get a dotted or nested field's value, or `ABSENT` or `CONFLICT`. A null object makes its fields None."""
    matches = list(_values_at_path(record, name))
    if not (values := [value for value in matches if value is not _NULL_PARENT]):
        return None if matches else ABSENT
    return values[0] if all(_all_equal(values[0], other) for other in values[1:]) else CONFLICT


def near_miss(name: str, keys: Iterable[Any]) -> str | None:
    """A hint for an absent field, if some key differs from its name only in case or padding, as " b" from "b"."""
    wanted, longest = fold(name), len(name) + _MOST_PADDING
    for key in keys:
        if isinstance(key, str) and key != name and len(key) <= longest and fold(key) == wanted:
            return f"was sent as {json.dumps(key)}; a name must match exactly, so send {json.dumps(name)}"
    return None


def _values_at_path(record: Mapping[str, Any], name: str) -> Iterator[Any]:
    """Yield every value that a dotted name can mean in a record, whether its keys are flat or nested."""
    if name in record:
        yield record[name]
    for parent in parents_of(name):
        inner = record.get(parent, ABSENT)
        if inner is None:
            yield _NULL_PARENT
        elif isinstance(inner, Mapping):
            yield from _values_at_path(inner, name[len(parent) + 1 :])


def _all_equal(first: Any, second: Any) -> bool:
    try:
        return bool(np.all(first == second))
    except (ValueError, TypeError):
        return False
