"""The decision log's tables, and everything that is asked of them."""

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
from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Row,
    Select,
    TableClause,
    column,
    delete,
    func,
    select,
    table,
    update,
)

from breakeven.cancellation import checkpoint
from breakeven.errors import InputError, NotFoundError
from breakeven.features.labels import Label
from breakeven.log.replies import Decision
from breakeven.log.storage.answers import ANSWERS, delete_answers, erase_answers, store_first, stored_answers
from breakeven.log.storage.database import Database, in_parts
from breakeven.log.storage.documents import as_decision
from breakeven.log.storage.entries import Answer, Entry, Keyed, first_id_at
from breakeven.log.storage.lottery import Lottery
from breakeven.log.storage.migrate import migrate
from breakeven.log.storage.sqlite import SQLite

DECISIONS = table("decisions", *(column(name, Boolean if name == "live" else None) for name in Entry._fields))
# `label` is in JSON. `taken` is the choice that the caller took in place of the decision, written as `choice` is.
OUTCOMES = table("outcomes", *map(column, ("decision_id", "label", "recorded_at", "taken")))
SECRETS = table("secrets", column("name"), column("value"))

# A report may have to go through millions of decisions.
QUERY_SECONDS = 60
# A purge reads the keys of this many rows at once, and deletes a few at a time, since any row may be long.
KEYS_AT_ONCE, DELETED_AT_ONCE = 20_000, 50
# A page ends at whichever comes first, and is fetched a few rows at a time, since any row may be long.
PAGE_ROWS, PAGE_CHARACTERS, FETCHED_ROWS = 2000, 8_000_000, 50

Stored = Row[*tuple[Any, ...]]

_key = DECISIONS.c.decision_id
_JOINED = DECISIONS.outerjoin(OUTCOMES, _key == OUTCOMES.c.decision_id)
_WHOLE = select(DECISIONS, OUTCOMES.c.label, OUTCOMES.c.recorded_at, OUTCOMES.c.taken).select_from(_JOINED)
_EXPLORATION_KEY = select(SECRETS.c.value).where(SECRETS.c.name == "exploration")
_BRIEF = [own for own in DECISIONS.c if own.name not in ("inputs", "prediction")]
_DECISION_ID = re.compile(rb"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
# Anything like a URL or libpq's settings, even if malformed: a message would quote it if it were taken for a path.
_NO_PATH = re.compile(r"^\w[\w+]+:|://|\bpassword\s*=|(?:^|\s)(?:host|hostaddr|dbname|service)\s*=")


class DecisionLog:
    """A path is SQLite, and a URL PostgreSQL. Every method blocks, and raises `UnavailableError` on a failure.

    A server opens it with `create`. `timeout` is how many seconds one `append` may wait in all.
    """

    def __init__(self, location: str, *, create: bool = False, timeout: float = 5) -> None:
        self._queries = _database(location, QUERY_SECONDS, create=create)
        self._appends = _database(location, timeout, create=False)
        self.single_writer = self._appends.single_writer
        with closing(self), self._queries.transaction() as connection:
            migrate(connection)

    @cached_property
    def lottery(self) -> Lottery:
        """Only a server needs it, so only a server's role has to be allowed to read `secrets`."""
        with closing(self._queries):
            return Lottery(bytes.fromhex(self._rows(_EXPLORATION_KEY)[0].value))

    def close(self) -> None:
        """Drop the connections. A later call opens new ones."""
        self._appends.close()
        self._queries.close()

    def append(
        self, entries: Sequence[Entry], deadline: float | None = None, keyed: Sequence[Keyed] = ()
    ) -> list[Answer]:
        """All or none, on disk by the time this returns. `deadline`, by `time.monotonic`, replaces the timeout.

        Gives the answer that stands for each of `keyed`: its own, or else an earlier one, and then nothing of it is
        stored.
        """
        with self._appends.transaction(deadline, urgent=True) as connection:
            answers = store_first(self._appends, connection, [each.answer for each in keyed]) if keyed else []
            new = (each.entries for each, answer in zip(keyed, answers, strict=True) if each.answer == answer)
            self._appends.append(connection, DECISIONS, [*entries, *chain.from_iterable(new)])
        return answers

    def probe(self) -> None:
        """Take the locks that `append` needs, and write nothing."""
        with self._appends.transaction(urgent=True) as connection:
            for target in (ANSWERS, DECISIONS):
                self._appends.append(connection, target, [])

    def answer(self, model: str, idempotency_key: str) -> Answer | None:
        """The answer or tombstone stored for a key. A decision waits for this, so it has the timeout of `append`."""
        checkpoint()
        with self._appends.transaction() as connection:
            return stored_answers(self._appends, connection, [key := (model, idempotency_key)]).get(key)

    def decision(self, decision_id: str) -> Decision:
        return as_decision(self.stored(decision_id))

    def stored(self, decision_id: str) -> Stored:
        if decision_id.isprintable() and (found := self._rows(_WHOLE.where(_key == decision_id.lower()))):
            return found[0]
        raise NotFoundError("the log holds no such decision; /decisions?id=... looks up an id of your own")

    def search(self, *, caller_id: str | None, model: str | None, before: str | None, limit: int) -> list[Decision]:
        """The latest first, and fewer than `limit` where that many would be over `PAGE_CHARACTERS`."""
        given = {DECISIONS.c.caller_id: caller_id, DECISIONS.c.model: model}
        query = _WHOLE.where(*(key == value for key, value in given.items() if value is not None))
        query = query if before is None else query.where(_key < before)
        return list(map(as_decision, self._page(query.order_by(_key.desc()).limit(limit))))

    def matching(self, key: str, values: Sequence[str]) -> Iterator[Stored]:
        """The decisions with one of the values in an indexed column, without their documents."""
        query = select(*_BRIEF, *OUTCOMES.c["label", "taken"]).select_from(_JOINED)
        for part in in_parts(values):
            yield from self._rows(query.where(DECISIONS.c[key].in_(part)))

    def label(self, labels: Mapping[str, Label]) -> None:
        self._record("label", {decision_id: encode(label).decode() for decision_id, label in labels.items()})

    def override(self, taken: Mapping[str, str | None]) -> None:
        """None says that the decision was followed after all."""
        self._record("taken", taken)

    def _record(self, part: str, values: Mapping[str, str | None]) -> None:
        """One column of the outcomes, by decision. The other stays as it is."""
        target, now = table(OUTCOMES.name, *map(column, ("decision_id", part, "recorded_at"))), time.time()
        correct = (
            f"ON CONFLICT (decision_id) DO UPDATE SET {part} = excluded.{part}, recorded_at = excluded.recorded_at"
        )
        # In one order, so that two callers cannot each hold a row that the other waits for.
        rows = [(decision_id, values[decision_id], now) for decision_id in sorted(values)]
        self._queries.in_turns(
            in_parts(rows), lambda connection, part: self._queries.insert(connection, target, part, correct)
        )

    def models(self) -> list[str]:
        return sorted(row.model for row in self._rows(select(DECISIONS.c.model).distinct()))

    def versions(self, model: str) -> list[int]:
        query = select(DECISIONS.c.version).where(DECISIONS.c.model == model).distinct()
        return sorted(row.version for row in self._rows(query))

    def purge(self, before: float, model: str | None = None, *, dry_run: bool = False) -> int:
        """Delete earlier decisions, answers and tombstones, and count the decisions. `dry_run` only counts."""
        end = first_id_at(before)
        decisions = select(_key).where(_key < end, *_of_model(DECISIONS, model))
        if dry_run:
            return int(self._rows(select(func.count()).select_from(decisions.subquery()))[0][0])
        is_earlier = ANSWERS.c.decision_id.collate(self._queries.byte_order) < end
        answers = select(*ANSWERS.c["model", "idempotency_key"]).where(is_earlier, *_of_model(ANSWERS, model))
        # Answers go first, so that none is ever given whose decisions have gone.
        self._delete_all(answers, partial(delete_answers, self._queries))
        return self._delete_all(decisions, _delete_decisions)

    def _delete_all(self, query: Select[Any], delete_rows: Callable[[Connection, Any], None]) -> int:
        total = 0
        while rows := self._rows(query.limit(KEYS_AT_ONCE)):
            self._queries.in_turns(in_parts(rows, DELETED_AT_ONCE), delete_rows)
            total += len(rows)
        return total

    def reading(self) -> AbstractContextManager[Connection]:
        """For the queries of `log/storage/scans.py` and `log/storage/bulk.py`."""
        return self._queries.transaction()

    def erase(self, decisions: Sequence[Stored]) -> None:
        """Delete decisions in order, with their outcomes, and leave a tombstone for each answer that held one."""

        def erase_part(connection: Connection, part: Sequence[Stored]) -> None:
            erase_answers(self._queries, connection, _keys_of(part))
            _delete_decisions(connection, part)

        self._queries.in_turns(in_parts(self._answered_with(decisions), DELETED_AT_ONCE), _forget_keys)
        self._queries.in_turns(in_parts(decisions, DELETED_AT_ONCE), erase_part)

    def _answered_with(self, decisions: Sequence[Stored]) -> list[str]:
        """The ids of the other decisions of the same keyed requests. Keys have no index, but each reply lists them."""
        found: set[bytes] = set()
        for model, key in _keys_of(decisions):
            query = select(ANSWERS.c.body).where(ANSWERS.c.model == model, ANSWERS.c.idempotency_key == key)
            found.update(*(_DECISION_ID.findall(row.body) for row in self._rows(query)))
        return sorted({decision_id.decode() for decision_id in found} - {row.decision_id for row in decisions})

    def scrub(self, *, vacuum: bool) -> None:
        """On SQLite, leave no copy of any deleted row in the files. `vacuum` does it by rewriting them."""
        self._queries.scrub(vacuum=vacuum)

    def groups(self) -> Iterator[str]:
        """Every different `group_value`, read from its index."""
        group = DECISIONS.c.group_value
        query, last = select(group).distinct().order_by(group).limit(KEYS_AT_ONCE), ""
        while page := self._rows(query.where(group > last)):
            yield from (row.group_value for row in page)
            last = page[-1].group_value

    def ungrouped(self, model: str, field: str) -> Iterator[Stored]:
        """The decisions without a `group_value` whose inputs may hold the field."""
        holds = DECISIONS.c.inputs.contains(f"{encode(field).decode()}:", autoescape=True)
        query = select(DECISIONS).where(DECISIONS.c.model == model, DECISIONS.c.group_value.is_(None), holds)
        last = ""
        while page := self._page(query.where(_key > last).order_by(_key).limit(PAGE_ROWS)):
            yield from page
            last = page[-1].decision_id

    def count_ungrouped(self, model: str | None) -> int:
        query = select(func.count()).where(DECISIONS.c.group_value.is_(None), *_of_model(DECISIONS, model))
        return int(self._rows(query)[0][0])

    def _rows(self, query: Any) -> list[Stored]:
        checkpoint()
        with self._queries.transaction() as connection:
            return list(connection.execute(query).all())

    def _page(self, query: Select[*tuple[Any, ...]]) -> list[Stored]:
        """The query's first rows: at least one, and no more once their documents reach `PAGE_CHARACTERS`."""
        checkpoint()
        page, characters = [], 0
        streamed = query.execution_options(yield_per=FETCHED_ROWS)
        with self._queries.transaction() as connection, connection.execute(streamed) as rows:
            for row in rows:
                page.append(row)
                if (characters := characters + len(row.inputs) + len(row.prediction)) >= PAGE_CHARACTERS:
                    break
        return page


def _database(location: str, timeout: float, *, create: bool) -> Database:
    if not _NO_PATH.search(location):
        return SQLite(Path(location), timeout, create=create)
    if find_spec("psycopg") is None:
        raise InputError('a PostgreSQL log needs a driver: install breakeven with the extra "postgres"')
    from breakeven.log.storage.postgres import Postgres

    return Postgres(location, timeout, create=create)


def _delete_decisions(connection: Connection, decisions: Sequence[Stored]) -> None:
    """Their outcomes go with them, by the foreign key."""
    connection.execute(delete(DECISIONS).where(_key.in_([row.decision_id for row in decisions])))


def _keys_of(decisions: Sequence[Stored]) -> set[tuple[str, str]]:
    return {(row.model, row.idempotency_key) for row in decisions if row.idempotency_key is not None}


def _forget_keys(connection: Connection, decision_ids: Sequence[str]) -> None:
    """A caller may have made a request's key from the id of the case that is being erased."""
    connection.execute(update(DECISIONS).where(_key.in_(decision_ids)).values(idempotency_key=None))


def _of_model(rows: TableClause, model: str | None) -> list[ColumnElement[bool]]:
    return [] if model is None else [rows.c.model == model]
