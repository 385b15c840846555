"""Reading from files the cases that windows are computed from."""

from dataclasses import replace
from functools import partial
from typing import Any

from breakeven.errors import InputError, option
from breakeven.history.tables import History, history_fields, read_history
from breakeven.history.windows import Windows
from breakeven.options.reading import ReadOptions
from breakeven.tables.precedent import Precedent
from breakeven.tables.streaming import read_in_chunks


def read_history_of(source: Any, windows: Windows, reading: ReadOptions, precedent: Precedent) -> list[History]:
    """Read the columns that windows need from a file or a frame, a chunk at a time."""
    (needed, omissible), codes = history_fields(windows), windows.schema.missing_codes
    return read_in_chunks(source, partial(read_history, windows), needed, reading, codes, precedent, omissible)


def read_earlier(source: Any, windows: Windows, reading: ReadOptions, precedent: Precedent) -> list[History]:
    """Read the table of the option `earlier`. The `sheet` and `header_row` of `reading` are for the main file only."""
    try:
        return read_history_of(source, windows, replace(reading, sheet=None, header_row=None), precedent)
    except InputError as error:
        raise InputError(f"{option('earlier')}: {error}") from None
