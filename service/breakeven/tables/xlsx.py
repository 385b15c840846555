"""Inspecting the XML inside an xlsx file, for what fastexcel does not report.

fastexcel loads a sheet as one rectangle, however few of its cells are filled, and ends the process if that does not
fit in memory. So no sheet goes to it before its extent is known.
"""

import io
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, XMLParser, fromstring, iterparse, tostring
from zipfile import ZipFile

_LARGE_AREA, _SPARSEST = 10_000_000, 10


@dataclass
class SheetSurvey:
    """Where a sheet's filled cells are, with rows and columns counted from 1."""

    filled: int = 0
    last_row: int = 0
    columns: set[int] = field(default_factory=set)
    # Cells such as #DIV/0!, by column and row. fastexcel gives them as empty, which would hide them.
    errors: dict[tuple[int, int], str] = field(default_factory=dict)

    @property
    def is_scattered(self) -> bool:
        """Whether a few stray cells stretch the sheet over a huge, nearly empty area."""
        area = self.last_row * (max(self.columns) - min(self.columns) + 1) if self.columns else 0
        return area > max(_LARGE_AREA, _SPARSEST * self.filled)


def survey_sheet(path: Path, sheet: str) -> SheetSurvey:
    """Find how many of a sheet's cells are filled, how far they reach, and which hold errors."""
    with ZipFile(path) as archive:
        xml = archive.read(_xml_paths_by_sheet(archive)[sheet])
    # Parsing takes longer than loading the sheet, so try a regex first. It gives an upper bound on the extent.
    columns, rows = re.findall(rb' r="([A-Z]++)', xml), re.findall(rb' r="([0-9]++)', xml)
    filled = xml.count(b"</v>") + xml.count(b"</is>")
    if rows and 0 < filled <= len(columns) and b't="e"' not in xml:
        bound = SheetSurvey(filled, max(map(int, rows)), {_column_number(letters.decode()) for letters in set(columns)})
        if not bound.is_scattered:
            return bound
    parser = XMLParser(target=(surveyor := _Surveyor()))
    parser.feed(xml)
    return surveyor.survey


def first_rows(path: Path, rows: int) -> bytes:
    """Copy the workbook in memory, keeping only the first `rows` rows of each sheet."""
    copy = io.BytesIO()
    with ZipFile(path) as archive, ZipFile(copy, "w") as short:
        sheets = set(_xml_paths_by_sheet(archive).values())
        for part in set(archive.namelist()):
            with archive.open(part) as content:
                short.writestr(part, _truncate_sheet(content, rows) if part in sheets else content.read())
    return copy.getvalue()


def column_letters(column: int) -> str:
    """Convert a column number, counted from 1, to Excel's letters.

    >>> column_letters(16_384)
    'XFD'
    """
    return column_letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column > 0 else ""


@lru_cache(maxsize=2**14)
def _column_number(letters: str) -> int:
    if not (len(letters) <= 3 and letters.isascii() and letters.isalpha()):
        raise ValueError("not a column")
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def _xml_paths_by_sheet(archive: ZipFile) -> dict[str, str]:
    sheets, links = (fromstring(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    return {
        sheet.attrib["name"]: target[1:] if (target := targets[link]).startswith("/") else f"xl/{target}"
        for sheet in sheets.iterfind("{*}sheets/{*}sheet")
        for attribute, link in sheet.items()
        if attribute.endswith("}id") and link in targets
    }


def _truncate_sheet(content: IO[bytes], rows: int) -> bytes:
    """Return a sheet's XML with only its first `rows` rows."""
    kept, number = Element("sheetData"), 0
    for _, element in iterparse(content):
        if element.tag.rpartition("}")[2] == "row":
            if (number := int(element.get("r", number + 1))) > rows:
                break
            kept.append(element)
    return b"<worksheet>%b</worksheet>" % tostring(kept)


class _Surveyor:
    """An `XMLParser` target that builds a `SheetSurvey`. A cell without a reference follows the previous cell."""

    def __init__(self) -> None:
        self.survey = SheetSurvey()
        self._row = self._column = 0
        self._is_error = self._in_error = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        """Handle an opening XML tag: track the current cell, and count it if it has a value."""
        tag = tag.rpartition("}")[2]
        self._in_error = self._is_error and tag == "v"
        if tag == "c":
            self._is_error = attributes.get("t") == "e"
            if reference := attributes.get("r"):
                letters = reference.rstrip("0123456789")
                self._column, self._row = _column_number(letters), int(reference[len(letters) :])
            else:
                self._column += 1
        elif tag in ("v", "is"):
            survey = self.survey
            survey.filled += 1
            survey.columns.add(self._column)
            if self._row > survey.last_row:
                survey.last_row = self._row
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0

    def data(self, text: str) -> None:
        """Handle XML text: record it if it belongs to an error cell, such as #N/A."""
        if self._in_error:
            cell = self._column, self._row
            self.survey.errors[cell] = (self.survey.errors.get(cell, "") + text.strip())[:20]
