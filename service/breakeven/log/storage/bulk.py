"""Fetch a query's rows as a Polars frame, with the database sending each column as a single string.

Fetching row by row takes and releases the GIL for each row, which is slow and keeps the server from answering.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl
from sqlalchemy import BigInteger, ColumnElement, Integer, Select, Text, bindparam, cast, func, select

from breakeven.cancellation import checkpoint
from breakeven.log.storage.decision_log import DecisionLog

Query = Select[*tuple[Any, ...]]

IDS_AT_ONCE = 2000

# These hold no line break and are never empty, so they need no quoting.
_LINES = ("decision_id", "inputs", "prediction")
# SQLite writes only 15 digits of a float, so these are sent in microseconds.
_TIMES = ("decided_at", "case_time", "recorded_at")
_FLAGS = ("live", "withdrawn")
_NUMBERS = {
    "propensity": pl.Float64(),
    **dict.fromkeys(("version", "decisions", "entry", *_FLAGS, *_TIMES), pl.Int64()),
}
_JSON_ARRAY = {"sqlite": func.json_group_array, "postgresql": func.json_agg}


def fetch_frame(log: DecisionLog, query: Query) -> pl.DataFrame:
    """Run a query and return its rows as a frame. Each column's type follows from its name in the log."""
    checkpoint()
    columns = query.subquery().c
    with log.reading() as connection:
        texts = connection.execute(select(*(_aggregate_as_text(c, connection.dialect.name) for c in columns))).one()
    frame = pl.DataFrame([_parse_aggregated_column(c.name, text) for c, text in zip(columns, texts, strict=True)])
    return frame.with_columns(
        *(pl.col(name) / 1e6 for name in _TIMES if name in columns),
        *(pl.col(name).cast(pl.Boolean) for name in _FLAGS if name in columns),
        *(pl.when(pl.col(name) != "").then(name) for name in _LINES if name in columns),
    )


def fetch_matching(log: DecisionLog, query: Query, column: ColumnElement[Any], values: Sequence[str]) -> pl.DataFrame:
    """Fetch the rows whose indexed `column` has one of the values."""
    parts = (values[start : start + IDS_AT_ONCE] for start in range(0, max(len(values), 1), IDS_AT_ONCE))
    conditions = (column.in_(bindparam("among", part, expanding=True)) for part in parts)
    return pl.concat(fetch_frame(log, query.where(condition)) for condition in conditions)


def fetch_scalar(log: DecisionLog, query: Query) -> Any:
    with log.reading() as connection:
        return connection.scalar(query)


def _aggregate_as_text(column: ColumnElement[Any], dialect: str) -> ColumnElement[Any]:
    """Build SQL that aggregates a whole column into one string: lines, or a JSON array."""
    if column.name in _LINES:
        return func.aggregate_strings(func.coalesce(column, ""), "\n")
    if column.name in _TIMES:
        column = cast(column * 1e6 + 0.5 * (dialect == "sqlite"), BigInteger)  # SQLite's cast does not round.
    elif column.name in _FLAGS:
        column = cast(column, Integer)
    return cast(_JSON_ARRAY[dialect](column), Text)


def _parse_aggregated_column(name: str, text: str | None) -> pl.Series:
    kind = _NUMBERS.get(name, pl.String())
    if text is None:
        return pl.Series(name, dtype=kind)
    # Most logs leave several columns empty, and comparing is much quicker than parsing.
    if text.startswith("[null") and text == f"[{'null,' * (len(text) // 5 - 1)}null]":
        return pl.Series(name, dtype=kind).clear(len(text) // 5)
    whole = pl.Series([text])
    lists = whole.str.split("\n") if name in _LINES else whole.str.json_decode(pl.List(kind))
    values: pl.Series = lists[0]
    return values.alias(name)
