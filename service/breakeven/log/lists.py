"""Named lists of values, such as stolen cards. Rules read them from the log, so a change applies at once everywhere."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Any

import numpy as np
from sqlalchemy import Connection, column, table

from breakeven.compiled import Floats
from breakeven.errors import Detail, InputError, NotFoundError, TooLargeError, option
from breakeven.features.durations import parse_duration
from breakeven.features.formulas.syntax import LIST_NAME, LIST_NAME_RULE
from breakeven.log.periods import format_moment
from breakeven.log.replies import ListChange, ListEntry, ListSize
from breakeven.log.storage.database import in_chunks
from breakeven.log.storage.decision_log import DecisionLog

MOST_ENTRIES = 1_000_000
# PostgreSQL cannot index a much longer one.
LONGEST_VALUE = 500

_ENTRIES = table("list_entries", *map(column, ("name", "value", "expires_at")))
_UPSERT = "ON CONFLICT (name, value) DO UPDATE SET expires_at = excluded.expires_at"
_CURRENT = "name = ? AND (expires_at IS NULL OR expires_at > ?)"


def change_list(
    log: DecisionLog,
    name: str,
    add: Iterable[Any] | None = None,
    remove: Iterable[Any] = (),
    expires: str | None = None,
) -> ListChange:
    """Add and remove values. Adding creates the list, and sets anew when a value that is already there expires."""
    lifetime = None if expires is None else parse_duration(expires)
    if expires is not None and not lifetime:
        raise InputError(f"{option('expires')} must be a length of time above 0, such as 30min, 12h or 7d")
    if not LIST_NAME.fullmatch(name):
        raise InputError(LIST_NAME_RULE)
    adding, removing, now = _checked(add or (), "add"), _checked(remove, "remove"), time.time()
    if adding & removing:
        raise InputError("a value is both added and removed; keep one of the two")
    size = _size(log, name, now) if add is not None else list_size(log, name)["entries"]
    with log.reading() as connection:
        present = _present(log, connection, name, sorted(adding | removing), now)
    added, removed = len(adding - present), len(removing & present)
    if size + added - removed > MOST_ENTRIES:
        raise TooLargeError(
            f"the list {name} would have {size + added - removed:,} entries, and may have {MOST_ENTRIES:,}. "
            "Remove some, or start another list"
        )
    if add is not None:
        log.query("INSERT INTO lists VALUES (?) ON CONFLICT DO NOTHING", name)
    expired = [
        value for (value,) in log.query("SELECT value FROM list_entries WHERE name = ? AND expires_at <= ?", name, now)
    ]
    database, ends = log.database, now + lifetime.total_seconds() if lifetime else None
    delete = "DELETE FROM list_entries WHERE name = ? AND {} value IN ({{}})"
    database.write_in_turns(
        in_chunks(sorted(adding)),
        lambda c, part: database.insert(c, _ENTRIES, [(name, v, ends) for v in part], _UPSERT),
    )
    database.write_in_turns(
        in_chunks(sorted(removing)), lambda c, part: database.execute_in(c, delete.format(""), part, name)
    )
    database.write_in_turns(
        in_chunks(expired),
        lambda c, part: database.execute_in(c, delete.format("expires_at <= ? AND"), part, name, now),
    )
    return {"name": name, "entries": size + added - removed, "added": added, "removed": removed}


def list_sizes(log: DecisionLog) -> list[ListSize]:
    return [list_size(log, name) for (name,) in log.query("SELECT name FROM lists ORDER BY name")]


def list_size(log: DecisionLog, name: str) -> ListSize:
    require_lists(log, [name])
    return {"name": name, "entries": _size(log, name, time.time())}


def list_entries(log: DecisionLog, name: str, after: str, limit: int) -> list[ListEntry]:
    """A list's entries, in the order of their values, from the one that follows `after`."""
    query = f"SELECT value, expires_at FROM list_entries WHERE {_CURRENT} AND value > ? ORDER BY value LIMIT ?"
    rows = log.query(query, name, time.time(), after, limit)
    return [{"value": value, "expires": expires and format_moment(expires)} for value, expires in rows]


def missing_lists(log: DecisionLog, names: Collection[str]) -> list[str]:
    return sorted(set(names).difference(name for (name,) in log.query("SELECT name FROM lists"))) if names else []


def require_lists(log: DecisionLog, names: Collection[str]) -> None:
    if lacking := missing_lists(log, names):
        raise NotFoundError(
            f"the log has no list {lacking[0][:100]!a}; `breakeven lists add` creates one, and `lists show` names all"
        )


def look_up(log: DecisionLog, connection: Connection, name: str, values: Sequence[Any]) -> list[float]:
    """Give 1 for each value, as it was sent, that is in the list, and otherwise 0."""
    texts = list(map(_as_entry, values))
    present = _present(log, connection, name, list(set(filter(None, texts))), time.time())
    return [float(text in present) for text in texts]


def list_reader(location: str, names: Collection[str]) -> Callable[[str, list[Any]], Floats]:
    """Read some lists whole, and return a function that looks values up in one of them, as `look_up` does."""
    with closing(DecisionLog(location)) as log:
        require_lists(log, names)
        query = f"SELECT value FROM list_entries WHERE {_CURRENT}"
        lists = {name: {value for (value,) in log.query(query, name, time.time())} for name in names}
    return lambda name, values: np.array([_as_entry(value) in lists[name] for value in values], np.float64)


def _as_entry(value: Any) -> str | None:
    """The text under which a list holds a value, or None if no list can. The number 7 or 7.0 is "7"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        value = str(int(value) if -1e100 < value < 1e100 and value == int(value) else value)
    return value if isinstance(value, str) and 0 < len(value) <= LONGEST_VALUE and value.isprintable() else None


def _checked(values: Iterable[Any], field: str) -> set[str]:
    texts = list(map(_as_entry, values))
    if None in texts:
        message = f"must be a number, or 1 to {LONGEST_VALUE} printable characters"
        raise InputError(
            f"value {texts.index(None) + 1:,} to {field} {message}", [Detail(texts.index(None), field, message)]
        )
    if len(distinct := set(filter(None, texts))) > MOST_ENTRIES:
        raise TooLargeError(f"there are {len(distinct):,} values to {field}, and a list may have {MOST_ENTRIES:,}")
    return distinct


def _size(log: DecisionLog, name: str, now: float) -> int:
    return int(log.query(f"SELECT count(*) FROM list_entries WHERE {_CURRENT}", name, now)[0][0])


def _present(log: DecisionLog, connection: Connection, name: str, values: Sequence[str], now: float) -> set[str]:
    query = f"SELECT value FROM list_entries WHERE {_CURRENT} AND value IN ({{}})"
    return {value for (value,) in log.database.execute_in(connection, query, values, name, now)}
