"""The decision log's tables, and the operations on them."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.json import encode
from sqlalchemy import Boolean, ColumnElement, Connection, Row, Select, TableClause, column, func, select, table

from breakeven.cancellation import checkpoint
from breakeven.errors import InputError, NotFoundError
from breakeven.features.labels import Label
from breakeven.log.replies import Decision, as_decision
from breakeven.log.storage.answers import ANSWERS, delete_answers, erase_answers, store_first, stored_answers
from breakeven.log.storage.database import Database, in_chunks
from breakeven.log.storage.entries import Answer, Entry, KeyedEntries, first_id_at
from breakeven.log.storage.lottery import Lottery
from breakeven.log.storage.migrate import migrate
from breakeven.log.storage.sqlite import SQLite

DECISIONS = table("decisions", *(column(name, Boolean if name == "live" else None) for name in Entry._fields))
# `label` is in JSON. `taken` is the caller's override, spelled as `choice` is.
OUTCOMES = table("outcomes", *map(column, ("decision_id", "label", "recorded_at", "taken")))
SECRETS = table("secrets", column("name"), column("value"))

# A report may have to go through millions of decisions.
QUERY_SECONDS = 60
# A purge reads the keys of this many rows at once, and deletes a few at a time, since any row may be long.
KEYS_AT_ONCE, DELETED_AT_ONCE = 20_000, 50
# A page ends at whichever comes first, and is fetched a few rows at a time, since any row may be long.
PAGE_ROWS, PAGE_CHARACTERS, FETCHED_ROWS = 2000, 8_000_000, 50

LogRow = Row[*tuple[Any, ...]]

_key = DECISIONS.c.decision_id
WITH_OUTCOMES = DECISIONS.outerjoin(OUTCOMES, _key == OUTCOMES.c.decision_id)
_FULL_ROWS = select(DECISIONS, *OUTCOMES.c["label", "recorded_at", "taken"]).select_from(WITH_OUTCOMES)
_EXPLORATION_KEY = select(SECRETS.c.value).where(SECRETS.c.name == "exploration")
_SHORT_COLUMNS = [field for field in DECISIONS.c if field.name not in ("inputs", "prediction")]
_DECISION_ID = re.compile(rb"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
# Matches URLs and libpq settings, even malformed ones. Taken for a path, one would be quoted in error messages.
_CONNECTION_STRING = re.compile(r"^\w[\w+]+:|://|\bpassword\s*=|(?:^|\s)(?:host|hostaddr|dbname|service)\s*=")


class DecisionLog:
    """The store of decisions and their outcomes: SQLite for a path, and PostgreSQL for a URL.

    Every method blocks, and raises `UnavailableError` on a failure. A server opens the log with `create`. `timeout` is
    how many seconds one `append` may wait in all.
    """

    def __init__(self, location: str, *, create: bool = False, timeout: float = 5) -> None:
        self._queries = _open_database(location, QUERY_SECONDS, create=create)
        self._appends = _open_database(location, timeout, create=False)
        self.single_writer = self._appends.single_writer
        with closing(self), self._queries.transaction() as connection:
            migrate(connection)

    @cached_property
    def lottery(self) -> Lottery:
        """The exploration draw, keyed by the log's secret. It is lazy, so only a server's role needs `secrets`."""
        with closing(self._queries):
            return Lottery(bytes.fromhex(self._fetch_all(_EXPLORATION_KEY)[0].value))

    def close(self) -> None:
        """Drop the connections. A later call opens new ones."""
        self._appends.close()
        self._queries.close()

    def append(
        self, entries: Sequence[Entry], deadline: float | None = None, keyed: Sequence[KeyedEntries] = ()
    ) -> list[Answer]:
        """Write decisions atomically and durably, and return the first answer ever stored for each key in `keyed`.

        A request whose key was already used stores nothing. `deadline`, by `time.monotonic`, replaces the timeout.
        """
        with self._appends.transaction(deadline, urgent=True) as connection:
            answers = store_first(self._appends, connection, [request.answer for request in keyed]) if keyed else []
            new = (request.entries for request, first in zip(keyed, answers, strict=True) if request.answer == first)
            self._appends.append(connection, DECISIONS, [*entries, *chain.from_iterable(new)])
        return answers

    def probe(self) -> None:
        """Check that the log is writable, by taking the locks that `append` needs and writing nothing."""
        with self._appends.transaction(urgent=True) as connection:
            for target in (ANSWERS, DECISIONS):
                self._appends.append(connection, target, [])

    def answer(self, model: str, idempotency_key: str) -> Answer | None:
        """Fetch the answer or tombstone for a key. A decision waits for this, so it has the timeout of `append`."""
        checkpoint()
        with self._appends.transaction() as connection:
            return stored_answers(self._appends, connection, [key := (model, idempotency_key)]).get(key)

    def decision(self, decision_id: str) -> Decision:
        return as_decision(self.fetch_row(decision_id))

    def fetch_row(self, decision_id: str) -> LogRow:
        if decision_id.isprintable() and (rows := self._fetch_all(_FULL_ROWS.where(_key == decision_id.lower()))):
            return rows[0]
        raise NotFoundError("the log holds no such decision; /decisions?id=... looks up an id of your own")

    def search(self, *, caller_id: str | None, model: str | None, before: str | None, limit: int) -> list[Decision]:
        """Find decisions, the latest first. Fewer than `limit` are returned if they would exceed `PAGE_CHARACTERS`."""
        filters = {DECISIONS.c.caller_id: caller_id, DECISIONS.c.model: model}
        query = _FULL_ROWS.where(*(key == value for key, value in filters.items() if value is not None))
        query = query if before is None else query.where(_key < before)
        return list(map(as_decision, self._fetch_page(query.order_by(_key.desc()).limit(limit))))

    def matching(self, key: str, values: Sequence[str]) -> Iterator[LogRow]:
        """Yield the decisions whose indexed column `key` has one of the values, without inputs or predictions."""
        query = select(*_SHORT_COLUMNS, *OUTCOMES.c["label", "taken"]).select_from(WITH_OUTCOMES)
        for part in in_chunks(values):
            yield from self._fetch_all(query.where(DECISIONS.c[key].in_(part)))

    def label(self, labels: Mapping[str, Label]) -> None:
        """Store the outcome label for each decision id."""
        self._upsert_outcomes("label", {decision_id: encode(label).decode() for decision_id, label in labels.items()})

    def override(self, taken: Mapping[str, str | None]) -> None:
        """Store the action taken for each decision id. None means that the decision was followed after all."""
        self._upsert_outcomes("taken", taken)

    def _upsert_outcomes(self, part: str, values: Mapping[str, str | None]) -> None:
        """Set one column of the outcomes table for each decision id, and leave the other as it is."""
        target, now = table(OUTCOMES.name, *map(column, ("decision_id", part, "recorded_at"))), time.time()
        on_conflict = (
            f"ON CONFLICT (decision_id) DO UPDATE SET {part} = excluded.{part}, recorded_at = excluded.recorded_at"
        )
        # Write in sorted order, so that two callers cannot deadlock.
        rows = [(decision_id, values[decision_id], now) for decision_id in sorted(values)]
        self._queries.write_in_turns(
            in_chunks(rows), lambda connection, part: self._queries.insert(connection, target, part, on_conflict)
        )

    def models(self) -> list[str]:
        return sorted(row.model for row in self._fetch_all(select(DECISIONS.c.model).distinct()))

    def versions(self, model: str) -> list[int]:
        query = select(DECISIONS.c.version).where(DECISIONS.c.model == model).distinct()
        return sorted(row.version for row in self._fetch_all(query))

    def purge(self, before: float, model: str | None = None, *, dry_run: bool = False) -> int:
        """Delete earlier decisions, answers and tombstones, and count the decisions. `dry_run` only counts."""
        first_kept = first_id_at(before)
        decisions = select(_key).where(_key < first_kept, *_model_filter(DECISIONS, model))
        if dry_run:
            return int(self._fetch_all(select(func.count()).select_from(decisions.subquery()))[0][0])
        is_earlier = ANSWERS.c.decision_id.collate(self._queries.byte_order) < first_kept
        answers = select(*ANSWERS.c["model", "idempotency_key"]).where(is_earlier, *_model_filter(ANSWERS, model))
        # Answers go first, so that none is ever given whose decisions have gone.
        self._delete_in_batches(answers, partial(delete_answers, self._queries))
        return self._delete_in_batches(decisions, _delete_decisions)

    def _delete_in_batches(self, query: Select[Any], delete_rows: Callable[[Connection, Any], None]) -> int:
        """Delete the rows that a query selects, a batch at a time, and return how many there were."""
        total = 0
        while rows := self._fetch_all(query.limit(KEYS_AT_ONCE)):
            self._queries.write_in_turns(in_chunks(rows, DELETED_AT_ONCE), delete_rows)
            total += len(rows)
        return total

    def reading(self) -> AbstractContextManager[Connection]:
        """Open a transaction for the bulk queries of `scans.py` and `bulk.py`."""
        return self._queries.transaction()

    def erase(self, decisions: Sequence[LogRow]) -> None:
        """Delete decisions in order, with their outcomes, and leave a tombstone for each answer that held one."""

        def erase_part(connection: Connection, part: Sequence[LogRow]) -> None:
            erase_answers(self._queries, connection, _idempotency_keys(part))
            _delete_decisions(connection, part)

        self._queries.write_in_turns(in_chunks(self._sibling_ids(decisions), DELETED_AT_ONCE), _clear_keys)
        self._queries.write_in_turns(in_chunks(decisions, DELETED_AT_ONCE), erase_part)

    def _sibling_ids(self, decisions: Sequence[LogRow]) -> list[str]:
        """Find the other decisions of the same keyed requests, from the stored replies, since keys have no index."""
        ids: set[bytes] = set()
        for model, key in _idempotency_keys(decisions):
            query = select(ANSWERS.c.body).where(ANSWERS.c.model == model, ANSWERS.c.idempotency_key == key)
            ids.update(*(_DECISION_ID.findall(row.body) for row in self._fetch_all(query)))
        return sorted({decision_id.decode() for decision_id in ids} - {row.decision_id for row in decisions})

    def scrub(self, *, vacuum: bool) -> None:
        """On SQLite, leave no copy of any deleted row in the files. `vacuum` does it by rewriting them."""
        self._queries.scrub(vacuum=vacuum)

    def groups(self) -> Iterator[str]:
        """Yield every distinct `group_value`, read from its index."""
        group = DECISIONS.c.group_value
        query, last = select(group).distinct().order_by(group).limit(KEYS_AT_ONCE), ""
        while page := self._fetch_all(query.where(group > last)):
            yield from (row.group_value for row in page)
            last = page[-1].group_value

    def ungrouped(self, model: str, field: str) -> Iterator[LogRow]:
        """Yield a model's decisions that have no `group_value` and whose inputs may hold the field."""
        holds = DECISIONS.c.inputs.contains(f"{encode(field).decode()}:", autoescape=True)
        query = select(DECISIONS).where(DECISIONS.c.model == model, DECISIONS.c.group_value.is_(None), holds)
        last = ""
        while page := self._fetch_page(query.where(_key > last).order_by(_key).limit(PAGE_ROWS)):
            yield from page
            last = page[-1].decision_id

    def count_ungrouped(self, model: str | None) -> int:
        """Count the decisions that were logged with no `--group` value."""
        query = select(func.count()).where(DECISIONS.c.group_value.is_(None), *_model_filter(DECISIONS, model))
        return int(self._fetch_all(query)[0][0])

    def _fetch_all(self, query: Any) -> list[LogRow]:
        checkpoint()
        with self._queries.transaction() as connection:
            return list(connection.execute(query).all())

    def _fetch_page(self, query: Select[*tuple[Any, ...]]) -> list[LogRow]:
        """Fetch a query's first rows, stopping once their inputs and predictions reach `PAGE_CHARACTERS`."""
        checkpoint()
        page, characters = [], 0
        streamed = query.execution_options(yield_per=FETCHED_ROWS)
        with self._queries.transaction() as connection, connection.execute(streamed) as rows:
            for row in rows:
                page.append(row)
                if (characters := characters + len(row.inputs) + len(row.prediction)) >= PAGE_CHARACTERS:
                    break
        return page


def _open_database(location: str, timeout: float, *, create: bool) -> Database:
    if not _CONNECTION_STRING.search(location):
        return SQLite(Path(location), timeout, create=create)
    if find_spec("psycopg") is None:
        raise InputError('a PostgreSQL log needs a driver: install breakeven with the extra "postgres"')
    from breakeven.log.storage.postgres import Postgres

    return Postgres(location, timeout, create=create)


def _delete_decisions(connection: Connection, decisions: Sequence[LogRow]) -> None:
    """Delete decisions. The foreign key deletes their outcomes too."""
    connection.execute(DECISIONS.delete().where(_key.in_([row.decision_id for row in decisions])))


def _idempotency_keys(decisions: Sequence[LogRow]) -> set[tuple[str, str]]:
    return {(row.model, row.idempotency_key) for row in decisions if row.idempotency_key is not None}


def _clear_keys(connection: Connection, decision_ids: Sequence[str]) -> None:
    """Set these decisions' keys to null, since a caller may have built a key from the id that is being erased."""
    connection.execute(DECISIONS.update().where(_key.in_(decision_ids)).values(idempotency_key=None))


def _model_filter(rows: TableClause, model: str | None) -> list[ColumnElement[bool]]:
    return [] if model is None else [rows.c.model == model]
