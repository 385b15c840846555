"""The one validator: what a single submitted value means as a number or as a category."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from breakeven.features.text import LONGEST_VALUE, MISSING, category_key, level_key, parse_number

UNSEEN = -1.0

_SPELLINGS_REMEMBERED = 4096
_LONGEST_REMEMBERED = 200
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SAME_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


def as_number(value: Any) -> float:
    """NaN stands for missing. Raises ValueError with a message that does not repeat the value."""
    value = _admitted(value)
    if value is None:
        return math.nan
    if isinstance(value, bool):
        raise ValueError("must be a number, not a boolean")
    try:
        if isinstance(value, str):
            return parse_number(value)
        if not isinstance(value, bytes) and math.isfinite(number := float(value)):
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError("must be a finite number, or null when it is missing")


class Lookup(dict[Any, float]):
    """A field's numbers by what was sent. `__missing__` is the validator, and may remember what it finds."""

    def __missing__(self, value: Any) -> float:
        raise NotImplementedError

    def code(self, value: Any) -> float:
        """As `self[value]`, but a list or an object is a ValueError too."""
        try:
            return self[value]
        except TypeError:
            return self.__missing__(value)


class Codes(Lookup):
    """A category's codes by any spelling: NaN when missing, `UNSEEN` when not among the levels."""

    def __init__(self, levels: Sequence[str], missing: Collection[str] = ()) -> None:
        """`missing` holds the `category_key` of each further value that stands for none."""
        self._by_key = {level_key(level): float(code) for code, level in enumerate(levels)}
        self._by_value = {category_key(key): code for key, code in self._by_key.items()}
        # The numbers that several levels spell, as "4.1" and "4.10" do.
        self.ambiguous = {own for key, code in self._by_key.items() if self._by_value[own := category_key(key)] != code}
        self._missing = missing
        # True and 1 are one key to a dict, so they can be remembered only where they mean the same.
        known = {*self._by_key, *missing}
        self._truth_is_number = not any(key in known and other in known for key, other in _SAME_TRUTH.items())
        self._room = len(levels) + _SPELLINGS_REMEMBERED
        super().__init__({level: float(code) for code, level in enumerate(levels)})
        if missing:
            self.update({level: math.nan for level in levels if category_key(level) in missing})
        self[None] = math.nan

    def __missing__(self, value: Any) -> float:
        value = _admitted(str(value) if isinstance(value, Decimal) else value)
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise ValueError("must be text, a finite number or a boolean, or null when it is missing")
        key = category_key(value)
        if not key.isascii() and _SURROGATE.search(key):
            raise ValueError("must be valid Unicode text")
        code = self._find(value, key)
        if code is None:
            return math.nan if key in MISSING else UNSEEN
        distinct = self._truth_is_number or value not in (0, 1)
        if distinct and len(self) < self._room and len(str(value)) < _LONGEST_REMEMBERED:
            self[value] = code
        return code

    def _find(self, value: str | float, key: str) -> float | None:
        """Where the zeros that end a fraction tell some levels apart, they count in all text."""
        if key in self._missing:
            return math.nan
        if self.ambiguous and isinstance(value, str):
            return self._by_key.get(own := level_key(value), self._by_key.get(_SAME_TRUTH.get(own, own)))
        if key in self.ambiguous:
            raise ValueError("must be sent as text: two levels write this number with different zeros at its end")
        return self._by_value.get(key, self._by_value.get(_SAME_TRUTH.get(key, key)))

    def add_spellings(self, spellings: Iterable[str], code: int) -> None:
        """Further ones for a level. One that already has a meaning keeps it."""
        for spelling in spellings:
            self._by_key.setdefault(level_key(spelling), float(code))
            self._by_value.setdefault(category_key(spelling), float(code))


def as_identifier(value: Any) -> str | int | None:
    value = _admitted(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or type(value) is int:
        return value
    if isinstance(value, str) and value.isprintable():
        return value
    raise ValueError("must be printable text or a whole number")


def _admitted(value: Any) -> Any:
    """The first step for every value: NumPy's scalars become Python's, and text past the limit goes no further."""
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if isinstance(value, str) and len(value) > LONGEST_VALUE:
        raise ValueError(f"must be at most {LONGEST_VALUE:,} characters long")
    return value
