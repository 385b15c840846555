"""The operations on the decision log."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.json import encode
from sqlalchemy import ColumnElement, Connection, Select, TableClause, func, literal_column, select

from breakeven.cancellation import checkpoint
from breakeven.errors import InputError, NotFoundError
from breakeven.log.replies import Decision, as_decision
from breakeven.log.storage.answers import ANSWERS, delete_answers, erase_answers, store_first, stored_answers
from breakeven.log.storage.database import Database, in_chunks
from breakeven.log.storage.deletions import mark_deletion
from breakeven.log.storage.entries import Answer, Entry, KeyedEntries, OutcomeEntry, first_id_at
from breakeven.log.storage.lottery import Lottery
from breakeven.log.storage.migrate import migrate
from breakeven.log.storage.outcomes import append_outcomes
from breakeven.log.storage.search import DecisionFilter
from breakeven.log.storage.sqlite import SQLite
from breakeven.log.storage.tables import DECISIONS, OUTCOME_COLUMNS, OUTCOME_HISTORY, SECRETS, WITH_OUTCOMES, LogRow

QUERY_SECONDS = 60
# A purge reads the keys of this many rows at once, and deletes a few at a time, since any row may be long.
KEYS_AT_ONCE, DELETED_AT_ONCE = 20_000, 50
# A page ends at whichever comes first, and is fetched a few rows at a time, since any row may be long.
PAGE_ROWS, PAGE_CHARACTERS, FETCHED_ROWS = 2000, 8_000_000, 50

# A search goes through this many decisions in each statement, so that none needs the whole log.
SEARCHED_AT_ONCE = 100_000

# The lowest decision id of a range, and the one that it stops before.
IdRange = tuple[str, str]

_key = DECISIONS.c.decision_id
_FULL_ROWS = select(DECISIONS, *OUTCOME_COLUMNS).select_from(WITH_OUTCOMES)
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
        self.database = self._queries = _open_database(location, QUERY_SECONDS, create=create)
        self._appends = _open_database(location, timeout, create=False)
        self.single_writer = self._appends.single_writer
        # A URL is not kept, since it may hold a password.
        self.path = Path(location).resolve() if isinstance(self._queries, SQLite) else None
        with closing(self), self._queries.transaction() as connection:
            migrate(connection)

    @cached_property
    def lottery(self) -> Lottery:
        """The exploration draw, keyed by the log's secret. It is lazy, so only a server's role needs `secrets`."""
        with closing(self._queries):
            return Lottery(self.secret("exploration"))

    def secret(self, name: str) -> bytes:
        return bytes.fromhex(self._fetch_all(select(SECRETS.c.value).where(SECRETS.c.name == name))[0].value)

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        """Run one statement, which marks its parameters with `?`, in a transaction of its own."""
        checkpoint()
        with self._queries.transaction() as connection:
            return self._queries.execute(connection, statement, parameters)

    def entering(self, deadline: float) -> AbstractContextManager[Connection]:
        """Open a transaction for cases to enter the history. The `append` of their decisions makes it durable."""
        return self._appends.transaction(deadline, urgent=True, synced=False)

    def close(self) -> None:
        """Drop the connections. A later call opens new ones."""
        self._appends.close()
        self._queries.close()

    def append(
        self,
        entries: Sequence[Entry],
        deadline: float | None = None,
        keyed: Sequence[KeyedEntries] = (),
        then: Callable[[Connection, list[Entry]], None] | None = None,
    ) -> list[Answer]:
        """Write decisions atomically and durably, and return the first answer ever stored for each key in `keyed`.

        A request whose key was already used stores nothing. `deadline`, by `time.monotonic`, replaces the timeout.
        `then` is given the entries that were written, in the same transaction.
        """
        with self._appends.transaction(deadline, urgent=True) as connection:
            answers = store_first(self._appends, connection, [request.answer for request in keyed]) if keyed else []
            new = (request.entries for request, first in zip(keyed, answers, strict=True) if request.answer == first)
            self._appends.append(connection, DECISIONS, written := [*entries, *chain.from_iterable(new)])
            if then is not None:
                then(connection, written)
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
        return self.as_decisions([self.fetch_row(decision_id)])[0]

    def fetch_row(self, decision_id: str) -> LogRow:
        if decision_id.isprintable() and (rows := self._fetch_all(_FULL_ROWS.where(_key == decision_id.lower()))):
            return rows[0]
        raise NotFoundError("the log holds no such decision; /decisions?id=... looks up an id of your own")

    def search(self, search: DecisionFilter, limit: int) -> list[Decision]:
        """Find decisions, the latest first. Fewer than `limit` are returned if they would exceed `PAGE_CHARACTERS`."""
        query, ends = _FULL_ROWS.where(*search.conditions()).order_by(_key.desc()), search.id_range()
        # Only the caller's id has an index of its own.
        ranges = [ends] if search.caller_id else self.split_range([], ends, SEARCHED_AT_ONCE, latest_first=True)
        rows: list[LogRow] = []
        for part in ranges:
            rows += self._fetch_page(query.where(in_range(part)).limit(limit - len(rows)))
            if len(rows) == limit or sum(len(row.inputs) + len(row.prediction) for row in rows) >= PAGE_CHARACTERS:
                break
        return self.as_decisions(rows)

    def as_decisions(self, rows: Sequence[LogRow]) -> list[Decision]:
        """Convert full rows to replies, each with the history of its outcome."""
        histories = self.outcome_histories([row.decision_id for row in rows if row.recorded_at is not None])
        return [as_decision(row, histories.get(row.decision_id, [])) for row in rows]

    def split_range(
        self, indexed: Sequence[ColumnElement[bool]], ends: IdRange, rows: int, *, latest_first: bool = False
    ) -> Iterator[IdRange]:
        """Yield consecutive ranges that each hold this many of the decisions that meet the `indexed` conditions."""
        query = select(_key).where(*indexed).order_by(_key.desc() if latest_first else _key).limit(1)
        while found := self._fetch_all(query.where(in_range(ends)).offset(rows - latest_first)):
            earlier, later = (ends[0], found[0].decision_id), (found[0].decision_id, ends[1])
            yield later if latest_first else earlier
            ends = earlier if latest_first else later
        yield ends

    def matching(self, key: str, values: Sequence[str]) -> Iterator[LogRow]:
        """Yield the decisions whose indexed column `key` has one of the values, without inputs or predictions."""
        query = select(*_SHORT_COLUMNS, *OUTCOME_COLUMNS).select_from(WITH_OUTCOMES)
        for part in in_chunks(values):
            yield from self._fetch_all(query.where(DECISIONS.c[key].in_(part)))

    def record(
        self, outcomes: Sequence[OutcomeEntry], then: Callable[[Connection, Sequence[OutcomeEntry]], None] | None = None
    ) -> None:
        """Append outcomes to their decisions' histories, and update the current ones.

        `then` is given each part of them, in the same transaction.
        """

        def write(connection: Connection, part: Sequence[OutcomeEntry]) -> None:
            append_outcomes(self._queries, now, connection, part)
            if then is not None:
                then(connection, part)

        # Write in the order of the ids, so that two callers cannot deadlock.
        ordered, now = sorted(outcomes, key=lambda entry: entry.decision_id), time.time()
        self._queries.write_in_turns(in_chunks(ordered), write, locking=True)

    def outcome_histories(self, decision_ids: Sequence[str]) -> dict[str, list[LogRow]]:
        """Fetch the outcomes that were recorded for each decision, the oldest first."""
        histories: dict[str, list[LogRow]] = {}
        for part in in_chunks(decision_ids):
            query = select(OUTCOME_HISTORY).where(OUTCOME_HISTORY.c.decision_id.in_(part))
            for row in self._fetch_all(query.order_by(literal_column("entry"))):
                histories.setdefault(row.decision_id, []).append(row)
        return histories

    def models(self) -> list[str]:
        return list(self._distinct(DECISIONS.c.model, "", []))

    def versions(self, model: str) -> list[int]:
        return list(self._distinct(DECISIONS.c.version, 0, _model_filter(DECISIONS, model)))

    def _distinct(self, column: ColumnElement[Any], last: Any, conditions: list[ColumnElement[bool]]) -> Iterator[Any]:
        """Yield a column's distinct values above `last`, in order, by skipping from one to the next in its index."""
        while (last := self._fetch_all(select(func.min(column)).where(column > last, *conditions))[0][0]) is not None:
            yield last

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
        """Open a transaction for work that no decision waits for, such as bulk queries. It may write too."""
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


def in_range(ends: IdRange, key: ColumnElement[str] = _key) -> ColumnElement[bool]:
    """Filter ids with one bound at each end. Given two, SQLite may seek by the looser and reread earlier pages."""
    return (key >= ends[0]) & (key < ends[1])


def _open_database(location: str, timeout: float, *, create: bool) -> Database:
    if not _CONNECTION_STRING.search(location):
        return SQLite(Path(location), timeout, create=create)
    if find_spec("psycopg") is None:
        raise InputError('a PostgreSQL log needs a driver: install breakeven with the extra "postgres"')
    from breakeven.log.storage.postgres import Postgres

    return Postgres(location, timeout, create=create)


def _delete_decisions(connection: Connection, decisions: Sequence[LogRow]) -> None:
    """Delete decisions. The foreign key deletes their outcomes too."""
    mark_deletion(connection)
    connection.execute(DECISIONS.delete().where(_key.in_([row.decision_id for row in decisions])))


def _idempotency_keys(decisions: Sequence[LogRow]) -> set[tuple[str, str]]:
    return {(row.model, row.idempotency_key) for row in decisions if row.idempotency_key is not None}


def _clear_keys(connection: Connection, decision_ids: Sequence[str]) -> None:
    """Set these decisions' keys to null, since a caller may have built a key from the id that is being erased."""
    connection.execute(DECISIONS.update().where(_key.in_(decision_ids)).values(idempotency_key=None))


def _model_filter(rows: TableClause, model: str | None) -> list[ColumnElement[bool]]:
    return [] if model is None else [rows.c.model == model]
