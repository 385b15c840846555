"""How a dataclass's field becomes an option: `Annotated[TYPE, Option(...)]`, with the field's own default."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from numbers import Number
from typing import Annotated, Any, NamedTuple, Self, get_args, get_origin

Names = tuple[str, ...]


class Option(NamedTuple):
    """An option's help text and command-line settings."""

    metavar: str | None
    help: str
    only: str | None = None  # The one command that takes the option.
    least: float | None = None  # Only the command line enforces `least` and `most`.
    most: float | None = None
    topic: str | None = None  # A heading in the help. Later options share it, until one sets another.
    default_in: tuple[str, object] | None = None  # A command with a different default, and that default.


class Declared(NamedTuple):
    """An option together with the name, type and default of the field that declares it."""

    name: str
    type: Any
    option: Option
    default: Any


def declared(group: type[Any], command: str | None = None) -> Iterator[Declared]:
    """Yield the options that a dataclass declares, leaving out those that only another command takes."""
    topic = None
    for field in fields(group):
        if get_origin(kind := field.type) is Annotated:
            value_type, option = get_args(kind)
            topic = option.topic or topic
            if option.only in (None, command):
                override = option.default_in
                default = override[1] if override and override[0] == command else field.default
                yield Declared(field.name, value_type, option._replace(topic=topic), default)


def in_order(group: Iterable[Declared]) -> list[Declared]:
    """Sort options in the order of the help, with the topics that every job needs first."""
    first = ("Labels and rows", "Costs", "Limits")
    return sorted(group, key=lambda field: [*first, field.option.topic].index(field.option.topic))


@dataclass(frozen=True)
class Options:
    """Base class of option groups. It converts sequences, paths and NumPy scalars to the fields' plain types."""

    @classmethod
    def given(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the group from a caller's keywords, whose types are wider than those of the fields."""
        return cls(**keywords)

    def __post_init__(self) -> None:
        for field in fields(self):
            plain = _plain(getattr(self, field.name), getattr(field.type, "__origin__", None))
            object.__setattr__(self, field.name, plain)


def _plain(value: Any, kind: Any) -> Any:
    """Convert a value to its declared type where possible, since stored options are read back strictly."""
    if kind is bool:
        return bool(value)
    if get_origin(kind) is tuple:
        many = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(_plain(item, get_args(kind)[0]) for item in (value if many else () if value is None else [value]))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    value = value.item() if hasattr(value, "item") else value
    for scalar in (str, float, int) if isinstance(value, Number) else ():
        if kind in (scalar, scalar | None) and (scalar is not int or value % 1 == 0):
            return scalar(value)
    return value
