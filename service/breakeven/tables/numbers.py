"""Columns of numbers as people write them, and the question of which mark is the decimal one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from breakeven.errors import option
from breakeven.features.text import MISSING_NUMBER, fold, read_written
from breakeven.tables.source import Chunk

_SIDES = {".": "point", ",": "comma"}
_READING = pl.Schema(
    {"text": pl.String, "point": pl.Float64, "comma": pl.Float64, "unit": pl.String, "gap": pl.Boolean}
)
_NO_SPELLINGS = _READING.to_frame()


@dataclass(frozen=True)
class Numerals:
    """A text column tried as numbers. Polars reads the plain ones; each other spelling is read once, in Python."""

    text: pl.Series
    plain: pl.Series

    @cached_property
    def odd(self) -> pl.Series:
        return self.text.is_not_null() & self.plain.is_null()

    @cached_property
    def is_plain(self) -> bool:
        return self.plain.null_count() == self.text.null_count()

    @cached_property
    def distinct_odd(self) -> pl.Series:
        return (self.text.filter(self.odd) if self.plain.count() else self.text).unique().drop_nulls()

    @cached_property
    def spellings(self) -> pl.DataFrame:
        return _NO_SPELLINGS if self.is_plain else _read(self.distinct_odd)

    @cached_property
    def gaps(self) -> pl.Series:
        return self.text.is_null() | self._among(pl.col("gap"))

    @cached_property
    def words(self) -> pl.Series:
        return self._among(~pl.col("gap") & pl.col("unit").is_null())

    @cached_property
    def fractions(self) -> bool:
        return _has_fractions(self.plain)

    @cached_property
    def narrow(self) -> pl.Series:
        return self.plain if self.fractions else _as_integers(self.plain)

    @cached_property
    def doubtful(self) -> pl.Series:
        """The plain cells that are a thousand times greater where the comma is the decimal mark."""
        return self.text.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").fill_null(False)

    @cached_property
    def fits_comma(self) -> bool:
        """Whether some cell that is not plain can be read with a decimal comma."""
        return not self.is_plain and self.spellings["comma"].count() > 0

    @cached_property
    def marks_shown(self) -> set[str]:
        return {mark for mark in _SIDES if self.only(mark).any()}

    def only(self, mark: str) -> pl.Series:
        """The cells that are numbers under this decimal mark alone."""
        other = "comma" if mark == "." else "point"
        cells = self._among(pl.col(_SIDES[mark]).is_not_null() & pl.col(other).is_null())
        if mark == ".":
            cells |= self.plain.is_not_null() & self.text.str.contains(".", literal=True) & ~self.doubtful
        return cells.fill_null(False)

    def two_ways(self) -> pl.Series:
        return self._among(pl.col("point") != pl.col("comma")) | self.doubtful

    def with_unit(self, unit: str) -> pl.Series:
        return self._among(pl.col("unit") == unit)

    def values(self, mark: str) -> pl.Series:
        values = self.plain
        if mark == ",":
            grouped = self.text.str.replace(".", "", literal=True).cast(pl.Float64, strict=False)
            values = grouped.zip_with(self.doubtful, values)
        if self.spellings["unit"].count():
            read = self.spellings[_SIDES[mark]]
            values = values.fill_null(self.text.replace_strict(self.spellings["text"], read, default=None))
        return values

    def _among(self, condition: pl.Expr) -> pl.Series:
        chosen = self.spellings.filter(condition)["text"] if not self.is_plain else self.text.clear()
        if chosen.is_empty():
            return pl.repeat(False, len(self.text), eager=True)
        return self.text.is_in(chosen.implode()).fill_null(False)


def try_numbers(frame: pl.DataFrame) -> dict[str, Numerals]:
    plain = frame.select(pl.all().cast(pl.Float64, strict=False))
    # A finite sum shows at little cost that no cell is NaN or infinite.
    plain = pl.DataFrame([each if math.isfinite(each.sum()) else each.set(~each.is_finite(), None) for each in plain])
    return {text.name: Numerals(text, values) for text, values in zip(frame, plain, strict=True)}


def _read(spellings: pl.Series) -> pl.DataFrame:
    rows = []
    for text in spellings:
        point, comma, unit = read_written(text) or (None, None, None)
        rows.append((text, point, comma, unit, unit is None and fold(text) in MISSING_NUMBER))
    return pl.DataFrame(rows, _READING, orient="row")


def narrowed(values: pl.Series) -> pl.Series:
    """Whole numbers as integers, so that a label is the same whether it was written 1 or 1.0."""
    return values if _has_fractions(values) else _as_integers(values)


def _as_integers(whole: pl.Series) -> pl.Series:
    return whole.cast(pl.Int64) if whole.count() and not too_long(whole) else whole


def too_long(values: pl.Series) -> bool:
    """Whether some value has more digits before the point than a float keeps."""
    return any(isinstance(end, float) and abs(end) >= 2**53 for end in (values.min(), values.max()))


def _has_fractions(values: pl.Series) -> bool:
    # The first rows nearly always settle it when there are any.
    return any((array > np.floor(array)).any() for array in map(pl.Series.to_numpy, (values.head(100), values)))


def typed_numbers(chunk: Chunk, column: str) -> pl.Series:
    values = chunk.frame[column].cast(pl.Float64).fill_nan(None)
    if (infinite := values.is_infinite()).any():
        raise chunk.origin.error(
            f"column {column.strip()} holds {chunk.cite(column, infinite)}, but a number must be finite. "
            "Correct or empty those cells"
        )
    return values


class NumberReader:
    """Reads the number columns of one file, remembering from chunk to chunk how each is written."""

    def __init__(self, decimal: str | None, semicolons: bool) -> None:
        self._decimal = decimal
        self._semicolons = semicolons
        self._marks: dict[str, str] = {}
        self._units: dict[str, str] = {}

    def read(self, chunk: Chunk, columns: Mapping[str, Numerals], name: str) -> pl.Series:
        """The values of one of `columns`. The others only show which decimal mark the file uses."""
        numerals = columns[name]
        values = numerals.values(self._mark(chunk, columns, name))
        self._check_units(chunk, numerals, values)
        return values

    def note(self, numerals: Numerals) -> list[str]:
        name, notes = numerals.text.name, []
        if self._marks.get(name) == ",":
            notes.append("decimal commas")
        elif numerals.spellings.filter(pl.col("unit").is_not_null())["text"].str.contains(r"\d[,' ]\d").any():
            notes.append("thousands separators")
        if unit := self._units.get(name):
            notes.append("percentages: 12% is 0.12" if unit == "%" else f"amounts in {unit.upper()}")
        return notes

    def _mark(self, chunk: Chunk, columns: Mapping[str, Numerals], name: str) -> str:
        numerals = columns[name]
        mark = self._decimal or self._marks.get(name)
        # The usual case costs no search: nothing in the chunk hints at a decimal comma.
        hinted = self._semicolons or "," in (mark, *self._marks.values())
        if not hinted and not any(other.fits_comma for other in columns.values()):
            if mark is None and (numerals.fractions or numerals.spellings["point"].count()):
                self._marks[name] = "."
            return "."
        only = {candidate: numerals.only(candidate) for candidate in _SIDES}
        mark = mark or max(only, key=lambda candidate: only[candidate].sum())
        if (against := only["," if mark == "." else "."]).any():
            given = f'{option("decimal")} is "{mark}"'
            rule = given if self._decimal else f"its other cells have a decimal {_SIDES[mark]}"
            raise chunk.origin.error(
                f"column {name.strip()} holds {chunk.cite(name, against)}, but {rule}. "
                "Write the whole column with one decimal mark"
            )
        if not (self._decimal or name in self._marks or only[mark].any()):
            if not numerals.two_ways().any():
                return "."
            mark = self._mark_of_file(chunk, columns, name)
        self._marks[name] = mark
        return mark

    def _mark_of_file(self, chunk: Chunk, columns: Mapping[str, Numerals], name: str) -> str:
        shown = {mark for other in columns.values() for mark in other.marks_shown} or set(self._marks.values())
        if len(shown) == 1:
            return shown.pop()
        doubtful = columns[name].two_ways()
        commas = columns[name].text.filter(doubtful).str.contains(",", literal=True).any()
        if not (shown or commas or self._semicolons):
            return "."
        decimal = option("decimal")
        raise chunk.origin.error(
            f"column {name.strip()} is ambiguous: in {chunk.cite(name, doubtful)}, the mark may set off either "
            f'decimals or thousands. Say which is the decimal mark with {decimal} "." or {decimal} ","'
        )

    def _check_units(self, chunk: Chunk, numerals: Numerals, values: pl.Series) -> None:
        name = numerals.text.name
        if numerals.is_plain and self._units.get(name) != "%":
            return
        units = sorted(set(numerals.spellings["unit"].drop_nulls().unique()) - {""})
        if units and name not in self._units:
            self._units[name] = max(units, key=lambda unit: numerals.with_unit(unit).sum())
        if (unit := self._units.get(name)) is None:
            return
        # A bare amount among dollars is in dollars, but a bare 12 among percentages is either 12% or 1200%.
        other = (values != 0).fill_null(False) & ~numerals.with_unit(unit)
        if unit != "%":
            other &= numerals.odd & ~numerals.with_unit("")
        if other.any():
            raise chunk.origin.error(
                f"column {name.strip()} is in {unit.upper()} but also holds {chunk.cite(name, other)}. "
                "Write the whole column in one unit"
            )
