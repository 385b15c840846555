"""The stored replies to requests with an idempotency key, and the tombstones that replace them after an erasure."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, column, table

from breakeven.log.storage.database import Database
from breakeven.log.storage.entries import Answer, first_id_at
from breakeven.log.storage.keys import spellings, tombstone_key

ANSWERS = table("answers", *map(column, Answer._fields))

# A model's name and an idempotency key.
ModelKey = tuple[str, str]


def stored_answers(database: Database, connection: Connection, keys: Collection[ModelKey]) -> dict[ModelKey, Answer]:
    """Fetch the stored answer or tombstone for each of the keys that has been used."""
    wanted = {(model, spelling): (model, key) for model, key in keys for spelling in spellings(key)}
    query = f"SELECT {', '.join(Answer._fields)} FROM answers"
    rows = {row[:2]: Answer(*row) for row in _execute_for_keys(database, connection, query, wanted)}
    return {key: rows[stored_as] for stored_as, key in wanted.items() if stored_as in rows}


def store_first(database: Database, connection: Connection, answers: list[Answer]) -> list[Answer]:
    """Store each answer whose key is new, and return the first answer ever stored for each key."""
    keys = [answer[:2] for answer in answers]
    stored = stored_answers(database, connection, keys)
    # Insert in sorted order, so that two workers cannot deadlock.
    new = sorted((answer for answer in answers if answer[:2] not in stored), key=lambda answer: answer[:2])
    # The primary key settles a race: the later insert waits for the earlier one's commit, and then sees it.
    if database.insert(connection, ANSWERS, new, "ON CONFLICT DO NOTHING") < len(new):
        stored |= stored_answers(database, connection, keys)
    return [stored.get(key, answer) for key, answer in zip(keys, answers, strict=True)]


def delete_answers(database: Database, connection: Connection, keys: Collection[ModelKey]) -> None:
    """Delete the answers with these keys, which must be spelled exactly as they are stored."""
    _execute_for_keys(database, connection, "DELETE FROM answers", keys)


def erase_answers(database: Database, connection: Connection, keys: Collection[ModelKey]) -> None:
    """Replace the answers with tombstones, so that a retry cannot log the erased data again."""
    delete_answers(database, connection, keys)
    now = first_id_at(time.time())
    tombstones = [Answer(model, tombstone_key(key), b"", now, b"") for model, key in sorted(keys)]
    database.insert(connection, ANSWERS, tombstones, "ON CONFLICT DO NOTHING")


def _execute_for_keys(
    database: Database, connection: Connection, statement: str, keys: Collection[ModelKey]
) -> list[tuple[Any, ...]]:
    """Run a statement on the rows with these keys. It goes straight to the driver, since decisions wait for it."""
    rows: list[tuple[Any, ...]] = []
    for model in {model for model, _ in keys}:
        own = [key for key_model, key in keys if key_model == model]
        rows += database.execute_in(
            connection, f"{statement} WHERE model = ? AND idempotency_key IN ({{}})", own, model
        )
    return rows
