"""In a formula every value is one float, so that one kernel evaluates it and the evidence stores no customer's text.

A number is itself, true is 1, a date is its seconds since 1970, and NaN is missing. Other text is a hash of itself.
"""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from breakeven.features.dates import iso_seconds
from breakeven.features.text import MISSING, level_key
from breakeven.features.values import UNSEEN, Codes, Lookup

# Past this, a float cannot tell one whole number from the next.
EXACT = 2**53

# Hashes lie above this, where no number that text can spell does.
_HASHED = 2.0**200
_TRUTH = {"true": 1.0, "false": 0.0}
# Only a number's shortest spelling is that number, since 00501 and 4.10 are codes.
_NUMBER_OR_DATE = re.compile(r"(-?(?:0|[1-9][0-9]{0,15})(?:\.[0-9]{0,20}[1-9])?)|[0-9]{4}-[0-9]{2}-[0-9]{2}.*")
_SPELLINGS_REMEMBERED, _LONGEST_REMEMBERED = 4096, 200


def text_value(text: str | float) -> float:
    """Equal for the spellings of one category. Two others share a value by a chance of one in 2**61.

    >>> text_value(" DE") == text_value("de"), text_value("5411.0"), text_value("1970-01-02"), text_value("True")
    (True, 5411.0, 86400.0, 1.0)
    """
    return _value_of(level_key(text))


def _value_of(key: str) -> float:
    if match := _NUMBER_OR_DATE.fullmatch(key):
        with suppress(ValueError):
            if not match[1]:
                return iso_seconds(key)
            if abs(number := float(key)) < EXACT:
                return number
    elif key in _TRUTH:
        return _TRUTH[key]
    bits = int.from_bytes(blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest())
    return math.ldexp(1 + (bits >> 12) / 2**52, 201 + (bits & 511))


def is_word(value: float) -> bool:
    """Whether it stands for text that is neither a number nor a date."""
    return value > _HASHED


class TextValues(Lookup):
    """A category's values in a formula, by any spelling. Unlike its codes, they tell unseen levels apart.

    `kind` is what formulas take it for, which is a number where only a model takes it for a category.
    """

    def __init__(self, levels: Sequence[str], missing: Collection[str], kind: str) -> None:
        self._codes, self._kind = Codes(levels, missing), kind
        self._by_code = [text_value(level) for level in levels]
        self._plain = kind == "category" and not levels and not missing
        self._room = len(levels) + _SPELLINGS_REMEMBERED
        super().__init__({None: math.nan})

    def __missing__(self, value: Any) -> float:
        short = type(value) is str and len(value) < _LONGEST_REMEMBERED
        if self._plain and short and value.isascii():
            # An id is new in each request, and would spend longer in the validator than all the rules take.
            found = math.nan if (key := level_key(value)) in MISSING else _value_of(key)
        else:
            found = self._validated(value)
        if short and len(self) < self._room:
            self[value] = found
        return found

    def _validated(self, value: Any) -> float:
        if math.isnan(code := self._codes.code(value)):
            return code
        found = text_value(value) if code == UNSEEN else self._by_code[int(code)]
        if self._kind == "boolean" and found not in (0, 1):
            raise ValueError("must be true or false, or null when it is missing")
        if self._kind == "number" and is_word(found):
            raise ValueError("must be a finite number, or null when it is missing")
        return found
