"""The decision log's tables, and everything that is asked of them."""

import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.json import encode
from sqlalchemy import Boolean, ColumnElement, Connection, Row, Select, column, delete, func, select, table

from breakeven.cancellation import checkpoint
from breakeven.errors import InputError, NotFoundError
from breakeven.features.labels import Label
from breakeven.monitoring.replies import Decision
from breakeven.monitoring.storage.database import ROWS_AT_ONCE, Database
from breakeven.monitoring.storage.documents import as_decision
from breakeven.monitoring.storage.entries import Answer, Entry, Keyed, first_id_at
from breakeven.monitoring.storage.lottery import Lottery
from breakeven.monitoring.storage.migrate import migrate
from breakeven.monitoring.storage.sqlite import SQLite

DECISIONS = table("decisions", *(column(name, Boolean if name == "live" else None) for name in Entry._fields))
# `label` is in JSON. `taken` is the choice that the caller took in place of the decision, written as `choice` is.
OUTCOMES = table("outcomes", *map(column, ("decision_id", "label", "recorded_at", "taken")))
ANSWERS = table("answers", *map(column, Answer._fields))
SECRETS = table("secrets", column("name"), column("value"))

# A report may have to go through millions of decisions.
QUERY_SECONDS = 60
ROWS_IN_A_COMMIT = 10_000
# A page ends at whichever comes first, and is fetched a few rows at a time, since any row may be long.
PAGE_ROWS, PAGE_CHARACTERS, FETCHED_ROWS = 2000, 8_000_000, 50

Stored = Row[*tuple[Any, ...]]

_key = DECISIONS.c.decision_id
_JOINED = DECISIONS.outerjoin(OUTCOMES, _key == OUTCOMES.c.decision_id)
_WHOLE = select(DECISIONS, OUTCOMES.c.label, OUTCOMES.c.recorded_at, OUTCOMES.c.taken).select_from(_JOINED)
_EXPLORATION_KEY = select(SECRETS.c.value).where(SECRETS.c.name == "exploration")
_BRIEF = [own for own in DECISIONS.c if own.name not in ("inputs", "prediction")]
# Anything like a URL or libpq's settings, even if malformed: a message would quote it if it were taken for a path.
_NO_PATH = re.compile(r"^\w[\w+]+:|://|\bpassword\s*=|(?:^|\s)(?:host|hostaddr|dbname|service)\s*=")


class DecisionLog:
    """A path is SQLite, and a URL PostgreSQL. Every method blocks, and raises `UnavailableError` on a failure.

    A server opens it with `create`. `timeout` is how many seconds one `append` may wait in all.
    """

    def __init__(self, location: str, *, create: bool = False, timeout: float = 5) -> None:
        self._queries = _database(location, QUERY_SECONDS, create=create)
        self._appends = _database(location, timeout, create=False)
        try:
            with self._queries.transaction() as connection:
                migrate(connection)
                self.lottery = Lottery(bytes.fromhex(connection.execute(_EXPLORATION_KEY).scalar_one()))
        finally:
            self.close()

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
        with self._appends.transaction(deadline) as connection:
            answers = self._first_answers(connection, [each.answer for each in keyed]) if keyed else []
            new = (each.entries for each, answer in zip(keyed, answers, strict=True) if each.answer == answer)
            self._appends.append(connection, DECISIONS, [*entries, *chain.from_iterable(new)])
        return answers

    def _first_answers(self, connection: Connection, answers: list[Answer]) -> list[Answer]:
        """The primary key settles a race: the later insert waits for the earlier one's commit, and then sees it."""
        # In one order, so that two workers cannot each hold a key that the other waits for.
        ordered = sorted(answers, key=lambda answer: answer[:2])
        if self._appends.insert(connection, ANSWERS, ordered, "ON CONFLICT DO NOTHING") == len(answers):
            return answers
        queries = map(select(ANSWERS).where, _with_keys({answer[:2] for answer in answers}))
        stored = {row[:2]: Answer(*row) for query in queries for row in connection.execute(query)}
        return [stored[answer[:2]] for answer in answers]

    def answer(self, model: str, idempotency_key: str) -> Answer | None:
        query = select(ANSWERS).where(*_with_keys({(model, idempotency_key)}))
        return next((Answer(*row) for row in self._rows(query)), None)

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
        for part in _in_parts(values):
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
        for start in range(0, len(rows), ROWS_IN_A_COMMIT):
            if start:
                _give_way()
            with self._queries.transaction() as connection:
                self._queries.insert(connection, target, rows[start : start + ROWS_IN_A_COMMIT], correct)

    def models(self) -> list[str]:
        return sorted(row.model for row in self._rows(select(DECISIONS.c.model).distinct()))

    def versions(self, model: str) -> list[int]:
        query = select(DECISIONS.c.version).where(DECISIONS.c.model == model).distinct()
        return sorted(row.version for row in self._rows(query))

    def purge(self, before: float, model: str | None = None, *, dry_run: bool = False) -> int:
        """Delete earlier decisions, and count them. With `dry_run`, only count them."""
        old = select(*_BRIEF).where(_key < first_id_at(before), *_of_model(model))
        if dry_run:
            return int(self._rows(select(func.count()).select_from(old.subquery()))[0][0])
        total = 0
        while True:
            self._delete(rows := self._rows(old.limit(ROWS_IN_A_COMMIT)))
            total += len(rows)
            if len(rows) < ROWS_IN_A_COMMIT:
                return total
            _give_way()

    def reading(self) -> AbstractContextManager[Connection]:
        """For the queries of `monitoring/storage/scans.py` and `monitoring/storage/bulk.py`."""
        return self._queries.transaction()

    def erase(self, decisions: Sequence[Stored], *, vacuum: bool) -> None:
        self._delete(decisions)
        self._queries.scrub(vacuum=vacuum)

    def _delete(self, decisions: Sequence[Stored]) -> None:
        """With their outcomes, and each stored answer that holds one of them."""
        keys = {(row.model, row.idempotency_key) for row in decisions if row.idempotency_key is not None}
        with self._queries.transaction() as connection:
            for part in _in_parts([row.decision_id for row in decisions]):
                connection.execute(delete(DECISIONS).where(_key.in_(part)))
            for wanted in _with_keys(keys):
                connection.execute(delete(ANSWERS).where(wanted))

    def ungrouped(self, model: str, field: str) -> Iterator[Stored]:
        """The decisions without a `group_value` whose inputs may hold the field."""
        holds = DECISIONS.c.inputs.contains(f"{encode(field).decode()}:", autoescape=True)
        query = select(DECISIONS).where(DECISIONS.c.model == model, DECISIONS.c.group_value.is_(None), holds)
        last = ""
        while page := self._page(query.where(_key > last).order_by(_key).limit(PAGE_ROWS)):
            yield from page
            last = page[-1].decision_id

    def count_ungrouped(self, model: str | None) -> int:
        return int(self._rows(select(func.count()).where(DECISIONS.c.group_value.is_(None), *_of_model(model)))[0][0])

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
    from breakeven.monitoring.storage.postgres import Postgres

    return Postgres(location, timeout, create=create)


def _in_parts(values: Sequence[str]) -> Iterator[Sequence[str]]:
    return (values[start : start + ROWS_AT_ONCE] for start in range(0, len(values), ROWS_AT_ONCE))


def _with_keys(keys: Collection[tuple[str, str]]) -> Iterator[ColumnElement[bool]]:
    """Conditions that between them find the answers of these models and idempotency keys."""
    for model in {model for model, _ in keys}:
        for part in _in_parts([key for own, key in keys if own == model]):
            yield (ANSWERS.c.model == model) & ANSWERS.c.idempotency_key.in_(part)


def _of_model(model: str | None) -> list[ColumnElement[bool]]:
    return [] if model is None else [DECISIONS.c.model == model]


def _give_way() -> None:
    """SQLite has one writer and no queue: a server that waits to append tries again only every 0.1 seconds."""
    time.sleep(0.11)
