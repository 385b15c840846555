"""How a dataclass's field becomes an option: `Annotated[TYPE, Option(...)]`, with the field's own default."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from numbers import Number
from typing import Annotated, Any, NamedTuple, Self, get_args, get_origin

Names = tuple[str, ...]


class Option(NamedTuple):
    """`only` names the one command that takes it. `least` and `most` are held by the command line.

    `topic` is a heading in the help, for this option and those declared after it, up to the next that has one.
    `default_in` is a command that has a default of its own, and that default.
    """

    metavar: str | None
    help: str
    only: str | None = None
    least: float | None = None
    most: float | None = None
    topic: str | None = None
    default_in: tuple[str, object] | None = None


class Declared(NamedTuple):
    name: str
    type: Any
    option: Option
    default: Any


def declared(group: type[Any], command: str | None = None) -> Iterator[Declared]:
    topic = None
    for field in fields(group):
        if get_origin(kind := field.type) is Annotated:
            own_type, option = get_args(kind)
            topic = option.topic or topic
            if option.only in (None, command):
                own = option.default_in
                default = own[1] if own and own[0] == command else field.default
                yield Declared(field.name, own_type, option._replace(topic=topic), default)


def in_order(group: Iterable[Declared]) -> list[Declared]:
    """As help lists them: first what every job needs."""
    first = ("Labels and rows", "Costs", "Limits")
    return sorted(group, key=lambda own: [*first, own.option.topic].index(own.option.topic))


@dataclass(frozen=True)
class Options:
    """Holds plain values, whatever Python passes: one value or any sequence for a tuple, a path, a NumPy scalar."""

    @classmethod
    def given(cls, keywords: Mapping[str, Any]) -> Self:
        """From a caller's keywords, whose types are wider than those of the fields."""
        return cls(**keywords)

    def __post_init__(self) -> None:
        for field in fields(self):
            plain = _plain(getattr(self, field.name), getattr(field.type, "__origin__", None))
            object.__setattr__(self, field.name, plain)


def _plain(value: Any, kind: Any) -> Any:
    """As the declared type where it can be, since a version's options are read back strictly."""
    if kind is bool:
        return bool(value)
    if get_origin(kind) is tuple:
        many = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(_plain(each, get_args(kind)[0]) for each in (value if many else () if value is None else [value]))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    value = value.item() if hasattr(value, "item") else value
    for own in (str, float, int) if isinstance(value, Number) else ():
        if kind in (own, own | None) and (own is not int or value % 1 == 0):
            return own(value)
    return value
