"""Normalising text and parsing numbers from it, in files and requests alike. It all runs in linear time."""

import math
import re
import unicodedata
from typing import NamedTuple

LONGEST_VALUE = 10_000

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "null", "(null)", "\\n", "nan", "nat", "?"})
# Among categories these can be real levels ("none" as a kind of cover), so they are missing only among numbers.
MISSING_NUMBER = MISSING | {"none", "missing", ".", "-", "--", "\u2013", "\u2014"}
# Spaces of every kind, and what an editor does not show: zero-width spaces, a stray byte-order mark, NUL.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u2060\ufeff\0"
CURRENCY = r"(?:us|[acr]|au|ca|nz|hk)?\$|[€£¥₹₩₽₺₪₫฿]|usd|eur|gbp|chf|jpy|cad|aud|inr|cny|sek|nok|dkk|pln|kr\.?|zł"

# Not NFKC, which would also turn 10² into 102.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_WIDE = re.compile(f"[{''.join(map(chr, _NARROW))}]")
# Normalising sorts each run of accents in quadratic time. No language has over 30 in a row (Unicode's UAX 15).
_MARK = r"[^\x00-\u02ff\w]"
_PILED_MARKS = re.compile(f"{_MARK}(?<!{_MARK}{_MARK}){_MARK}{{30}}")
# `++`, `*+` and `(?>...)` never give back what they matched, so that a near miss is not tried again at each digit.
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]++)?")
_CODE = re.compile(r"(-?(?:0|[1-9][0-9]*+))\.([0-9]*+)")
_GAP = " \u00a0\u2009\u202f"
_FORMATTED = re.compile(
    rf"(?P<before>(?:[-+({_GAP}]|{CURRENCY}){{0,6}})"
    rf"(?P<digits>[.,]?[0-9](?>[0-9.,'\u2019{_GAP}]*(?<![{_GAP}])))(?P<exponent>e[+-]?[0-9]{{1,4}})?"
    rf"(?P<after>(?:[-)%{_GAP}]|{CURRENCY}){{0,6}})"
)
_UNIT = re.compile(f"{CURRENCY}|%")
_SIGNS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("", "-"): "-", ("(", ")"): "-"}
# Thousands come in threes, or in India's twos before the last three.
_GROUPED = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*+|[1-9][0-9]{{0,2}}(?P<by>[{other}'\u2019{_GAP}])(?:[0-9]{{3}}(?P=by))*[0-9]{{3}}{lakhs})"
        rf"(?:[{mark}](?P<part>[0-9]*+))?"
    )
    for mark, other, lakhs in ((".", ",", "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"), (",", ".", ""))
}


class FormattedNumber(NamedTuple):
    """A number parsed from text such as "$1,234": its value under each decimal mark that fits, and its unit."""

    point: float | None
    comma: float | None
    unit: str


def fold(text: str) -> str:
    """Normalise text for comparison: strip padding, fold letter case, and unify accents and full-width characters."""
    if not text.isascii():
        if _WIDE.search(text):
            text = text.translate(_NARROW)
        if not _PILED_MARKS.search(text):
            text = unicodedata.normalize("NFC", text)
    return text.strip(PADDING).casefold()


def level_key(value: str | int | float | bool) -> str:
    """Normalise a value to the key that identifies its level. A fraction's trailing zeros count, as in version 4.10.

    >>> [level_key(value) for value in ("4.1", "4.10", "4.0", 4, "Beta ")]
    ['4.1', '4.10', '4', '4', 'beta']
    """
    text = fold(str(value))
    return code[1] if (code := _CODE.fullmatch(text)) and not code[2].strip("0") else text


def category_key(value: str | int | float | bool) -> str:
    """Normalise a value like `level_key`, but drop a fraction's trailing zeros, so that 4.10 matches 4.1.

    >>> [category_key(value) for value in (5411, 5411.0, " 5411.00", "00501", "Car ", True)]
    ['5411', '5411', '5411', '00501', 'car', 'true']
    """
    text = fold(str(value))
    if code := _CODE.fullmatch(text):
        return f"{code[1]}.{part}" if (part := code[2].rstrip("0")) else code[1]
    return text


def read_formatted(text: str) -> FormattedNumber | None:
    """Parse a number that may have separators, a currency or `%`, under both decimal marks. None if it is no number.

    >>> read_formatted("($1,234.50)")
    FormattedNumber(point=-1234.5, comma=None, unit='$')
    >>> read_formatted("1,250%")
    FormattedNumber(point=12.5, comma=0.0125, unit='%')
    """
    if len(text) > LONGEST_VALUE or not (match := _FORMATTED.fullmatch(fold(text))):
        return None
    before, digits, exponent, after = match.groups()
    sign, unit = "", ""
    if before or after:
        units = _UNIT.findall(f"{before} {after}")
        marks = (_UNIT.sub("", before).strip(), _UNIT.sub("", after).strip())
        if len(units) > 1 or marks not in _SIGNS:
            return None
        sign, unit = _SIGNS[marks], "".join(units)
    # Moving the exponent gives exactly the float of 0.071 for 7.1%, which dividing by 100 does not.
    power = (int(exponent[1:]) if exponent else 0) - 2 * (unit == "%")
    point, comma = _parse_with_mark(sign, digits, power, "."), _parse_with_mark(sign, digits, power, ",")
    if point is not None and unit in ("$", "£") and "," in digits:
        comma = None
    return None if point is None and comma is None else FormattedNumber(point, comma, unit)


def _parse_with_mark(sign: str, digits: str, power: int, mark: str) -> float | None:
    """Parse digits that may have thousands separators, with `mark` as the decimal mark. None if they do not fit."""
    if not (match := _GROUPED[mark].fullmatch(digits)):
        return None
    whole = match["whole"].replace(match["by"] or ",", "")
    number = float(f"{sign}0{whole}.{match['part'] or 0}e{power}")
    return number if math.isfinite(number) else None


def parse_number(text: str) -> float:
    """Parse a number sent as a string in a request. Return NaN if it is missing; raise ValueError unless finite.

    A request's decimal mark is the point. `1,234` is refused, since it is 1.234 to half the world.
    """
    text = fold(text)
    if text != "nan" and text in MISSING_NUMBER:
        return math.nan
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    parsed = read_formatted(text)
    if parsed is None or parsed.point is None or ("," in text and parsed.comma is not None):
        raise ValueError("not a finite number")
    return parsed.point
