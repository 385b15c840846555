"""A scorecard as one SQL expression, in what SQLite and PostgreSQL have in common."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from breakeven.errors import InputError
from breakeven.features.missing import MissingCodes, by_column
from breakeven.features.text import MISSING_NUMBER, category_key, level_key
from breakeven.features.values import Codes
from breakeven.model.card import Card, Characteristic, written
from breakeven.model.model import Model

_PADDING = " \t\n\r\N{NO-BREAK SPACE}"
_CASES = (str, str.lower, str.upper, str.title, str.capitalize, str.casefold)
# NULL fails every comparison, and PostgreSQL's NaN is above every number, so both pass this by.
_LARGEST = "1.7976931348623157e308"


def as_sql(model: Model, card: Card) -> str:
    levels = {feature.name: feature.levels for feature in model.schema.features}
    missing = by_column(model.schema.missing_codes, levels)
    parts = [str(card.base.points)]
    for own in card.characteristics:
        if levels[own.feature]:
            parts.append(_category(own, levels[own.feature], model.encoder.codes[own.feature]))
        else:
            parts.append(_number(own, missing.get(own.feature, MissingCodes())))
    total = "\n  + ".join(parts)
    return f"/* The points of {model.name} version {model.version}. Higher is safer. */\n(\n  {total}\n)\n"


def _number(own: Characteristic, missing: MissingCodes) -> str:
    """Words for no value are caught before the cast, at which SQLite would give 0 and PostgreSQL an error."""
    binning, points = own.binning, [each.points for each in own.bins]
    x = f"CAST({_name(own.feature)} AS DOUBLE PRECISION)"
    words = MISSING_NUMBER.union(*map(_spellings, (code.code for code in missing.declared if code.number is None)))
    tests = {f"LOWER(TRIM(CAST({_name(own.feature)} AS TEXT))) IN ({', '.join(map(_text, sorted(words)))})": points[-1]}
    tests |= {f"{x} = {written(code)}": points[-1] for code in missing.numbers}
    tests |= {f"{x} = {written(code)}": points[at] for at, code in enumerate(binning.codes, binning.ordinary)}
    tests |= {f"{x} < {written(edge)}": points[at] for at, edge in enumerate(binning.edges)}
    return _case("", tests | {f"{x} <= {_LARGEST}": points[binning.ordinary - 1]}, points[-1])


def _category(own: Characteristic, levels: tuple[str, ...], codes: Codes) -> str:
    """Spellings are proposed here, and the service's own reader says which level each one is."""
    points = {code: each.points for group, each in zip(own.binning.groups, own.bins, strict=False) for code in group}

    def known(spellings: Iterable[str]) -> dict[str, int]:
        return {_text(text): points[int(code)] for text in spellings if (code := codes[text]) >= 0}

    ordered = [levels[code] for code in points]
    exact = known([*(text for level in ordered for text in _spellings(level)), "true", "false", "1", "0"])
    # A number may end in any count of zeros, unless those tell its levels apart.
    keys = dict.fromkeys([*map(category_key, ordered), "1", "0"])
    same = level_key if codes.ambiguous else category_key
    padded = known(text for key in keys if same(text := key if "." in key else f"{key}.") == same(f"{text}0"))
    key, otherwise = f"LOWER(TRIM(CAST({_name(own.feature)} AS TEXT), {_text(_PADDING)}))", own.bins[-1].points
    return _case(f" {key}", exact, _case(f" RTRIM({key}, '0')", padded, otherwise))


def _spellings(text: str) -> Iterator[str]:
    """As LOWER may give them: SQLite lowers only ASCII letters, and neither database composes accents."""
    forms = (text.strip(_PADDING), level_key(text))
    for spelling in (unicodedata.normalize(n, case(form)) for form in forms for case in _CASES for n in ("NFC", "NFD")):
        if "\0" not in spelling:
            yield from (spelling.encode().lower().decode(), spelling.lower())


def _case(subject: str, points: Mapping[str, int], otherwise: object) -> str:
    branches = "".join(f"\n    WHEN {test} THEN {own}" for test, own in points.items())
    return f"CASE{subject}{branches}\n    ELSE {otherwise} END" if points else str(otherwise)


def _name(column: str) -> str:
    if "\0" in column:
        raise InputError(f"SQL cannot name the column {column!r}, which holds a NUL. Rename it and train again")
    return '"' + column.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
