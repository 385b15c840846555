"""The one validator: what a single submitted value means as a number or as a category."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from breakeven.features.text import LONGEST_VALUE, MISSING, category_key, parse_number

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


class Codes(dict[Any, float]):
    """A category's codes by any spelling: NaN when missing, `UNSEEN` when not among the levels."""

    def __init__(self, levels: Sequence[str], missing: Collection[str] = ()) -> None:
        """`missing` are the keys of further values that stand for none."""
        self._by_key = {category_key(level): float(code) for code, level in enumerate(levels)}
        self._by_key |= dict.fromkeys(missing, math.nan)
        # True and 1 are one key to a dict, so they can be remembered only where they mean the same.
        self._truth_is_number = not any(
            key in self._by_key and other in self._by_key for key, other in _SAME_TRUTH.items()
        )
        self._room = len(levels) + _SPELLINGS_REMEMBERED
        super().__init__({level: self._by_key[category_key(level)] for level in levels})
        self[None] = math.nan

    def __missing__(self, value: Any) -> float:
        value = _admitted(str(value) if isinstance(value, Decimal) else value)
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise ValueError("must be text, a finite number or a boolean, or null when it is missing")
        key = category_key(value)
        if not key.isascii() and _SURROGATE.search(key):
            raise ValueError("must be valid Unicode text")
        code = self._by_key.get(key, self._by_key.get(_SAME_TRUTH.get(key, key)))
        if code is None:
            return math.nan if key in MISSING else UNSEEN
        distinct = self._truth_is_number or value not in (0, 1)
        if distinct and len(self) < self._room and len(str(value)) < _LONGEST_REMEMBERED:
            self[value] = code
        return code

    def add_spellings(self, spellings: Iterable[str], code: int) -> None:
        """Further ones for a level. One that already has a meaning keeps it."""
        self._by_key = {category_key(spelling): float(code) for spelling in spellings} | self._by_key

    def code(self, value: Any) -> float:
        """As `self[value]`, but a list or an object is a ValueError too."""
        try:
            return self[value]
        except TypeError:
            return self.__missing__(value)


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
