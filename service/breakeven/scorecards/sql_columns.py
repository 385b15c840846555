"""Reading a column in SQL as the service reads a request's field."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping

from breakeven.errors import InputError
from breakeven.features.missing import MissingCodes
from breakeven.features.text import MISSING_NUMBER, category_key, level_key
from breakeven.model.card import format_exact

# NULL fails every comparison, and PostgreSQL's NaN is above every number, so neither is at most this.
LARGEST = "1.7976931348623157e308"
# Ends a one-row subquery. Without it, both databases would paste its expressions into each place that uses them.
ONCE = "LIMIT 1 OFFSET 0"

_PADDING = " \t\n\r\N{NO-BREAK SPACE}"
_CASES = (str, str.lower, str.upper, str.title, str.capitalize, str.casefold)


def as_double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def number_in(column: str, missing: MissingCodes) -> str:
    """Build SQL for a column's number, or NULL if missing. Words are tested first: casting one gives 0 or fails."""
    as_text, exponent = f"CAST({column} AS TEXT)", _percent_as_exponent(column)
    # PostgreSQL widens the `real` 0.7 to 0.699999988, but prints it as 0.7. SQLite prints too few digits, and its
    # REAL is a double.
    has_real = f"CAST(0.1 AS REAL) <> {as_double('0.1')}"
    number = f"CASE WHEN {has_real} OR {exponent} <> {as_text} THEN {as_double(exponent)} ELSE {as_double(column)} END"
    gaps = [_is_missing_word(column, missing), *(f"{number} = {format_exact(code)}" for code in missing.numbers)]
    return case(dict.fromkeys(gaps, "NULL") | {f"{number} <= {LARGEST}": number}, "NULL")


def is_unreadable(column: str, missing: MissingCodes) -> str:
    """Build a condition that is true of text such as "$1,200" or "5-", which SQLite would cast to another number."""
    plain = f"LOWER(TRIM({_percent_as_exponent(column)}))"
    odd = f"LTRIM({plain}, '0123456789.+-e') NOT IN ('', 'inf', 'infinity') OR {plain} LIKE '%-'"
    return f"({odd}) AND NOT {_is_missing_word(column, missing)}"


def _percent_as_exponent(column: str) -> str:
    """Build SQL that writes "83.70%" as "83.70e-2". Dividing by 100 could land on the other side of a bin's edge."""
    return f"REPLACE(CAST({column} AS TEXT), '%', 'e-2')"


def _is_missing_word(column: str, missing: MissingCodes) -> str:
    words = MISSING_NUMBER.union(*(_spellings(code.code) for code in missing.declared if code.number is None))
    return f"LOWER(TRIM(CAST({column} AS TEXT))) IN ({', '.join(map(text, sorted(words)))})"


def requiring(columns: Iterable[str]) -> str:
    """Build a term of 0 that makes SQLite fail if a column is absent. It would otherwise read the quoted name as text.

    SQLite does look up a name in backticks. PostgreSQL has no backticks, but its comments nest, so it skips the term.
    """
    listed = ", ".join("`" + column.replace("`", "``") + "`" for column in columns)
    # The names' own comment marks must not end PostgreSQL's comment, or leave it open.
    marks = re.findall(r"/\*|\*/", listed)
    opening, closing = "/* " * (2 + marks.count("*/")), " */" * (1 + marks.count("/*"))
    return f"{opening}Only SQLite reads this check. */ + CASE WHEN 0 THEN 0 IN ({listed}) ELSE 0 END --{closing}"


def by_text(column: str, texts: Iterable[str], meaning: Callable[[str], str], otherwise: str) -> str:
    """Build a CASE that maps each likely spelling of `texts` to `meaning(spelling)`, the service's reading of it."""

    def meanings(spellings: Iterable[str], end: str = "") -> dict[str, str]:
        return {text(word): result for word in spellings if (result := meaning(word + end)) != otherwise}

    texts = [*texts, "true", "false", "1", "0"]
    exact = meanings(spelling for value in texts for spelling in _spellings(value))
    # A number may end in any count of zeros, as a DECIMAL column's do.
    padded = meanings((key if "." in key else f"{key}." for key in map(category_key, texts)), "0" * 30)
    key = f"LOWER(TRIM(CAST({column} AS TEXT), {text(_PADDING)}))"
    return case(exact, case(padded, otherwise, f"RTRIM({key}, '0')"), key)


def case(results: Mapping[str, object], otherwise: object, subject: str = "") -> str:
    """Build an SQL CASE from a mapping of tests to results. With a `subject`, the tests are its possible values."""
    branches = "".join(f"\n    WHEN {test} THEN {result}" for test, result in results.items())
    return f"{f'CASE {subject}'.strip()}{branches}\n    ELSE {otherwise} END" if results else str(otherwise)


def name(column: str) -> str:
    """Quote a column's name as an SQL identifier."""
    if "\0" in column:
        raise InputError(f"SQL cannot name the column {column!r}, which holds a NUL. Rename it and train again")
    return '"' + column.replace('"', '""') + '"'


def text(value: str) -> str:
    """Quote a value as an SQL string literal."""
    return "'" + value.replace("'", "''") + "'"


def _spellings(value: str) -> Iterator[str]:
    """Yield what LOWER may return for a value's variants. SQLite lowers only ASCII; no database composes accents."""
    forms = (value.strip(_PADDING), level_key(value), category_key(value))
    variants = (recase(form) for form in forms for recase in _CASES)
    for spelling in (unicodedata.normalize(n, variant) for variant in variants for n in ("NFC", "NFD")):
        if "\0" not in spelling:
            yield from (spelling.encode().lower().decode(), spelling.lower())
