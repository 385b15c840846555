"""Streams: what the log's history stores of each case for the windows over one key.

A stream holds raw columns, not the windows' formulas. So every version whose windows it covers shares it, and any
version can write to it.
"""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self

import numpy as np

from breakeven.features.dates import Dates
from breakeven.features.formulas.program import Program, compile_formulas
from breakeven.features.formulas.syntax import Formula, Window, parse
from breakeven.features.formulas.values import TextValues
from breakeven.features.missing import MissingCode, MissingCodes, by_column
from breakeven.features.schema import Variable
from breakeven.features.text import level_key
from breakeven.features.values import as_number
from breakeven.history.kernel import ARRIVAL
from breakeven.history.windows import Windows

NO_KEY = 0

_pack_float = struct.Struct("<d").pack


class Hasher:
    """Keyed hashes under a log's own secret, so that history holds no id or key, nor a hash that could be guessed."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = blake2b(key=secret, digest_size=8)

    def of(self, data: bytes) -> int:
        keyed = self._keyed.copy()
        keyed.update(data)
        return int.from_bytes(keyed.digest(), signed=True)

    def case(self, model: str, name: str) -> int:
        """Identify a case. A caller's id is printable, so a name with a tab in it cannot be mistaken for one."""
        return self.of(f"case\0{model}\0{name}".encode())

    def group(self, value: str | int | None) -> int | None:
        return None if value in (None, "") else self.of(f"group\0{level_key(str(value))}".encode())

    def value(self, value: float) -> float:
        """Hash an encoded value to another float, of which there are 2**61."""
        if math.isnan(value):
            return value
        bits = self.of(_pack_float(value + 0.0)) % 2**64
        return math.ldexp(bits >> 12 | 1 << 52, bits & 511)


@dataclass(frozen=True)
class Stream:
    """The entries that are kept by one `key`, which is given as formulas. `id` is the log's, once it has one.

    An entry holds `columns`, of which `target` is the case's outcome. The `hashed` variables are only ever compared
    with themselves, so their keyed hashes stand in for them. `reach` is the longest window's, in seconds.
    """

    key: tuple[str, ...]
    columns: tuple[str, ...]
    target: str | None
    variables: tuple[Variable, ...]
    hashed: tuple[str, ...]
    missing_codes: tuple[MissingCode, ...]
    reach: float
    id: int = 0

    @classmethod
    def of(cls, windows: Windows, chosen: Sequence[Window]) -> Self:
        """Define the smallest stream for windows that share a key."""
        values = [window.value for window in chosen if window.value]
        columns = sorted({name for value in values for name in value.columns})
        matched = [*chosen[0].by, *(window.value for window in chosen if window.function == "distinct")]
        computed = [w.value for w in chosen if w.function != "distinct"] + [
            f for f in matched if f and len(f.steps) > 1
        ]
        names = sorted({name for window in chosen for name in window.columns} - {windows.spec.target})
        return cls(
            key=tuple(part.text for part in chosen[0].by),
            columns=tuple(columns),
            target=windows.spec.target if windows.spec.target in columns else None,
            variables=tuple(replace(windows.schema.variable(name), example=None, omissible=False) for name in names),
            hashed=tuple(name for name in names if not any(name in formula.columns for formula in computed if formula)),
            missing_codes=tuple(code for code in windows.schema.missing_codes if code.column in names),
            reach=windows.reach(chosen),
        )

    @property
    def width(self) -> int:
        """The number of floats in an entry."""
        return ARRIVAL + 1 + len(self.columns)

    @property
    def key_columns(self) -> list[str]:
        return [name for part in self._key for name in part.columns]

    @property
    def outcome_column(self) -> int:
        return ARRIVAL + 1 + self.columns.index(str(self.target))

    def covers(self, other: "Stream") -> bool:
        """Whether this stream holds all that the windows of `other` read, and reads it in the same way."""
        names = {variable.name for variable in other.variables}
        return (
            self._key == other._key
            and self.reach >= other.reach
            and set(other.columns) <= set(self.columns)
            and other.target == (self.target if self.target in other.columns else None)
            and set(other.variables) <= set(self.variables)
            and names.intersection(self.hashed) <= set(other.hashed)
            and set(other.missing_codes) == {code for code in self.missing_codes if code.column in names}
        )

    def encode(self, submitted: Callable[[str], Sequence[Any]], hasher: Hasher) -> dict[str, list[float]]:
        """Encode the variables from their values as they were sent. One that is not valid here counts as missing."""
        columns = {}
        for name, read in self._readers.items():
            try:
                numbers = list(map(read, values := submitted(name)))
            except ValueError:
                numbers = [_or_missing(read, value) for value in values]
            columns[name] = list(map(hasher.value, numbers)) if name in self.hashed else numbers
        return columns

    def key_values(self, columns: dict[str, list[float]]) -> Iterable[Sequence[float]]:
        """Each case's values of the key's formulas, from its encoded columns."""
        if self._key_program is None:
            return zip(*(columns[part.columns[0]] for part in self._key), strict=True)
        values: list[list[float]] = self._key_program.run(np.column_stack(list(columns.values()))).tolist()
        return values

    def keys(self, columns: dict[str, list[float]], hasher: Hasher) -> list[int]:
        """Each case's hashed key, or `NO_KEY` if a part of it is missing."""
        pack = self._pack_key
        return [NO_KEY if math.isnan(sum(key)) else hasher.of(pack(self.id, *key)) for key in self.key_values(columns)]

    @cached_property
    def _key(self) -> tuple[Formula, ...]:
        return tuple(map(parse, self.key))

    @cached_property
    def _key_program(self) -> Program | None:
        is_plain = all(len(part.steps) == 1 for part in self._key)
        return None if is_plain else compile_formulas(self._key, list(self._readers))

    @cached_property
    def _pack_key(self) -> Callable[..., bytes]:
        return struct.Struct(f"<q{len(self.key)}d").pack

    @cached_property
    def _readers(self) -> dict[str, Callable[[Any], float]]:
        missing = by_column(self.missing_codes, (variable.name for variable in self.variables))
        readers: dict[str, Callable[[Any], float]] = {}
        for variable in self.variables:
            codes = missing.get(variable.name, MissingCodes())
            if variable.kind == "number":
                readers[variable.name] = codes.as_number if codes.declared else _as_number
            elif variable.kind == "date":
                readers[variable.name] = Dates(variable.date_order, codes.keys, variable.last_year).code
            else:
                readers[variable.name] = TextValues(variable.levels, codes.keys, variable.kind).code
        return readers


def missing_streams(windows: Windows, streams: Sequence[Stream]) -> list[Stream]:
    """Define a stream for each key that has windows which none of `streams` covers."""
    uncovered = (
        [w for w in named.values() if not stream_for(windows, w, streams)] for named in windows.by_key.values()
    )
    return [Stream.of(windows, chosen) for chosen in uncovered if chosen]


def stream_for(windows: Windows, window: Window, streams: Sequence[Stream]) -> Stream | None:
    """The first of the streams that covers a window."""
    needed = Stream.of(windows, [window])
    return next((stream for stream in streams if stream.covers(needed)), None)


def _as_number(value: Any) -> float:
    return value if type(value) is float and math.isfinite(value) else as_number(value)


def _or_missing(read: Callable[[Any], float], value: Any) -> float:
    try:
        return read(value)
    except ValueError:
        return math.nan
