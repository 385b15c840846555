"""Choosing the reader for a source."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from breakeven.errors import InputError
from breakeven.options.reading import ReadOptions
from breakeven.tables.delimited import open_delimited
from breakeven.tables.files import check_readable, is_gzipped, without_gz
from breakeven.tables.nesting import Nesting
from breakeven.tables.parquet import open_parquet
from breakeven.tables.precedent import NO_PRECEDENT, Precedent
from breakeven.tables.records import open_json_lines, open_memory
from breakeven.tables.source import Locator, Source
from breakeven.tables.statistical import READERS, open_statistical

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_UNSUPPORTED = {".zip", ".bz2", ".xz", ".zst", ".7z", ".feather", ".arrow", ".pkl", ".rds"}


def path_of(data: Any) -> Path | None:
    return Path(data) if isinstance(data, str | os.PathLike) else None


def open_source(
    data: Any,
    options: ReadOptions,
    expect: Sequence[str],
    nesting: Nesting = Nesting(),
    precedent: Precedent = NO_PRECEDENT,
) -> Source:
    """Open a file or an in-memory table for reading in chunks, with the reader for its format."""
    # Records are flattened by `nesting` here. A frame's structs stay whole, to be written back as they were.
    if (path := path_of(data)) is None:
        return open_memory(data, nesting)
    check_readable(path)
    suffix = without_gz(path).suffix.lower()
    if suffix in _UNSUPPORTED or (is_gzipped(path) and suffix in {*_WORKBOOKS, *_PARQUET, *READERS}):
        raise InputError(f"cannot read {path.name}: unpack it, or export it as CSV, TSV, JSON Lines, Parquet or xlsx")
    if suffix in _WORKBOOKS:
        from breakeven.tables.workbook import open_workbook  # The serve image has no reader of workbooks.

        return open_workbook(path, options, expect)
    if suffix in _PARQUET:
        return open_parquet(path)
    if suffix in READERS:
        return open_statistical(path, options, precedent)
    if suffix in _JSON_LINES:
        return open_json_lines(path, options.encoding, nesting)
    return open_delimited(path, options, expect)


def no_rows_error(origin: Locator) -> InputError:
    return origin.error("there are no rows of data, at most a header. Check the export that made it")
