"""Fill new streams from the logged and backfilled cases, while servers write to them too."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from breakeven.history.streams import Hasher, Stream
from breakeven.log.history.catalog import ANY_FIELD, Span, horizon_of, read_spans, scan, widen_spans
from breakeven.log.history.decided import Decided, case_of, decisions_by_case, decisions_of, outcome_of, sent_values
from breakeven.log.history.fields import encode_backfilled
from breakeven.log.history.store import Case, Store, Stored
from breakeven.log.storage.database import in_chunks
from breakeven.log.storage.entries import COUNTER_START
from breakeven.model.context import MOST_SECONDS_AHEAD

_Known = dict[int, Stored]
_CaseReader = Callable[[Connection, Sequence[int], _Known], list[Case]]


def fill(store: Store, streams: Sequence[Stream], approving: Collection[str], since: float | None) -> None:
    """Enter the cases that the streams lack: those decided `since`, or with None all that have not expired.

    The latest come first, since they matter most to a rule that is already live.
    """
    spans = read_spans(store)
    latest = spans.get(ANY_FIELD, Span()).last
    for version in reversed(store.log.versions(store.model)):
        for page in decisions_of(store, version):
            latest = max(latest, _note_span(store, page).last)
            horizon = horizon_of(streams, latest)
            wanted = {case_of(store, d): d for d in page if d.time > horizon and d.decided_at >= (since or 0)}
            _enter_lacking(store, streams, list(wanted), partial(_logged_cases, store, streams, wanted, approving))
            if page[-1].decided_at < max(since or 0, horizon - MOST_SECONDS_AHEAD):
                break
    for rows in backfilled(store, horizon_of(streams, latest)) if since is None else ():
        by_id = {row[0]: row for row in rows}
        _enter_lacking(store, streams, list(by_id), partial(_backfilled_cases, store, streams, by_id))


def backfilled(store: Store, after: float = -math.inf) -> Iterator[list[Any]]:
    """Yield the id, time, outcome, fields and arrival of the backfilled cases after a time, a part at once."""
    query = "SELECT id, time, outcome, fields, arrival FROM history_cases "
    query += "WHERE model = ? AND time > ? AND fields IS NOT NULL"
    return scan(store.log, query, store.model, after)


def encode_logged(stream: Stream, sent: Sequence[dict[str, Any]], hasher: Hasher) -> dict[str, list[float]]:
    return stream.encode(lambda name: [row.get(name) for row in sent], hasher)


def _enter_lacking(store: Store, streams: Sequence[Stream], ids: list[int], read: _CaseReader) -> None:
    """Enter those cases that a stream lacks. `read` builds them under their locks, so none is stale or erased."""

    def lacking(known: _Known, among: Sequence[int]) -> list[int]:
        return [case for case in among if case not in known or any(s.id not in known[case].keys for s in streams)]

    def enter(connection: Connection, part: Sequence[int]) -> None:
        if cases := read(connection, lacking(known := store.lock(connection, part), part), known):
            store.enter(connection, streams, cases, -math.inf)

    with store.log.reading() as connection:
        ids = lacking(store.find(connection, ids), ids)
    store.log.database.write_in_turns(in_chunks(ids), enter, locking=True)


def _logged_cases(
    store: Store,
    streams: Sequence[Stream],
    seen: dict[int, Decided],
    approving: Collection[str],
    connection: Connection,
    ids: Sequence[int],
    known: _Known,
) -> list[Case]:
    """Build cases from all their decisions: the first one's time, and the last one's values."""
    decided = decisions_by_case(store, connection, [seen[case] for case in ids], inputs=True)
    live = {case: own for case, decisions in decided.items() if (own := [d for d in decisions if d.is_live])}
    sent, hasher = sent_values(own[-1] for own in live.values()), store.hasher
    groups = [hasher.group(own[-1].group_value) for own in live.values()]
    columns = (encode_logged(stream, sent, hasher) for stream in streams)
    cases = store.cases(streams, columns, live, [own[0].time for own in live.values()], groups) if live else []
    for case, arrival in zip(cases, _arrivals(store, connection, [own[0] for own in live.values()]), strict=True):
        case.outcome, case.arrival = outcome_of(decided[case.id], approving), arrival
        case.settled = case.id not in known or not math.isfinite(known[case.id].outcome)
    return cases


def _backfilled_cases(
    store: Store,
    streams: Sequence[Stream],
    rows: dict[int, Any],
    connection: Connection,
    ids: Sequence[int],
    known: _Known,
) -> list[Case]:
    if not (ids := [case for case in ids if case in known]):
        return []
    columns = (encode_backfilled(stream, [rows[case][3] for case in ids], store.hasher) for stream in streams)
    return store.cases(streams, columns, ids, [known[case].time for case in ids], [None] * len(ids))


def _arrivals(store: Store, connection: Connection, decisions: Sequence[Decided]) -> list[float]:
    """About when each decision's case arrived, in microseconds.

    A request's rows share a time, but their ids count up. So each row arrives as many microseconds later as its id is
    above the first that its process made in that millisecond.
    """
    lowest = f"SELECT min(decision_id) FROM decisions WHERE decision_id >= substr(own.decision_id, 1, {COUNTER_START})"
    query = f"SELECT decision_id, ({lowest}) FROM decisions AS own WHERE decision_id IN ({{}})"
    found = store.log.database.execute_in(connection, query, [decided.decision_id for decided in decisions])
    places = {own: int(own[COUNTER_START:], 16) - int(first[COUNTER_START:], 16) for own, first in found}
    return [decided.decided_at * 1e6 + places.get(decided.decision_id, 0) for decided in decisions]


def _note_span(store: Store, page: Sequence[Decided]) -> Span:
    """Record the span of a page of one version's decisions, for the fields that its earliest case holds."""
    span, first = Span.of((decided.time for decided in page), time.time()), min(page, key=lambda decided: decided.time)
    rows = store.log.query("SELECT inputs FROM decisions WHERE decision_id = ?", first.decision_id)
    fields = [name for (inputs,) in rows for name in sent_values([first._replace(inputs=inputs)])[0]]
    widen_spans(store, dict.fromkeys((ANY_FIELD, *fields), span))
    return span
