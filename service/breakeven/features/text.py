"""What a piece of text means, in a file and in a request alike."""

import math
import re

_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "nan", "?"})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_CODE = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.(\d*?)0*)?", re.ASCII)


def fold(text: str) -> str:
    """The form in which headers are compared: no surrounding spaces and no letter case."""
    return text.strip().casefold()


def is_missing(text: str) -> bool:
    return fold(text) in _MISSING


def category_key(value: str | int | float | bool) -> str:
    """The form in which categories and labels are compared.

    >>> [category_key(value) for value in (5411, 5411.0, " 5411.00", "00501", "Car ", True)]
    ['5411', '5411', '5411', '00501', 'car', 'true']
    """
    text = fold(str(value))
    if code := _CODE.fullmatch(text):
        return f"{code[1]}.{code[2]}" if code[2] else code[1]
    return text


def parse_number(text: str) -> float:
    """A number sent as a string in a request: NaN when it is missing, ValueError when it is no finite number."""
    text = fold(text)
    if text != "nan" and is_missing(text):
        return math.nan
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        raise ValueError("not a finite number")
    return number
