"""Writing a table in the format that the file's suffix names."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from breakeven.drafts import drafting
from breakeven.errors import InputError
from breakeven.features.text import read_formatted
from breakeven.tables.extensions import without_extensions
from breakeven.tables.nesting import Nesting
from breakeven.tables.source import Locator, fits_a_cell

# Text that a spreadsheet runs as a formula. It does not run bare signs, such as a dash for a missing value.
_FORMULA = r"^\s*(?:=|[-+@]+\s*[^-+@\s])"


def write_table(frames: Iterable[pl.DataFrame], output: str | os.PathLike[str]) -> int:
    """Write frames of one schema in the format that the suffix names, and count the rows."""
    path = Path(output)
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"cannot write {path.name}: the name must end in one of {', '.join(_WRITERS)}")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device. Name a file")
    with drafting(path) as draft:
        return sum(write(frames, draft))


def _write_delimited(separator: str, frames: Iterable[pl.DataFrame], draft: Path) -> Iterator[int]:
    """Write the frames as one delimited file, escaping spreadsheet formulas, and yield each one's row count."""
    with draft.open("wb") as file:
        for number, frame in enumerate(Nesting().frame(nested, Locator("the output", "row")) for nested in frames):
            if number == 0:
                _refuse_nested(frame)
                names = _escape_formulas(pl.DataFrame({"name": frame.columns})).transpose()
                names.write_csv(file, separator=separator, include_header=False)
            _escape_formulas(frame).write_csv(file, separator=separator, include_header=False)
            yield frame.height


def _refuse_nested(frame: pl.DataFrame) -> None:
    """Raise if a column holds values, such as lists, that a CSV cell cannot."""
    for name, dtype in frame.schema.items():
        if not fits_a_cell(dtype):
            raise InputError(f"CSV cannot hold the {dtype.base_type()} values of column {name}. Write a .parquet file")


def _escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prevent CSV injection: put ' before each cell that is not a number and that a spreadsheet would run."""
    texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    ends = enumerate(zip(texts.select(pl.all().min()), texts.select(pl.all().max()), strict=True))
    texts = texts.select(pl.nth(index) for index, (low, high) in ends if not _cannot_start_formula(low[0], high[0]))
    suspects = texts.select(pl.all().str.contains(_FORMULA))
    for text, suspect in zip(texts, suspects, strict=True):
        if suspect.any():
            cells = text.filter(suspect)
            unparsed = cells.filter(~cells.cast(pl.Float64, strict=False).is_finite().fill_null(False)).unique()
            if formulas := [cell for cell in unparsed if read_formatted(cell) is None]:
                guarded = ("'" + text).zip_with(text.is_in(formulas).fill_null(False), text)
                frame = frame.with_columns(guarded.alias(text.name))
    return frame


def _cannot_start_formula(least: str | None, greatest: str | None) -> bool:
    """Whether a column's least and greatest texts show, with no search, that none is a spreadsheet formula."""
    if least is None or greatest is None:
        return True
    return (least >= "0" and greatest < "=") or (least >= "A" and greatest < "~")


def _write_json_lines(frames: Iterable[pl.DataFrame], draft: Path) -> Iterator[int]:
    with draft.open("wb") as file:
        for frame in frames:
            without_extensions(frame).write_ndjson(file)
            yield frame.height


def _write_parquet(frames: Iterable[pl.DataFrame], draft: Path) -> Iterator[int]:
    # Polars cannot append to a Parquet file, but it can stream several into one.
    parts = []
    for number, frame in enumerate(frames):
        parts.append(draft.with_name(f"{number}.parquet"))
        frame.write_parquet(parts[-1], compression="lz4", statistics=False)
        yield frame.height
    (pl.scan_parquet(parts, glob=False, hive_partitioning=False) if parts else pl.LazyFrame()).sink_parquet(draft)


# Each yields the number of rows in a frame once it has written them.
_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], Path], Iterator[int]]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
