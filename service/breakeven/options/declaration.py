"""How a dataclass's field becomes an option: `Annotated[TYPE, Option(...)]`, with the field's own default."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, get_origin

Names = tuple[str, ...]


class Option(NamedTuple):
    """`only` names the one command that takes it. `least` and `most` are held by the command line."""

    metavar: str | None
    help: str
    only: str | None = None
    least: float | None = None
    most: float | None = None


class Declared(NamedTuple):
    name: str
    type: Any
    option: Option
    default: Any


def declared(group: type[Any], command: str | None = None) -> Iterator[Declared]:
    for field in fields(group):
        if get_origin(kind := field.type) is Annotated:
            own = Declared(field.name, kind.__origin__, kind.__metadata__[0], field.default)  # type: ignore[union-attr]
            if own.option.only in (None, command):
                yield own


@dataclass(frozen=True)
class Options:
    """Holds plain values, whatever Python passes: one value or any sequence for a tuple, a path, a NumPy scalar."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if get_origin(getattr(field.type, "__origin__", None)) is tuple:
                many = isinstance(value, Iterable) and not isinstance(value, str)
                value = tuple(map(_plain, value if many else () if value is None else (value,)))
            elif getattr(field.type, "__origin__", None) is bool:
                value = bool(value)
            object.__setattr__(self, field.name, _plain(value))


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.item() if hasattr(value, "item") else value
