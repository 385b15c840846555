"""Opening a user's file, and turning operating-system and decoding errors into InputErrors."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from breakeven.errors import InputError, option
from breakeven.tables.source import Locator

LONGEST_ROW = 10_000_000


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def without_gz(path: Path) -> Path:
    """The path without `.gz`, so that its suffix is the format and its stem the table's name."""
    return path.with_suffix("") if is_gzipped(path) else path


def check_readable(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a pipe; give the path of a file")
        with path.open("rb") as file:
            empty = not file.read(1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path") from None
    if empty:
        raise InputError(f"{path.name} is empty: there is nothing on line 1. Export the table again")


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open a plain or gzipped file as text. Line ends are not translated, since a quoted cell may contain one."""
    opener = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig", newline="") as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding with "
            f"{option('encoding')} (from Excel on Windows: cp1252 for CSV, utf-16 for Unicode Text)"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path.name}: {error}. Copy or export it again") from None


def bounded_lines(text: TextIO, origin: Locator, first: int = 1) -> Iterator[str]:
    """Yield the lines, numbered from `first` in errors. An overlong line is rejected without being read in full."""
    for number, line in enumerate(iter(partial(text.readline, LONGEST_ROW + 1), ""), first):
        if len(line) > LONGEST_ROW:
            raise long_row_error(origin, number)
        yield line


def long_row_error(origin: Locator, line: int) -> InputError:
    return origin.error(
        f"a row may have at most {LONGEST_ROW:,} characters. Look here for a quote that never closes, "
        "or for rows with no line end between them",
        line,
    )
