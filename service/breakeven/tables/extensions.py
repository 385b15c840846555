"""Columns of Arrow's extension types, as the plain values that a CSV of the same table would hold."""

import json
from contextlib import suppress

import polars as pl


def without_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        _plain(frame[name].ext.storage(), dtype).alias(name)
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.BaseExtension)
    )


def _plain(stored: pl.Series, dtype: pl.BaseExtension) -> pl.Series:
    """A type that is not known here, or whose description is not, gives the values that it stores."""
    with suppress(KeyError, TypeError, ValueError):
        match dtype.ext_name():
            case "pandas.period":
                return _periods(stored, json.loads(dtype.ext_metadata() or "")["freq"])
            case "pandas.interval":
                return _intervals(stored, json.loads(dtype.ext_metadata() or "")["closed"])
    return stored


def _periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Such as 2024-01 or 2024Q1."""
    import pandas as pd  # Slow to import, and only its own files need it.

    distinct = ordinals.drop_nulls().unique()
    names = pd.PeriodIndex.from_ordinals(distinct.to_numpy(), freq=frequency).astype(str).to_list()
    return ordinals.replace_strict(distinct, names, default=None, return_dtype=pl.String)


def _intervals(ends: pl.Series, closed: str) -> pl.Series:
    """Such as (0, 10]."""
    form = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]", "neither": "({}, {})"}[closed]
    return ends.struct.unnest().select(pl.format(form, "left", "right")).to_series()
