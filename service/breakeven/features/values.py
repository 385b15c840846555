"""Validating one submitted value as a number, a category or an id. Every interface uses these validators."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from breakeven.features.text import LONGEST_VALUE, MISSING, category_key, level_key, parse_number

UNSEEN = -1.0

CACHE_SIZE = 4096
LONGEST_CACHED = 200
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SAME_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


def as_number(value: Any) -> float:
    """Validate a value as a finite float, or NaN if it is missing. A ValueError's message never repeats the value."""
    value = _precheck(value)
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


def number_or_nan(value: Any) -> float:
    """Read a value as `as_number` does, but give NaN where that would raise."""
    try:
        return as_number(value)
    except ValueError:
        return math.nan


class Lookup(dict[Any, float]):
    """A cache from a field's submitted values to their encoded floats. Subclasses validate in `__missing__`."""

    def __missing__(self, value: Any) -> float:
        raise NotImplementedError

    def code(self, value: Any) -> float:
        """Encode a value like `self[value]`, but raise ValueError for an unhashable one, such as a list."""
        try:
            return self[value]
        except TypeError:
            return self.__missing__(value)


class Codes(Lookup):
    """Maps any spelling of a category's level to its code: NaN if missing, and `UNSEEN` if not among the levels."""

    def __init__(self, levels: Sequence[str], missing: Collection[str] = ()) -> None:
        """Index the levels. `missing` holds the `category_key` of each declared missing-value code."""
        self._by_key = {level_key(level): float(code) for code, level in enumerate(levels)}
        self._by_value = {category_key(key): code for key, code in self._by_key.items()}
        # The numbers that several levels spell, as "4.1" and "4.10" do.
        self.ambiguous = {num for key, code in self._by_key.items() if self._by_value[num := category_key(key)] != code}
        self._missing = missing
        # A dict treats True and 1 as one key, so they are cached only if they are the same level.
        known = {*self._by_key, *missing}
        self._truth_is_number = not any(key in known and other in known for key, other in _SAME_TRUTH.items())
        self._room = len(levels) + CACHE_SIZE
        super().__init__({level: float(code) for code, level in enumerate(levels)})
        if missing:
            self.update({level: math.nan for level in levels if category_key(level) in missing})
        self[None] = math.nan

    def __missing__(self, value: Any) -> float:
        value = _precheck(str(value) if isinstance(value, Decimal) else value)
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise ValueError("must be text, a finite number or a boolean, or null when it is missing")
        key = category_key(value)
        if not key.isascii() and _SURROGATE.search(key):
            raise ValueError("must be valid Unicode text")
        code = self._find(value, key)
        if code is None:
            return math.nan if key in MISSING else UNSEEN
        cacheable = self._truth_is_number or value not in (0, 1)
        if cacheable and len(self) < self._room and len(str(value)) < LONGEST_CACHED:
            self[value] = code
        return code

    def _find(self, value: str | float, key: str) -> float | None:
        """Find a value's code, or None. If trailing zeros tell any two levels apart, they count in all text values."""
        if key in self._missing:
            return math.nan
        if self.ambiguous and isinstance(value, str):
            return self._by_key.get(level := level_key(value), self._by_key.get(_SAME_TRUTH.get(level, level)))
        if key in self.ambiguous:
            raise ValueError("must be sent as text: two levels write this number with different zeros at its end")
        return self._by_value.get(key, self._by_value.get(_SAME_TRUTH.get(key, key)))

    def add_spellings(self, spellings: Iterable[str], code: int) -> None:
        """Map further spellings to a level's code. A spelling that already has a code keeps it."""
        for spelling in spellings:
            self._by_key.setdefault(level_key(spelling), float(code))
            self._by_value.setdefault(category_key(spelling), float(code))


def as_identifier(value: Any) -> str | int | None:
    """Validate an id as printable text, a whole number (7.0 becomes 7) or None. Anything else is a ValueError."""
    value = _precheck(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or type(value) is int:
        return value
    if isinstance(value, str) and value.isprintable():
        return value
    raise ValueError("must be printable text or a whole number")


def _precheck(value: Any) -> Any:
    """Convert a NumPy scalar to a Python one, and reject overlong text. Every validator starts with this."""
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if isinstance(value, str) and len(value) > LONGEST_VALUE:
        raise ValueError(f"must be at most {LONGEST_VALUE:,} characters long")
    return value
