"""Converting columns of Arrow's extension types to the plain values that a CSV of the same table would hold."""

import json
from contextlib import suppress

import polars as pl


def without_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace each column of an Arrow extension type with its plain values."""
    return frame.with_columns(
        _plain_values(frame[name].ext.storage(), dtype).alias(name)
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.BaseExtension)
    )


def _plain_values(stored: pl.Series, dtype: pl.BaseExtension) -> pl.Series:
    """Convert pandas periods and intervals to text. Any other type, or unknown metadata, gives the stored values."""
    with suppress(KeyError, TypeError, ValueError):
        match dtype.ext_name():
            case "pandas.period":
                return _periods_as_text(stored, json.loads(dtype.ext_metadata() or "")["freq"])
            case "pandas.interval":
                return _intervals_as_text(stored, json.loads(dtype.ext_metadata() or "")["closed"])
    return stored


def _periods_as_text(ordinals: pl.Series, frequency: str) -> pl.Series:
    import pandas as pd  # Slow to import, and only its own files need it.

    distinct = ordinals.drop_nulls().unique()
    names = pd.PeriodIndex.from_ordinals(distinct.to_numpy(), freq=frequency).astype(str).to_list()
    return ordinals.replace_strict(distinct, names, default=None, return_dtype=pl.String)


def _intervals_as_text(ends: pl.Series, closed: str) -> pl.Series:
    form = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]", "neither": "({}, {})"}[closed]
    return ends.struct.unnest().select(pl.format(form, "left", "right")).to_series()
