"""Missing-value codes that a user has declared, such as -999 or "NO HIT"."""

import math
from collections.abc import Iterable
from contextlib import suppress
from ctypes import c_float
from typing import Any, NamedTuple

from breakeven.features.text import LONGEST_VALUE, category_key, fold, parse_number
from breakeven.features.values import as_number


class MissingCode(NamedTuple):
    """A value that means "missing" in `column`, or in every column if `column` is empty."""

    column: str
    code: str

    @property
    def number(self) -> float | None:
        """The code as a number, or None if it is a word."""
        with suppress(ValueError):
            return None if math.isnan(number := parse_number(self.code)) else number
        return None


class MissingCodes:
    """One column's missing-value codes. Text is matched by `keys`, as categories are, and numbers by value too."""

    def __init__(self, codes: Iterable[MissingCode] = ()) -> None:
        self.declared = tuple(codes)
        self.keys = frozenset(category_key(missing.code) for missing in self.declared)
        exact = {number for missing in self.declared if (number := missing.number) is not None}
        # A float32 column holds -999.9 as -999.900024, which is nobody's real value. A rounded whole number may be.
        self.numbers = sorted(exact | {c_float(number).value for number in exact if not number.is_integer()})

    def as_number(self, value: Any) -> float:
        """Validate a value as a number, giving NaN if it is one of the codes."""
        if isinstance(value, str) and len(value) <= LONGEST_VALUE and category_key(value) in self.keys:
            return math.nan
        return math.nan if (number := as_number(value)) in self.numbers else number


def by_column(codes: Iterable[MissingCode], columns: Iterable[str]) -> dict[str, MissingCodes]:
    """Group the codes by column, ignoring letter case. Columns that have no code are left out."""
    named: dict[str, list[MissingCode]] = {}
    for code in codes:
        named.setdefault(fold(code.column), []).append(code)
    return {column: MissingCodes(named[fold(column)]) for column in columns if fold(column) in named}
