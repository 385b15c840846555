"""Parsing columns of formatted numbers, and deciding whether their decimal mark is the point or the comma."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from breakeven.errors import option
from breakeven.features.text import MISSING_NUMBER, fold, read_formatted
from breakeven.tables.source import Chunk

_MARK_NAMES = {".": "point", ",": "comma"}
_SPELLING_SCHEMA = pl.Schema(
    {"text": pl.String, "point": pl.Float64, "comma": pl.Float64, "unit": pl.String, "gap": pl.Boolean}
)
_NO_SPELLINGS = _SPELLING_SCHEMA.to_frame()


@dataclass(frozen=True)
class Numerals:
    """A text column parsed as numbers. Polars parses the `plain` cells, and Python each distinct other spelling."""

    text: pl.Series
    plain: pl.Series

    @cached_property
    def not_plain(self) -> pl.Series:
        return self.text.is_not_null() & self.plain.is_null()

    @cached_property
    def is_plain(self) -> bool:
        return self.plain.null_count() == self.text.null_count()

    @cached_property
    def distinct_not_plain(self) -> pl.Series:
        return (self.text.filter(self.not_plain) if self.plain.count() else self.text).unique().drop_nulls()

    @cached_property
    def spellings(self) -> pl.DataFrame:
        """A row for each distinct cell that is not plain: its value under each mark, its unit and a missing flag."""
        return _NO_SPELLINGS if self.is_plain else _parse_spellings(self.distinct_not_plain)

    @cached_property
    def missing(self) -> pl.Series:
        return self.text.is_null() | self._cells_where(pl.col("gap"))

    @cached_property
    def non_numbers(self) -> pl.Series:
        return self._cells_where(~pl.col("gap") & pl.col("unit").is_null())

    @cached_property
    def has_fractions(self) -> bool:
        return _has_fractions(self.plain)

    @cached_property
    def narrowed_plain(self) -> pl.Series:
        return self.plain if self.has_fractions else _as_integers(self.plain)

    @cached_property
    def maybe_thousands(self) -> pl.Series:
        """A mask of the plain cells, such as 1.234, that are 1,000 times greater if the comma is the decimal mark."""
        return self.text.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").fill_null(False)

    @cached_property
    def fits_comma(self) -> bool:
        """Whether some cell that is not plain can be read with a decimal comma."""
        return not self.is_plain and self.spellings["comma"].count() > 0

    @cached_property
    def marks_shown(self) -> set[str]:
        """The decimal marks that the column proves: some cell is a number under that mark and not under the other."""
        return {mark for mark in _MARK_NAMES if self.only_under(mark).any()}

    def only_under(self, mark: str) -> pl.Series:
        """A mask of the cells that are numbers only under this decimal mark."""
        other = "comma" if mark == "." else "point"
        cells = self._cells_where(pl.col(_MARK_NAMES[mark]).is_not_null() & pl.col(other).is_null())
        if mark == ".":
            cells |= self.plain.is_not_null() & self.text.str.contains(".", literal=True) & ~self.maybe_thousands
        return cells.fill_null(False)

    def ambiguous_cells(self) -> pl.Series:
        return self._cells_where(pl.col("point") != pl.col("comma")) | self.maybe_thousands

    def with_unit(self, unit: str) -> pl.Series:
        return self._cells_where(pl.col("unit") == unit)

    def values(self, mark: str) -> pl.Series:
        """Parse the cells as floats, with `mark` as the decimal mark."""
        values = self.plain
        if mark == ",":
            grouped = self.text.str.replace(".", "", literal=True).cast(pl.Float64, strict=False)
            values = grouped.zip_with(self.maybe_thousands, values)
        if self.spellings["unit"].count():
            read = self.spellings[_MARK_NAMES[mark]]
            values = values.fill_null(self.text.replace_strict(self.spellings["text"], read, default=None))
        return values

    def _cells_where(self, condition: pl.Expr) -> pl.Series:
        """Return a mask of the cells whose entry in `spellings` meets the condition."""
        chosen = self.spellings.filter(condition)["text"] if not self.is_plain else self.text.clear()
        if chosen.is_empty():
            return pl.repeat(False, len(self.text), eager=True)
        return self.text.is_in(chosen.implode()).fill_null(False)


def try_numbers(frame: pl.DataFrame) -> dict[str, Numerals]:
    """Parse the plain finite numbers in each text column, leaving other spellings for `Numerals` to parse on demand."""
    plain = frame.select(pl.all().cast(pl.Float64, strict=False))
    # A finite sum shows at little cost that no cell is NaN or infinite.
    plain = pl.DataFrame([col if math.isfinite(col.sum()) else col.set(~col.is_finite(), None) for col in plain])
    return {text.name: Numerals(text, values) for text, values in zip(frame, plain, strict=True)}


def _parse_spellings(spellings: pl.Series) -> pl.DataFrame:
    """Parse each distinct text under both decimal marks, with its unit and whether it means missing."""
    rows = []
    for text in spellings:
        point, comma, unit = read_formatted(text) or (None, None, None)
        rows.append((text, point, comma, unit, unit is None and fold(text) in MISSING_NUMBER))
    return pl.DataFrame(rows, _SPELLING_SCHEMA, orient="row")


def narrowed(values: pl.Series) -> pl.Series:
    """Cast floats to integers if all are whole, so that a label is the same whether it was written 1 or 1.0."""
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
    """Cast a column that is already numeric to floats. NaN becomes null, and infinity is an InputError."""
    values = chunk.frame[column].cast(pl.Float64).fill_nan(None)
    if (infinite := values.is_infinite()).any():
        raise chunk.origin.error(
            f"column {column.strip()} holds {chunk.cite(column, infinite)}, but a number must be finite. "
            "Correct or empty those cells"
        )
    return values


class NumberReader:
    """Parses the numeric columns of one file, remembering each one's decimal mark and unit from chunk to chunk."""

    def __init__(self, decimal: str | None, semicolons: bool) -> None:
        self._decimal = decimal
        self._semicolons = semicolons
        self._marks: dict[str, str] = {}
        self._units: dict[str, str] = {}

    def read(self, chunk: Chunk, columns: Mapping[str, Numerals], name: str) -> pl.Series:
        """Parse the column `name`. The other `columns` serve only as evidence of the file's decimal mark."""
        numerals = columns[name]
        values = numerals.values(self._decimal_mark(chunk, columns, name))
        self._check_units(chunk, numerals, values)
        return values

    def format_notes(self, numerals: Numerals) -> list[str]:
        """Return notes for the user on a column's decimal mark, thousands separators and unit."""
        name, notes = numerals.text.name, []
        if self._marks.get(name) == ",":
            notes.append("decimal commas")
        elif numerals.spellings.filter(pl.col("unit").is_not_null())["text"].str.contains(r"\d[,' ]\d").any():
            notes.append("thousands separators")
        if unit := self._units.get(name):
            notes.append("percentages: 12% is 0.12" if unit == "%" else f"amounts in {unit.upper()}")
        return notes

    def _decimal_mark(self, chunk: Chunk, columns: Mapping[str, Numerals], name: str) -> str:
        """Decide a column's decimal mark from the option, its cells or the other columns. Raise on a conflict."""
        numerals = columns[name]
        mark = self._decimal or self._marks.get(name)
        # The usual case costs no search: nothing in the chunk hints at a decimal comma.
        hinted = self._semicolons or "," in (mark, *self._marks.values())
        if not hinted and not any(other.fits_comma for other in columns.values()):
            if mark is None and (numerals.has_fractions or numerals.spellings["point"].count()):
                self._marks[name] = "."
            return "."
        only = {candidate: numerals.only_under(candidate) for candidate in _MARK_NAMES}
        mark = mark or max(only, key=lambda candidate: only[candidate].sum())
        if (conflicting := only["," if mark == "." else "."]).any():
            declared = f'{option("decimal")} is "{mark}"'
            rule = declared if self._decimal else f"its other cells have a decimal {_MARK_NAMES[mark]}"
            raise chunk.origin.error(
                f"column {name.strip()} holds {chunk.cite(name, conflicting)}, but {rule}. "
                "Write the whole column with one decimal mark"
            )
        if not (self._decimal or name in self._marks or only[mark].any()):
            if not numerals.ambiguous_cells().any():
                return "."
            mark = self._file_decimal_mark(chunk, columns, name)
        self._marks[name] = mark
        return mark

    def _file_decimal_mark(self, chunk: Chunk, columns: Mapping[str, Numerals], name: str) -> str:
        """Settle an ambiguous column's decimal mark by the rest of the file, or raise if that does not show it."""
        shown = {mark for other in columns.values() for mark in other.marks_shown} or set(self._marks.values())
        if len(shown) == 1:
            return shown.pop()
        doubtful = columns[name].ambiguous_cells()
        commas = columns[name].text.filter(doubtful).str.contains(",", literal=True).any()
        if not (shown or commas or self._semicolons):
            return "."
        decimal = option("decimal")
        raise chunk.origin.error(
            f"column {name.strip()} is ambiguous: in {chunk.cite(name, doubtful)}, the mark may set off either "
            f'decimals or thousands. Say which is the decimal mark with {decimal} "." or {decimal} ","'
        )

    def _check_units(self, chunk: Chunk, numerals: Numerals, values: pl.Series) -> None:
        """Raise if a column mixes currencies, or percentages with bare numbers."""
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
            other &= numerals.not_plain & ~numerals.with_unit("")
        if other.any():
            raise chunk.origin.error(
                f"column {name.strip()} is in {unit.upper()} but also holds {chunk.cite(name, other)}. "
                "Write the whole column in one unit"
            )
