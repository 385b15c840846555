"""Reading SAS, Stata and SPSS files."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from breakeven.errors import option
from breakeven.features.text import category_key, fold
from breakeven.options.reading import ReadOptions
from breakeven.tables.header import check_column_names
from breakeven.tables.numbers import narrowed
from breakeven.tables.precedent import Precedent
from breakeven.tables.source import Chunk, Locator, Source, listing
from breakeven.tables.statistical_dates import formatted_as_dates

# The program's name and pyreadstat's function for each suffix.
READERS = {
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS transport", "read_xport"),
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
}


def open_statistical(path: Path, options: ReadOptions, precedent: Precedent) -> Source:
    import pyreadstat  # Only these files need it.

    origin, (program, reader) = Locator(path.name, "row"), READERS[path.suffix.lower()]
    # A transport file does not count its rows, so only its 80-byte records show that it was cut short.
    if reader == "read_xport" and path.stat().st_size % 80:
        raise origin.error(f"it cannot be read as a {program} file, as it ends within a record. Copy it again")
    # pyreadstat passes the name to iconv, which knows iso8859-1 but not latin-1.
    encoding = options.encoding and codecs.lookup(options.encoding).name.replace("_", "-")
    try:
        frame, metadata = getattr(pyreadstat, reader)(path, encoding=encoding, output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, ValueError) as error:
        raise origin.error(
            f"it cannot be read as a {program} file ({error}). Export it again, or if its text is at fault, "
            f"name its encoding with {option('encoding')}, such as cp1252"
        ) from None
    check_column_names(frame.columns, origin)
    # These programs store every number as a float, identifiers and classes included.
    frame = frame.with_columns(narrowed(column) for column in frame if column.dtype.is_float())
    numbers = {*map(fold, options.numeric), *precedent.numbers}
    others = [name for name in frame.columns if fold(name) not in numbers]
    formats, labels = metadata.original_variable_types, metadata.variable_value_labels
    categories = {*map(fold, options.categorical), *precedent.levels}
    undeclared = [name for name in others if fold(name) not in categories]
    frame = frame.with_columns(formatted_as_dates(frame[name], program, formats.get(name) or "") for name in undeclared)
    labelled = [name for name in others if name in labels and _reads_as_labels(frame[name], labels[name], precedent)]
    frame = frame.with_columns(_as_labels(frame[name], labels[name]) for name in labelled)
    chunks = Chunk(frame, 1 + np.arange(frame.height), origin).in_chunks()
    return Source(origin, chunks, (f"read the value labels of {listing(labelled)}",) if labelled else ())


def _reads_as_labels(codes: pl.Series, labels: Mapping[Any, str], precedent: Precedent) -> bool:
    """Whether a column is read as its value labels, rather than as its codes.

    For a model's category it is whichever the model knows, so the rows in the file play no part.
    Otherwise most codes must have a label, since a measurement may have one or two, such as 99 for "refused".
    """
    if codes.dtype.is_temporal():
        return False
    if (levels := precedent.levels.get(fold(codes.name))) is not None:
        known = set(map(category_key, levels))
        return len(known & set(map(category_key, labels.values()))) >= len(known & set(map(category_key, labels)))
    distinct = codes.drop_nulls().unique()
    return 2 * sum(code in labels for code in distinct) > len(distinct)


def _as_labels(codes: pl.Series, labels: Mapping[Any, str]) -> pl.Series:
    """Replace each code with its value label. A code that has no label is kept, as text."""
    names = {code: labels.get(code) or str(code).removesuffix(".0") for code in codes.drop_nulls().unique()}
    return codes.replace_strict(names, default=None, return_dtype=pl.String).cast(pl.String).cast(pl.Categorical)
