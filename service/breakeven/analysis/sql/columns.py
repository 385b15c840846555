"""Reading a column in SQL as the service reads a request's field."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping

from breakeven.errors import InputError
from breakeven.features.missing import MissingCodes
from breakeven.features.text import MISSING_NUMBER, category_key, level_key
from breakeven.model.card import written

# NULL fails every comparison, and PostgreSQL's NaN is above every number, so neither is at most this.
LARGEST = "1.7976931348623157e308"

_PADDING = " \t\n\r\N{NO-BREAK SPACE}"
_CASES = (str, str.lower, str.upper, str.title, str.capitalize, str.casefold)


def as_number(column: str) -> str:
    return f"CAST({column} AS DOUBLE PRECISION)"


def gaps(column: str, missing: MissingCodes) -> list[str]:
    """Tests for no value in a column of numbers. Words are first, as a cast gives 0 for them or fails."""
    words = MISSING_NUMBER.union(*(_spellings(code.code) for code in missing.declared if code.number is None))
    listed = f"LOWER(TRIM(CAST({column} AS TEXT))) IN ({', '.join(map(text, sorted(words)))})"
    return [listed, *(f"{as_number(column)} = {written(code)}" for code in missing.numbers)]


def by_text(column: str, texts: Iterable[str], meaning: Callable[[str], str], otherwise: str) -> str:
    """Spellings of `texts` are only proposed here. `meaning` asks the service's own reader what each one gives."""

    def meanings(spellings: Iterable[str], end: str = "") -> dict[str, str]:
        return {text(own): result for own in spellings if (result := meaning(own + end)) != otherwise}

    texts = [*texts, "true", "false", "1", "0"]
    exact = meanings(spelling for own in texts for spelling in _spellings(own))
    # A number may end in any count of zeros, as a DECIMAL column's do.
    padded = meanings((key if "." in key else f"{key}." for key in map(category_key, texts)), "0" * 30)
    key = f"LOWER(TRIM(CAST({column} AS TEXT), {text(_PADDING)}))"
    return case(exact, case(padded, otherwise, f"RTRIM({key}, '0')"), key)


def case(results: Mapping[str, object], otherwise: object, subject: str = "") -> str:
    branches = "".join(f"\n    WHEN {test} THEN {result}" for test, result in results.items())
    return f"{f'CASE {subject}'.strip()}{branches}\n    ELSE {otherwise} END" if results else str(otherwise)


def name(column: str) -> str:
    if "\0" in column:
        raise InputError(f"SQL cannot name the column {column!r}, which holds a NUL. Rename it and train again")
    return '"' + column.replace('"', '""') + '"'


def text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _spellings(value: str) -> Iterator[str]:
    """As LOWER may give them: SQLite lowers only ASCII letters, and neither database composes accents."""
    forms = (value.strip(_PADDING), level_key(value), category_key(value))
    for spelling in (unicodedata.normalize(n, own(form)) for form in forms for own in _CASES for n in ("NFC", "NFD")):
        if "\0" not in spelling:
            yield from (spelling.encode().lower().decode(), spelling.lower())
