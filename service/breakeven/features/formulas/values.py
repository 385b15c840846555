"""Encoding each value in a formula as one float, so that one kernel runs it and the evidence stores no customer text.

A number is itself, true is 1, a date is its seconds since 1970, and NaN is missing. Other text is a hash of itself.
"""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2s
from typing import Any

from breakeven.features.dates import iso_seconds
from breakeven.features.text import MISSING, PADDING, level_key
from breakeven.features.values import CACHE_SIZE, LONGEST_CACHED, UNSEEN, Codes, Lookup

# Past this, a float cannot tell one whole number from the next.
EXACT = 2**53

# Hashes lie above this, where no number that text can spell does.
_HASHED = 2.0**200
_TRUTH = {"true": 1.0, "false": 0.0}
# Only a number's shortest spelling is that number, since 00501 and 4.10 are codes.
_NUMBER_OR_DATE = re.compile(r"(-?(?:0|[1-9][0-9]{0,15})(?:\.[0-9]{0,20}[1-9])?)|[0-9]{4}-[0-9]{2}-[0-9]{2}.*")
# How `as_text` writes a hash whose text is not known.
_HASH = re.compile(r"#0x1\.[0-9a-f]{13}p\+[2-7][0-9]{2}")


def text_value(text: str | float) -> float:
    """Encode text as a float that all spellings of one category share. Other text collides once in 2**61.

    >>> text_value(" DE") == text_value("de"), text_value("5411.0"), text_value("1970-01-02"), text_value("True")
    (True, 5411.0, 86400.0, 1.0)
    """
    return _level_key_as_float(level_key(text))


def _level_key_as_float(key: str) -> float:
    """Encode a normalised level as its number, its date's seconds, 0 or 1 for a boolean, or else a hash."""
    if key < "a" and (match := _NUMBER_OR_DATE.fullmatch(key)):
        with suppress(ValueError):
            if not match[1]:
                return iso_seconds(key)
            if abs(number := float(key)) < EXACT:
                return number
    elif key in _TRUTH:
        return _TRUTH[key]
    elif key < "$" and _HASH.fullmatch(key):
        return float.fromhex(key[1:])
    bits = int.from_bytes(blake2s(key.encode()).digest()[:8])
    return math.ldexp(bits >> 12 | 1 << 52, 149 + (bits & 511))


def is_word(value: float) -> bool:
    """Whether an encoded value is the hash of text, rather than a number or a date."""
    return value > _HASHED


def as_text(value: float) -> str:
    """Write an encoded value whose own text is not known, so that `text_value` gives it back.

    >>> as_text(5411.0), text_value(as_text(text_value("DE"))) == text_value("DE")
    ('5411', True)
    """
    return f"#{value.hex()}" if is_word(value) else f"{Decimal(repr(value)):f}".removesuffix(".0")


class TextValues(Lookup):
    """Maps any spelling of a category to its `text_value`. Unlike `Codes`, it tells unseen levels apart.

    `kind` is the column's kind in formulas. It is "number" if only the model treats the column as a category.
    """

    def __init__(self, levels: Sequence[str], missing: Collection[str], kind: str) -> None:
        self._codes, self._kind = Codes(levels, missing), kind
        self._by_code = [text_value(level) for level in levels]
        self._plain = kind == "category" and not levels and not missing
        self._room = len(levels) + CACHE_SIZE
        super().__init__({None: math.nan})

    def __missing__(self, value: Any) -> float:
        if self._plain and type(value) is int and abs(value) < EXACT:
            return float(value)
        short = type(value) is str and len(value) < LONGEST_CACHED
        if self._plain and short and value.isascii():
            # A fast path for ids, which miss the cache in every request. Validating one costs more than all the rules.
            key = value.lower().strip(PADDING) if value[:1].isalpha() else level_key(value)
            encoded = math.nan if key in MISSING else _level_key_as_float(key)
        else:
            encoded = self._validated(value)
        if short and len(self) < self._room:
            self[value] = encoded
        return encoded

    def _validated(self, value: Any) -> float:
        """Encode a submitted value for formulas. Raise ValueError if it does not suit the column's kind."""
        if math.isnan(code := self._codes.code(value)):
            return code
        encoded = text_value(value) if code == UNSEEN else self._by_code[int(code)]
        if self._kind == "boolean" and encoded not in (0, 1):
            raise ValueError("must be true or false, or null when it is missing")
        if self._kind == "number" and is_word(encoded):
            raise ValueError("must be a finite number, or null when it is missing")
        return encoded
