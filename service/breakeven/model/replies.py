"""The shape of a reply to `/predict`, as objects that are quick to build and to serialise."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec


class Reply(msgspec.Struct, gc=False):
    model: str
    version: int | None
    warnings: list[dict[str, Any]]
    predictions: list[Any]


def as_records(columns: Mapping[str, list[Any]]) -> list[Any]:
    """One object for each row, with a field for each column."""
    return list(map(_record_type(*columns), *columns.values()))


@cache
def _record_type(*names: str) -> Any:
    return msgspec.defstruct("Record", names, gc=False)
