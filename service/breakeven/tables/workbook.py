"""Reading Excel workbooks: choosing the sheet, and recovering the type of each cell."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import polars as pl
from fastexcel import ExcelReader, FastExcelError, read_excel

from breakeven.errors import InputError, option
from breakeven.features.text import fold
from breakeven.options.reading import ReadOptions
from breakeven.tables import xlsx
from breakeven.tables.grid import tidy_chunks
from breakeven.tables.header import Row, find_header, first_full_row, names_found, rows_to_sample
from breakeven.tables.numbers import narrowed
from breakeven.tables.source import Chunk, Locator, Source, listing

# A sheet's XML packs to about a tenth of its size.
_LARGE_BYTES, _TIGHTEST_PACKING = 100_000_000, 100
_READ_ERRORS = (FastExcelError, BadZipFile, zlib.error, EOFError, ParseError, LookupError, RuntimeError, ValueError)


def open_workbook(path: Path, options: ReadOptions, expect: Sequence[str]) -> Source:
    try:
        _refuse_zip_bomb(path)
        book = read_excel(path)
        sheet = _choose_sheet(book, path, options, expect)
        several = len(book.sheet_names) > 1
        origin = Locator(f"{path.name}, sheet {sheet}" if several else path.name, "row")
        survey = xlsx.survey_sheet(path, sheet) if _is_xlsx(path) else xlsx.SheetSurvey()
        _refuse_stray_cells(survey, origin)
        text, floats, flags = (_load_sheet(book, sheet, dtype) for dtype in ("string", "float", "boolean"))
    except InputError:
        raise
    except _READ_ERRORS:
        raise InputError(
            f"{path.name} is damaged, protected by a password or not a workbook. Save it again as xlsx or CSV"
        ) from None
    first = min(survey.columns, default=1)  # fastexcel starts at the first column in use.
    for (column, row), error in survey.errors.items():
        if column - first < text.width and row <= text.height:
            text[row - 1, column - first] = error
    header, sample, remarks = find_header(_head_rows(text, options), expect, options.header_row, origin)
    below = (frame.slice(header.position) for frame in (text, floats, flags))
    body = pl.DataFrame([_merge_readings(*readings) for readings in zip(*below, strict=True)])
    chunks = Chunk(body, header.position + 1 + np.arange(body.height), origin).in_chunks()
    remarks = (f"read sheet {sheet}", *remarks) if several else remarks
    return Source(origin, tidy_chunks(chunks, header, sample), remarks)


def _is_xlsx(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _refuse_zip_bomb(path: Path) -> None:
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > max(_LARGE_BYTES, _TIGHTEST_PACKING * path.stat().st_size):
        raise InputError(
            f"{path.name} unpacks to {unpacked // 10**6:,} MB, over {_TIGHTEST_PACKING} times its size, and a workbook "
            "is held in memory. Save the table as CSV, or copy it to a new workbook"
        )


def _refuse_stray_cells(survey: xlsx.SheetSurvey, origin: Locator) -> None:
    if survey.is_scattered:
        raise origin.error(
            f"only {survey.filled:,} cells are filled, yet they reach row {survey.last_row} and column "
            f"{xlsx.column_letters(max(survey.columns))}. Delete the stray cells outside the table, or save it as CSV"
        )


def _load_sheet(book: ExcelReader, sheet: str, dtype: Literal["string", "float", "boolean"]) -> pl.DataFrame:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _head_rows(text: pl.DataFrame, options: ReadOptions) -> list[Row]:
    head = text.head(rows_to_sample(options)).fill_null("")
    return [row for position, cells in enumerate(head.rows(), 1) if (row := Row(position, cells)).filled]


def _choose_sheet(book: ExcelReader, path: Path, options: ReadOptions, expect: Sequence[str]) -> str:
    """Pick the sheet that was asked for, or else the one most like the table. Raise if several tie."""
    names = book.sheet_names
    if options.sheet is not None:
        for name in names:
            if fold(name) == fold(options.sheet):
                return name
        raise InputError(f'{option("sheet")} "{options.sheet}" is not in {path.name}, which has: {listing(names)}')
    if len(names) == 1:
        return names[0]
    if _is_xlsx(path):
        book = read_excel(xlsx.first_rows(path, rows_to_sample(options)))
    fits = {name: _sheet_score(_head_rows(_load_sheet(book, name, "string"), options), expect) for name in names}
    top = max(fits.values())
    best = [name for name, fit in fits.items() if fit == top]
    if len(best) > 1:
        raise InputError(
            f"{path.name} has several sheets that could be the table: {listing(best)}. Name one with {option('sheet')}"
        )
    return best[0]


def _sheet_score(rows: Sequence[Row], expect: Sequence[str]) -> tuple[int, ...]:
    """Score how likely a sheet is to be the table. A data dictionary also has the names, but not in its header."""
    if len(rows) < 2:
        return (0, 0, 0, len(rows))
    name_counts, header = names_found(rows, expect), first_full_row(rows)
    return max(name_counts), name_counts[header], len(rows[header].filled) > 1, 2


def _merge_readings(text: pl.Series, floats: pl.Series, flags: pl.Series) -> pl.Series:
    """Merge three readings of a column into numbers, if every cell is one, or else into text.

    fastexcel converts a whole column to one type: as text it rounds numbers, as floats it parses text, and as
    booleans it leaves text and dates empty. Together the three tell what each cell holds.
    """
    is_number = flags.is_not_null() & floats.is_not_null() & ~text.is_in(["true", "false"]).fill_null(False)
    if is_number.any() and (is_number | text.is_null()).all():
        return narrowed(floats)
    # A number cell of 1.234 is written 1.2340, so that it cannot be taken for text that means 1234.
    exact = floats.cast(pl.String).str.strip_suffix(".0").str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}0")
    return exact.zip_with(is_number, text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}"))
