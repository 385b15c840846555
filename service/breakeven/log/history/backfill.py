"""`backfill`: load earlier cases, with their outcomes, into the log's history."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from typing import Any, TypedDict

import numpy as np
import polars as pl
from msgspec import msgpack
from sqlalchemy import Connection

from breakeven.compiled import Floats
from breakeven.errors import InputError, option
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.values import text_value
from breakeven.features.frames import encode_frame
from breakeven.features.schema import Schema, Variable
from breakeven.history.streams import Hasher, Stream, missing_streams
from breakeven.history.tables import History, read_history, repeat_numbers
from breakeven.history.windows import Windows
from breakeven.log.history import catalog
from breakeven.log.history.catalog import ANY_FIELD, Span
from breakeven.log.history.fill import HASHED, fill
from breakeven.log.history.pages import Change
from breakeven.log.history.store import Case, Store, Stored, as_entry_id
from breakeven.log.origins import approving_choices
from breakeven.log.periods import format_moment
from breakeven.log.storage.database import in_chunks
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.model.context import MOST_SECONDS_AHEAD
from breakeven.model.history import recorded_column, windows_of
from breakeven.model.model import Model
from breakeven.options.reading import ReadOptions
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.tables import Precedent, Table, read_table

_ENTRIES_AT_ONCE = 2000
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
        streams = list(catalog.read_streams(store))
        span = Span.of(history.times.tolist(), time.time())
        horizon = catalog.horizon_of(streams, (span | catalog.read_spans(store).get(ANY_FIELD, Span())).last)
        cases = _cases(store, streams, table, model, history, history.columns[windows.spec.target], fields)
        _load(store, streams, cases, horizon)
        if meanwhile := [stream for stream in catalog.read_streams(store) if stream not in streams]:
            fill(store, meanwhile, approving_choices(Registry(registry), model.name, opened.versions(model.name)), None)
        # Last, so that no version is served on the strength of a part of the table.
        held = (name for name, values in fields.items() if not np.isnan(values).all())
        catalog.widen_spans(store, dict.fromkeys((ANY_FIELD, *held), span))
    remarks = [*table.remarks]
    if streams and -math.inf < span.last <= horizon + catalog.WEEK:
        remarks.append(
            f"these cases end on {format_moment(span.last)[:10]}, too long before the history's latest case for any "
            "window to reach them. A request without a time counts as made now"
        )
    with_outcome, days = sum(math.isfinite(case.outcome) for case in cases), float(np.ptp(history.times)) / 86_400
    return {"model": model.name, "cases": len(cases), "with_outcome": with_outcome, "days": days, "remarks": remarks}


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
) -> list[Case]:
    """Build each id's case, with its first time and latest values. A row with no id is known by its values."""
    hasher, times = store.hasher, history.times
    names = history.ids.replace("", None)
    if names.has_nulls():
        contents = pl.Series([row.tobytes().hex() for row in np.column_stack([fields[n] for n in sorted(fields)])])
        names = names.fill_null(
            "\t" + contents + pl.Series(repeat_numbers(contents.rank("dense").to_numpy())).cast(pl.String)
        )
    outcome = pl.col("outcome")
    rows = (
        pl.DataFrame({"name": names, "time": times, "outcome": outcomes})
        .with_row_index()
        .sort("time", maintain_order=True)
    )
    rows = rows.group_by("name", maintain_order=True).agg(
        pl.col("time").first(),
        pl.col("index").last(),
        outcome.filter(outcome.is_finite()).last().fill_null(outcome.last()),
    )
    chosen, first_times = rows["index"].to_numpy(), rows["time"].to_numpy()
    matched = {name for stream in streams for name in stream.hashed} | _identifying(table, model)
    computed = {v.name for stream in streams for v in stream.variables if v.name not in stream.hashed}
    plain = {name: values[chosen].tolist() for name, values in fields.items()}
    hashed = {name: _hashed(fields[name][chosen], hasher) for name in matched.intersection(fields)}
    stored = {
        name: values
        for name, values in plain.items()
        if name not in matched or name in (*computed, *model.schema.names)
    }
    stored |= {HASHED + name: values for name, values in hashed.items() if name not in stored}
    absent = [math.nan] * len(rows)
    columns = (
        {v.name: (hashed if v.name in s.hashed else plain).get(v.name, absent) for v in s.variables} for s in streams
    )
    group = model.context.group and next(
        (c for c in table.frame if c.name.lower() == model.context.group.lower()), None
    )
    groups = map(hasher.group, group[chosen].to_list()) if isinstance(group, pl.Series) else [None] * len(rows)
    ids = [hasher.case(model.name, name) for name in rows["name"].to_list()]
    cases = store.cases(streams, columns, ids, first_times.tolist(), groups)
    arrivals = first_times * 1e6 + repeat_numbers(first_times)
    for case, label, arrival, row in zip(
        cases, rows["outcome"].to_list(), arrivals.tolist(), zip(*stored.values(), strict=True), strict=True
    ):
        case.outcome, case.arrival, case.fields = label, arrival, msgpack.encode(dict(zip(stored, row, strict=True)))
    return cases


def _identifying(table: Table, model: Model) -> set[str]:
    """The columns that may identify a person, by the model's names for them."""
    names = {column.name for column in model.provenance.columns if column.use in ("group", "left out: an identifier")}
    many = (
        column.name for column in table.frame if column.dtype == pl.String and column.n_unique() > _MOST_PLAIN_VALUES
    )
    return names | {(model.provenance.column(header) or table.frame[header]).name for header in many}


def _hashed(values: Floats, hasher: Hasher) -> list[float]:
    distinct, which = np.unique(values, return_inverse=True)
    hashes: list[float] = np.array(list(map(hasher.value, distinct.tolist())))[which].tolist()
    return hashes


def _load(store: Store, streams: Sequence[Stream], cases: list[Case], horizon: float) -> None:
    """Write the cases in order of id, and then each stream's entries in order of key, so that each is written once.

    A case that the history knows may have entries to replace, so it enters in the usual way.
    """
    current: list[Case] = []
    stream_ids, write_in_turns = [stream.id for stream in streams], store.log.database.write_in_turns

    def write_cases(connection: Connection, part: Sequence[Case]) -> None:
        known = store.lock(connection, [case.id for case in part])
        if again := [case for case in part if case.id in known]:
            store.enter(connection, streams, again, horizon)
        new = [case for case in part if case.id not in known]
        current.extend(case for case in new if case.time > horizon)
        keys = (dict(zip(stream_ids, case.keys, strict=True)) if case.time > horizon else {} for case in new)
        store.write(
            connection, ((c, Stored(c.time, c.arrival or 0, c.outcome, own)) for c, own in zip(new, keys, strict=True))
        )

    def write_entries(index: int, connection: Connection, part: Sequence[Case]) -> None:
        entries = store.entries(
            streams[index], index, part, [(as_entry_id(c.id), c.time, c.arrival or 0) for c in part]
        )
        store.apply(connection, [Change(streams[index], [case.keys[index] for case in part], entries)], horizon)

    write_in_turns(in_chunks(sorted(cases, key=lambda case: case.id)), write_cases, locking=True)
    for index in range(len(streams)):
        current.sort(key=lambda case, index=index: (case.keys[index], case.arrival))  # type: ignore[misc]
        write_in_turns(in_chunks(current, _ENTRIES_AT_ONCE), partial(write_entries, index), locking=True)
