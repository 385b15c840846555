"""Reading Parquet files a slice at a time."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass

from breakeven.tables.header import check_column_names
from breakeven.tables.source import CHUNK_ROWS, Chunk, Locator, Source

AnyType = pl.DataType | DataTypeClass

UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def open_parquet(path: Path) -> Source:
    origin = Locator(path.name, "row")

    def chunks() -> Generator[Chunk, None, None]:
        try:
            scan = scan_parquet(path)
            check_column_names(scan.collect_schema().names(), origin)
            step = 4 * CHUNK_ROWS
            for start in range(0, scan.select(pl.len()).collect().item(), step):
                frame = scan.slice(start, step).collect()
                yield Chunk(frame, start + 1 + np.arange(frame.height), origin)
        except UNREADABLE:
            raise origin.error("it is damaged or not a Parquet file. Export it again") from None

    return Source(origin, chunks(), index=_pandas_index(path))


def _pandas_index(path: Path) -> tuple[str, ...]:
    """The names of the columns in which pandas stored its index. A RangeIndex has no column, and is left out."""
    try:
        with path.open("rb") as file:
            stored = json.loads(pl.read_parquet_metadata(file)["pandas"])["index_columns"]
        return tuple(name for name in stored if isinstance(name, str))
    except (*UNREADABLE, KeyError, TypeError, ValueError):
        return ()


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Scan a Parquet file lazily. Times in an unnamed zone, such as +05:30, become the same instants in UTC."""
    # Polars panics at such a zone unless this is set, and has no argument for it.
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    types = scan.collect_schema().items()
    return scan.with_columns(
        _cast_keeping_extension(pl.nth(i), new)
        for i, (_, dtype) in enumerate(types)
        if (new := _unknown_zones_as_utc(dtype)) != dtype
    )


def _cast_keeping_extension(column: pl.Expr, dtype: AnyType) -> pl.Expr:
    if isinstance(dtype, pl.BaseExtension):
        return column.ext.storage().cast(dtype.ext_storage()).ext.to(dtype)
    return column.cast(dtype)


def _unknown_zones_as_utc(dtype: AnyType) -> AnyType:
    match dtype:
        case pl.Datetime(time_zone=str(zone)):
            try:
                ZoneInfo(zone)
            except (KeyError, ValueError, OSError):
                return pl.Datetime(dtype.time_unit, "UTC")
        case pl.List():
            return pl.List(_unknown_zones_as_utc(dtype.inner))
        case pl.Array():
            return pl.Array(_unknown_zones_as_utc(dtype.inner), dtype.size)
        case pl.Struct():
            return pl.Struct({field.name: _unknown_zones_as_utc(field.dtype) for field in dtype.fields})
        case pl.Extension():
            return pl.Extension(dtype.ext_name(), _unknown_zones_as_utc(dtype.ext_storage()), dtype.ext_metadata())
    return dtype
