"""The decision log's tables, and everything that is asked of them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.json import decode, encode
from sqlalchemy import ColumnElement, Row, column, delete, func, select, table

from breakeven.errors import NotFoundError
from breakeven.features.labels import Label
from breakeven.monitoring.database import ROWS_AT_ONCE, Database, insert_rows
from breakeven.monitoring.entries import Entry, first_id_at
from breakeven.monitoring.migrate import migrate
from breakeven.monitoring.periods import Period, written

_DECISION = ("decision_id", "decided_at", "model", "version", "caller_id", "choice", "inputs", "prediction")
DECISIONS = table("decisions", *map(column, _DECISION))
OUTCOMES = table("outcomes", column("decision_id"), column("label"), column("recorded_at"))

# A caller is waiting for its decision, while a report may have to go through millions of them.
APPEND_SECONDS, QUERY_SECONDS = 5, 60
PAGE_ROWS = 10_000

Stored = Row[*tuple[Any, ...]]

_key = DECISIONS.c.decision_id
_JOINED = DECISIONS.outerjoin(OUTCOMES, _key == OUTCOMES.c.decision_id)
_WHOLE = select(DECISIONS, OUTCOMES.c.label, OUTCOMES.c.recorded_at).select_from(_JOINED)
_CORRECT = "ON CONFLICT (decision_id) DO UPDATE SET label = excluded.label, recorded_at = excluded.recorded_at"


class DecisionLog:
    """A path is SQLite, and a URL PostgreSQL. Every method blocks, and raises `UnavailableError` on a failure."""

    def __init__(self, location: str, *, create: bool = False) -> None:
        self._queries = Database(location, patience=QUERY_SECONDS, create=create)
        self._appends = Database(location, patience=APPEND_SECONDS, create=create)
        try:
            with self._queries.transaction() as connection:
                migrate(connection)
        finally:
            self.close()

    def close(self) -> None:
        """Drop the connections. A later call opens new ones."""
        self._appends.close()
        self._queries.close()

    def append(self, entries: Sequence[Entry]) -> None:
        """All or none of them, on disk by the time this returns."""
        with self._appends.transaction() as connection:
            insert_rows(connection, DECISIONS, entries)

    def decision(self, decision_id: str) -> dict[str, Any]:
        if decision_id.isprintable() and (found := self._rows(_WHOLE.where(_key == decision_id.lower()))):
            return _document(found[0])
        raise NotFoundError("the log holds no such decision; /decisions?id=... looks up an id of your own")

    def search(self, *, caller_id: str | None, model: str | None, before: str | None, limit: int) -> list[Any]:
        """The latest first."""
        given = {DECISIONS.c.caller_id: caller_id, DECISIONS.c.model: model}
        query = _WHOLE.where(*(key == value for key, value in given.items() if value is not None))
        query = query if before is None else query.where(_key < before)
        return list(map(_document, self._rows(query.order_by(_key.desc()).limit(limit))))

    def matching(self, key: str, values: Sequence[str]) -> Iterator[Stored]:
        """The decisions with one of the values as their `decision_id` or `caller_id`, without their documents."""
        named = (_key, DECISIONS.c.caller_id, DECISIONS.c.model, DECISIONS.c.version, OUTCOMES.c.label)
        for start in range(0, len(values), ROWS_AT_ONCE):
            wanted = DECISIONS.c[key].in_(values[start : start + ROWS_AT_ONCE])
            yield from self._rows(select(*named).select_from(_JOINED).where(wanted))

    def label(self, labels: Mapping[str, Label]) -> None:
        now = time.time()
        # In one order, so that two callers cannot each hold a row that the other waits for.
        rows = [(decision_id, encode(labels[decision_id]).decode(), now) for decision_id in sorted(labels)]
        for start in range(0, len(rows), PAGE_ROWS):
            if start:
                _give_way()
            with self._queries.transaction() as connection:
                part = rows[start : start + PAGE_ROWS]
                insert_rows(connection, OUTCOMES, part, _CORRECT)

    def versions(self, model: str) -> list[int]:
        query = select(DECISIONS.c.version).where(DECISIONS.c.model == model).distinct()
        return sorted(row.version for row in self._rows(query))

    def latest(self, model: str, version: int | None, period: Period, limit: int) -> list[Stored]:
        query = select(DECISIONS.c.decided_at, DECISIONS.c.inputs, DECISIONS.c.prediction)
        return self._rows(query.where(*_among(model, version, period)).order_by(_key.desc()).limit(limit))

    def labelled(self, model: str, version: int | None, period: Period) -> Iterator[list[Stored]]:
        """In pages, the earliest first, so that no query holds the database for long."""
        query = _WHOLE.where(OUTCOMES.c.label.is_not(None), *_among(model, version, period))
        last = ""
        while page := self._rows(query.where(_key > last).order_by(_key).limit(PAGE_ROWS)):
            yield page
            last = page[-1].decision_id

    def counts(self, model: str, version: int | None, period: Period) -> dict[str, int]:
        """How many decisions there are of each label or action."""
        query = select(DECISIONS.c.choice, func.count().label("made")).where(*_among(model, version, period))
        return {row.choice: row.made for row in self._rows(query.group_by(DECISIONS.c.choice))}

    def purge(self, before: float, model: str | None = None) -> int:
        """Delete earlier decisions with their outcomes, and count them."""
        old = select(_key).where(_key < first_id_at(before), *([DECISIONS.c.model == model] if model else []))
        total = 0
        while True:
            with self._queries.transaction() as connection:
                deleted = connection.execute(delete(DECISIONS).where(_key.in_(old.limit(PAGE_ROWS)))).rowcount
            total += deleted
            if deleted < PAGE_ROWS:
                return total
            _give_way()

    def _rows(self, query: Any) -> list[Stored]:
        with self._queries.transaction() as connection:
            return list(connection.execute(query).all())


def _document(row: Stored) -> dict[str, Any]:
    """A decision as it was answered, with its inputs as they were sent, and its outcome if it has one."""
    outcome = None if row.label is None else {"label": decode(row.label), "recorded_at": written(row.recorded_at)}
    return {
        "decision_id": row.decision_id,
        "decided_at": written(row.decided_at),
        "model": row.model,
        "version": row.version,
        **decode(row.prediction),
        "inputs": decode(row.inputs),
        "outcome": outcome,
    }


def _among(model: str, version: int | None, period: Period) -> list[ColumnElement[bool]]:
    conditions = [DECISIONS.c.model == model, DECISIONS.c.version == version]
    if period.since is not None:
        conditions.append(_key >= first_id_at(period.since))
    if period.until is not None:
        conditions.append(_key < first_id_at(period.until))
    return conditions


def _give_way() -> None:
    """SQLite has one writer and no queue: a server that waits to append tries again only every 0.1 seconds."""
    time.sleep(0.11)
