"""`backfill`: load earlier cases, with their outcomes, into the log's history."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from os import PathLike, fspath
from typing import Any, TypedDict

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.errors import InputError, option
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.values import text_value
from breakeven.features.frames import encode_frame
from breakeven.features.schema import Schema, Variable
from breakeven.features.text import fold
from breakeven.history.streams import Hasher, Stream, missing_streams
from breakeven.history.tables import History, read_history, repeat_numbers
from breakeven.history.windows import Windows
from breakeven.log.history import catalog
from breakeven.log.history.catalog import ANY_FIELD, Span
from breakeven.log.history.fields import HASHED
from breakeven.log.history.fill import fill
from breakeven.log.history.loading import EarlierCases, load_cases
from breakeven.log.history.store import Store
from breakeven.log.origins import approving_choices
from breakeven.log.periods import format_moment
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.model.context import MOST_SECONDS_AHEAD
from breakeven.model.history import recorded_column, windows_of
from breakeven.model.model import Model
from breakeven.options.reading import ReadOptions
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.tables import Precedent, Table, read_table

# A column of text with more values than this may identify people, so only its keyed hashes are stored.
_MOST_PLAIN_VALUES = 1000


class Backfilled(TypedDict):
    """How many cases were loaded and how many of them have an outcome, and the span of their times in days."""

    model: str
    cases: int
    with_outcome: int
    days: float
    remarks: list[str]


def backfill(
    data: Any,
    name: str | None = None,
    *,
    log: str | PathLike[str],
    version: int | None = None,
    reading: ReadOptions = ReadOptions(),
    registry: Location = DEFAULT_REGISTRY,
) -> Backfilled:
    """Load a table of earlier cases into the log's history, so that windows are whole from the first request.

    It is safe to repeat, and to run while servers do. The cases count in no live figure.
    """
    model = load(name, registry=registry, version=version)
    windows = windows_of(model.encoder, model.provenance)
    if model.context.dates is None:
        raise InputError(f"{model.name} was trained with no {option('time')} column of dates, which history needs")
    table = _read(data, model, windows, reading)
    with table.locating_errors():
        history, fields = read_history(windows, table.frame), _fields(table, model, windows)
    _check(table, model, windows, history)
    with closing(DecisionLog(fspath(log), create=True)) as opened:
        store = Store(opened, model.name)
        catalog.register(store, missing_streams(windows, list(catalog.read_streams(store))))
        registered = catalog.read_streams(store)
        streams, approving = (
            list(registered),
            approving_choices(Registry(registry), model.name, opened.versions(model.name)),
        )
        # The logged cases go first, since an outcome that was reported outranks the table's.
        if unfilled := [stream for stream, filled_at in registered.items() if filled_at is None]:
            fill(store, unfilled, approving, None)
        span = Span.of(history.times.tolist(), time.time())
        horizon = catalog.horizon_of(streams, (span | catalog.read_spans(store).get(ANY_FIELD, Span())).last)
        cases = _cases(store, streams, table, model, history, history.columns[windows.spec.target], fields)
        load_cases(store, streams, cases, horizon)
        if meanwhile := [stream for stream in catalog.read_streams(store) if stream not in streams]:
            fill(store, meanwhile, approving, None)
        # Servers take the spans as proof that the history is long enough, so they are widened only after the load.
        held = (name for name, values in fields.items() if not np.isnan(values).all())
        catalog.widen_spans(store, dict.fromkeys((ANY_FIELD, *held), span))
    remarks = [*table.remarks]
    if streams and -math.inf < span.last <= horizon + catalog.WEEK:
        remarks.append(
            f"these cases end on {format_moment(span.last)[:10]}, too long before the history's latest case for any "
            "window to reach them. A request without a time counts as made now"
        )
    with_outcome, days = int(np.isfinite(cases.outcomes).sum()), float(np.ptp(history.times)) / 86_400
    return {
        "model": model.name,
        "cases": len(cases.ids),
        "with_outcome": with_outcome,
        "days": days,
        "remarks": remarks,
    }


def _read(data: Any, model: Model, windows: Windows, reading: ReadOptions) -> Table:
    """Read the table as training read its own, and check that it has what the windows need."""
    spec, kinds = windows.spec, model.request.kinds | model.request.omissible
    needed = [str(spec.time), *windows.columns]
    table = read_table(
        data,
        replace(reading, date_order=reading.date_order or model.schema.date_order),
        expect=needed,
        unused=None,
        codes=[*(name for name, kind in kinds.items() if kind == "category"), *filter(None, (spec.id, spec.group))],
        numbers=[name for name, kind in kinds.items() if kind == "number"],
        time=spec.time,
        missing=[code for code in spec.missing_codes if not code.column],
        roles=[column for column, _ in spec.roles()],
        precedent=Precedent.of_model(model),
    )
    for column in (name for name in needed if name not in model.request.omissible):
        table.strictly(table.find(column, "the model's column"))
    table.times(table.find(str(spec.time), option("time")))
    return table


def _fields(table: Table, model: Model, windows: Windows) -> dict[str, Floats]:
    """Encode every column that a window could read, now or later, under the model's name for it."""
    variables = []
    for header in table.frame.columns:
        try:
            own = Variable(header, table.variable(header, "")[1])
        except InputError:
            continue
        variable = recorded_column(model.schema, model.provenance, header) or own
        if not variable.formula and variable.name not in (windows.spec.target, windows.spec.id):
            variables.append(variable if variable.name in model.encoder.inputs else replace(own, name=variable.name))
    names = [variable.name for variable in variables]
    encoder = Encoder(Schema((), None, model.schema.missing_codes, tuple(variables)), names)
    return dict(zip(names, encode_frame(encoder, table.frame).values.T, strict=True))


def _check(table: Table, model: Model, windows: Windows, history: History) -> None:
    outcomes, classes = history.columns[windows.spec.target], ", ".join(map(str, model.classes))
    faults = {
        f"{windows.spec.time} is over a day in the future": history.times > time.time() + MOST_SECONDS_AHEAD,
        f"{windows.spec.target} is none of {classes}": np.isfinite(outcomes)
        & ~np.isin(outcomes, [*map(text_value, model.classes)]),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{table.locate(int(rows.argmax()))}: {fault}. Correct it, or delete the row")


def _cases(
    store: Store,
    streams: Sequence[Stream],
    table: Table,
    model: Model,
    history: History,
    outcomes: Floats,
    fields: dict[str, Floats],
) -> EarlierCases:
    """Build each id's case, with its first time and latest values. A row with no id is identified by its values."""
    hasher, times = store.hasher, history.times
    names = history.ids.replace("", None)
    if names.has_nulls():
        contents = pl.Series([row.tobytes().hex() for row in np.column_stack([fields[n] for n in sorted(fields)])])
        names = names.fill_null(
            "\t" + contents + pl.Series(repeat_numbers(contents.rank("dense").to_numpy())).cast(pl.String)
        )
    rows = pl.DataFrame(
        {"id": [hasher.case(model.name, name) for name in names.to_list()], "time": times, "outcome": outcomes}
    ).with_row_index()
    chosen: Any = slice(None)
    if rows["id"].n_unique() < len(rows):
        outcome = pl.col("outcome")
        latest_label = outcome.filter(outcome.is_finite()).last().fill_null(outcome.last())
        by_id = rows.sort("time", maintain_order=True).group_by("id", maintain_order=True)
        rows = by_id.agg(pl.col("time").first(), pl.col("index").last(), latest_label)
        chosen = rows["index"].to_numpy()
    first_times = rows["time"].to_numpy()
    matched = {name for stream in streams for name in stream.hashed} | _identifying(table, model)
    computed = {v.name for stream in streams for v in stream.variables if v.name not in stream.hashed}
    plain = {name: values[chosen] for name, values in fields.items()}
    hashed = {name: _hashed(plain[name], hasher) for name in matched.intersection(fields)}
    stored = {name: plain[name] for name in plain if name not in matched or name in (*computed, *model.schema.names)}
    stored |= {HASHED + name: values for name, values in hashed.items() if name not in stored}
    absent = np.full(len(rows), np.nan)
    variables = [
        {v.name: (hashed if v.name in s.hashed else plain).get(v.name, absent) for v in s.variables} for s in streams
    ]
    groups = np.full(len(rows), None)
    for column in table.frame:
        if model.context.group and fold(column.name) == fold(model.context.group):
            groups[:] = list(map(cache(hasher.group), column[chosen].to_list()))
    arrivals = first_times * 1e6 + repeat_numbers(first_times)
    ids, labels = rows["id"].to_numpy(), rows["outcome"].to_numpy()
    return EarlierCases(
        ids, first_times, arrivals, labels, groups, variables, list(stored), np.column_stack(list(stored.values()))
    )


def _identifying(table: Table, model: Model) -> set[str]:
    """The columns that may identify a person, by the model's names for them."""
    names = {column.name for column in model.provenance.columns if column.use in ("group", "left out: an identifier")}
    many = (
        column.name for column in table.frame if column.dtype == pl.String and column.n_unique() > _MOST_PLAIN_VALUES
    )
    return names | {(model.provenance.column(header) or table.frame[header]).name for header in many}


def _hashed(values: Floats, hasher: Hasher) -> Floats:
    distinct, which = np.unique(values, return_inverse=True)
    return np.array(list(map(hasher.value, distinct.tolist())))[which]
