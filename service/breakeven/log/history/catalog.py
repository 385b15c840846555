"""Which streams a model's history has, how far back it goes, and what of it has expired."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.json import encode
from sqlalchemy import column, table

from breakeven.history.streams import Stream
from breakeven.log.history.store import Store
from breakeven.log.storage.database import in_chunks
from breakeven.log.storage.decision_log import DecisionLog

WEEK = 7 * 86_400
# In the spans, the name that stands for any case, whatever its fields.
ANY_FIELD = ""
# Ids are random, so a table is scanned in this many equal slices, each short enough for one statement.
SLICES = 256

_STREAMS = table("history_streams", *map(column, ("id", "model", "digest", "definition", "created_at", "used_at")))
_SPANS = table("history_spans", *map(column, ("model", "field", "first_time", "last_time")))
_WIDEN = "ON CONFLICT (model, field) DO UPDATE SET " + ", ".join(
    f"{end} = CASE WHEN excluded.{end} {sign} history_spans.{end} THEN excluded.{end} ELSE history_spans.{end} END"
    for end, sign in (("first_time", "<"), ("last_time", ">"))
)


class Span(NamedTuple):
    """The first and the last time of some cases. The last is the latest that was not in the future."""

    first: float = math.inf
    last: float = -math.inf

    @classmethod
    def of(cls, times: Iterable[float], now: float) -> "Span":
        past = [moment for moment in times if moment <= now]
        return cls(min(past), max(past)) if past else cls()

    def __or__(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last))


def models_with_history(log: DecisionLog) -> list[str]:
    return [model for (model,) in log.query("SELECT model FROM history_spans UNION SELECT model FROM history_streams")]


def read_streams(store: Store) -> dict[Stream, float | None]:
    with store.log.reading() as connection:
        return store.streams(connection)


def register(store: Store, streams: Iterable[Stream]) -> None:
    """Add streams, unless another process just has. Each gets a new id, so no entry of a retired one is ever read."""
    now, definitions = time.time(), map(encode, streams)
    rows = [
        (secrets.randbits(62) + 1, store.model, store.hasher.of(text), text.decode(), now, now) for text in definitions
    ]
    with store.log.reading() as connection:
        store.log.database.insert(connection, _STREAMS, rows, "ON CONFLICT DO NOTHING")


def mark(store: Store, what: str, streams: Sequence[Stream], moment: float) -> None:
    """Set `used_at` or `filled_at` of some streams."""
    for stream in streams:
        store.log.query(f"UPDATE history_streams SET {what} = ? WHERE id = ?", moment, stream.id)


def read_spans(store: Store) -> dict[str, Span]:
    """For each field, the span of the cases that hold it."""
    rows = store.log.query("SELECT field, first_time, last_time FROM history_spans WHERE model = ?", store.model)
    return {field: Span(first, last) for field, first, last in rows}


def widen_spans(store: Store, spans: Mapping[str, Span]) -> None:
    if rows := [(store.model, field, *span) for field, span in sorted(spans.items()) if span.first <= span.last]:
        with store.log.reading() as connection:
            store.log.database.insert(connection, _SPANS, rows, _WIDEN)


def horizon_of(streams: Iterable[Stream], latest: float) -> float:
    """The time up to which entries have expired. The week lets a late case still read its whole windows."""
    return latest - max((stream.reach for stream in streams), default=0) - WEEK


def scan(log: DecisionLog, query: str, *parameters: Any, slices: Iterable[int] = range(SLICES)) -> Iterator[list[Any]]:
    """Run a query on cases or pages, which ends in a condition, on each slice of the ids. Yield any rows."""
    for index in slices:
        low = index * (2**64 // SLICES) - 2**63
        if rows := log.query(f"{query} AND id BETWEEN ? AND ?", *parameters, low, low + 2**64 // SLICES - 1):
            yield rows


def expire(store: Store, slices: Sequence[int]) -> None:
    """Retire the streams that no version has used for a week, and delete what has expired in these slices."""
    log, model = store.log, store.model
    log.query("DELETE FROM history_streams WHERE model = ? AND used_at < ?", model, time.time() - WEEK)
    horizon = horizon_of(read_streams(store), read_spans(store).get(ANY_FIELD, Span()).last)
    # A backfilled case stays, like a decision, since a longer window may need it.
    _delete(log, "history_cases", "model = ? AND time <= ? AND fields IS NULL", (model, horizon), slices)
    own = "stream IN (SELECT id FROM history_streams WHERE model = ?)"
    _delete(log, "history_pages", f"{own} AND newest <= ?", (model, horizon), slices)
    drop_retired(log, slices)


def drop_retired(log: DecisionLog, slices: Sequence[int] = range(SLICES)) -> None:
    """Delete the entries of the streams that have been retired."""
    _delete(log, "history_pages", "stream NOT IN (SELECT id FROM history_streams)", (), slices)


def _delete(log: DecisionLog, name: str, condition: str, parameters: Sequence[Any], slices: Sequence[int]) -> None:
    """Delete the rows that meet a condition, in turns. It is tested again, since a request may come between."""
    # Rows that a request has locked are left for another time. Waiting for them could deadlock.
    skipping = "" if log.single_writer else "FOR UPDATE SKIP LOCKED"
    statement = f"DELETE FROM {name} WHERE id IN (SELECT id FROM {name} WHERE {condition} AND id IN ({{}}) {skipping})"
    for rows in scan(log, f"SELECT id FROM {name} WHERE {condition}", *parameters, slices=slices):
        log.database.write_in_turns(
            in_chunks([id for (id,) in rows]),
            lambda connection, ids: log.database.execute_in(connection, statement, ids, *parameters),
        )
