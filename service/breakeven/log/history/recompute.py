"""Give logged cases the windows of any version: the logged values where there are some, and otherwise computed ones."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.features.formulas.values import TextValues
from breakeven.features.names import ABSENT
from breakeven.features.repeats import dense_codes
from breakeven.history.streams import Stream
from breakeven.history.tables import History, in_order_of_arrival
from breakeven.log.cases import CaseLog
from breakeven.log.decoded import logged_columns
from breakeven.log.history.decided import case_of, decisions_by_case, decisions_of, outcome_of, sent_values
from breakeven.log.history.fields import encode_backfilled
from breakeven.log.history.fill import backfilled, encode_logged
from breakeven.log.history.store import Store, read_outcome
from breakeven.log.origins import approving_choices
from breakeven.model.history import Fetched
from breakeven.model.model import Model

# For each open log and version: every live decision's id, in order, and its windows.
_computed: WeakKeyDictionary[CaseLog, dict[Model, tuple[pl.Series, Floats]]] = WeakKeyDictionary()


def inputs_for(log: CaseLog, model: Model, page: pl.DataFrame, others: Iterable[str] = ()) -> dict[str, list[Any]]:
    """Return a model's inputs and these `others` by column, for a page of the cases of any one version.

    Versions may give one name to different windows, so windows are matched by their definitions. A list that the
    deciding version did not read counts as empty, since what it held then is not known.
    """
    documents = page["inputs"].to_list()
    columns = logged_columns(documents, [*model.encoder.inputs, *others])
    if (fetched := model.fetched) is None or page.is_empty():
        return columns
    own, logged = fetched.windows, log.decider(page["version"][0]).windows
    names = {(window, logged.delay(window)): name for name, window in logged.by_name.items()} if logged else {}
    sources = {name: names.get((window, own.delay(window))) for name, window in own.by_name.items()}
    sent = logged_columns(documents, filter(None, sources.values()))
    for index, (name, source) in enumerate(sources.items()):
        kind = model.encoder.inputs[name]
        if source is None:
            if model not in (known := _computed.setdefault(log, {})):
                known[model] = _compute(log, fetched)
            ids, computed = known[model]
            values = computed[ids.search_sorted(page["decision_id"]).to_numpy().clip(max=len(ids) - 1), index]
            spelled = fetched.speller.spell(np.where(np.isinf(values), np.nan, values), kind)
            columns[name] = [ABSENT if early else value for value, early in zip(spelled, np.isinf(values), strict=True)]
        else:
            columns[name] = _respelled(sent[source], fetched) if kind == "category" else sent[source]
    return columns


def _respelled(texts: list[Any], fetched: Fetched) -> list[Any]:
    """Normalise category values: one version may have logged a value's hash, and another its text."""
    read = TextValues((), (), "category").code
    spelled = fetched.speller.spell(
        np.array([math.nan if text is ABSENT else read(text) for text in texts]), "category"
    )
    return [old if old is ABSENT else new for old, new in zip(texts, spelled, strict=True)]


def _compute(log: CaseLog, fetched: Fetched) -> tuple[pl.Series, Floats]:
    """Compute the windows of every live decision. A feature's is infinite where the history was too short."""
    windows, store = fetched.windows, Store(log.log, log.model.name)
    streams = [Stream.of(windows, list(named.values())) for named in windows.by_key.values()]
    versions = store.log.versions(store.model)
    approving = approving_choices(log.registry, store.model, versions) if windows.reads_outcomes else None
    cases = _all_cases(store, streams, versions, approving)
    times, numbers = cases["time"].to_numpy(), dense_codes(cases["case"]) - 1
    values = np.empty((len(cases), len(windows.by_name)))
    for index, (stream, named) in enumerate(zip(streams, windows.by_key.values(), strict=True)):
        columns = {variable.name: cases[f"{index} {variable.name}"].to_numpy() for variable in stream.variables}
        history = History(times, cases["case"], columns | {windows.spec.target: cases["outcome"].to_numpy()})
        computed = in_order_of_arrival(replace(windows, by_name=named), history, numbers, np.arange(len(cases)))
        for (name, window), column in zip(named.items(), computed.T, strict=True):
            start = max(
                times[~np.isnan(columns[field])].min(initial=np.inf) for field in columns if field in window.columns
            )
            early = (times - windows.reach([window]) < start) & (window in fetched.of_features)
            values[:, fetched.names.index(name)] = np.where(early, np.inf, column)
    return cases["decision_id"].drop_nulls(), values[cases["decision_id"].is_not_null().to_numpy()]


def _all_cases(
    store: Store, streams: list[Stream], versions: list[int], approving: Collection[str] | None
) -> pl.DataFrame:
    """Read the backfilled cases and then the live decisions, in order of arrival. Outcomes need `approving`."""
    frames = []

    def add(columns: Iterable[dict[str, list[float]]], **others: Any) -> None:
        named = {f"{index} {name}": values for index, encoded in enumerate(columns) for name, values in encoded.items()}
        types = dict.fromkeys((*named, *others), pl.Float64) | {"case": pl.Int64, "decision_id": pl.String}
        frames.append(pl.DataFrame(named | others, schema_overrides=types))

    for rows in backfilled(store):
        ids, times, stored, fields, arrivals = zip(*rows, strict=True)
        outcomes = list(map(read_outcome, stored))
        columns = (encode_backfilled(stream, fields, store.hasher) for stream in streams)
        add(columns, case=ids, time=times, outcome=outcomes, arrival=arrivals, decision_id=[None] * len(ids))
    for page in (page for version in versions for page in decisions_of(store, version, inputs=True)):
        cases, sent, known = [case_of(store, decided) for decided in page], sent_values(page), {}
        if approving is not None:
            with store.log.reading() as connection:
                known = {
                    case: outcome_of(own, approving) for case, own in decisions_by_case(store, connection, page).items()
                }
        add(
            (encode_logged(stream, sent, store.hasher) for stream in streams),
            case=cases,
            time=[decided.time for decided in page],
            outcome=[known.get(case) for case in cases],
            arrival=[math.inf] * len(page),
            decision_id=[decided.decision_id for decided in page],
        )
    return pl.concat(frames).sort("arrival", "decision_id").with_columns(pl.col("outcome").fill_null(math.nan))
