"""What the log needs of a database, whichever it is."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from sqlalchemy import URL, Connection, NullPool, TableClause, create_engine
from sqlalchemy.exc import SQLAlchemyError

from breakeven.errors import UnavailableError

ROWS_AT_ONCE = 500

Rows = Sequence[Sequence[Any]]


class Database(ABC):
    """`timeout` is how many seconds a transaction may wait in all: to connect, for locks and for answers."""

    placeholder: str

    def __init__(self, url: URL | str, timeout: float, **options: Any) -> None:
        self._engine, self._timeout = create_engine(url, poolclass=NullPool, **options), timeout
        # Not a pool's: taking a connection from one would cost a commit as much as its statements do.
        self._idle: list[Connection] = []

    @contextmanager
    def transaction(self, deadline: float | None = None) -> Iterator[Connection]:
        deadline = deadline or time.monotonic() + self._timeout
        try:
            with self._begin(deadline) as connection:
                yield connection
        except (SQLAlchemyError, OSError, self._engine.dialect.loaded_dbapi.Error) as error:
            # Only the driver's own error: SQLAlchemy adds the statement's values, which are customers' data.
            cause = self._cause(getattr(error, "orig", None) or error)
            cause = cause if seconds_until(deadline) else f"gave up after {self._timeout:g} seconds ({cause})"
            raise UnavailableError(f"the decision log cannot be used: {cause}") from None

    def insert(self, connection: Connection, table: TableClause, rows: Rows, on_conflict: str = "") -> int:
        """Says how many it wrote. Row by row, each would wait for the network or the interpreter's lock."""
        written = 0
        # Straight to the driver, since every decision waits for this.
        with closing(connection.connection.cursor()) as cursor:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                part = rows[start : start + ROWS_AT_ONCE]
                cursor.execute(_insert(table, self.placeholder, len(part), on_conflict), [*chain.from_iterable(part)])
                written += cursor.rowcount
        return written

    def append(self, connection: Connection, table: TableClause, rows: Rows) -> None:
        """As `insert` for rows that are all new, by the quickest way that the database has."""
        self.insert(connection, table, rows)

    def scrub(self, *, vacuum: bool) -> None:  # noqa: B027
        """Leave no copy of deleted rows in the files, where those are the log's own."""

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextmanager
    def _borrowed(self, deadline: float) -> Iterator[Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect(deadline)
        try:
            yield connection
        except BaseException:
            # A new connection finds the new primary after a failover.
            connection.invalidate()
            connection.close()
            raise
        self._idle.append(connection)

    def _connect(self, deadline: float) -> Connection:
        return self._engine.connect()

    @abstractmethod
    def _begin(self, deadline: float) -> AbstractContextManager[Connection]: ...

    def _cause(self, error: BaseException) -> str:
        return str(error)


@lru_cache(256)
def _insert(table: TableClause, placeholder: str, rows: int, on_conflict: str) -> str:
    marks = f"({','.join([placeholder] * len(table.columns))})"
    return f"INSERT INTO {with_columns(table)} VALUES {','.join([marks] * rows)} {on_conflict}"


def with_columns(table: TableClause) -> str:
    return f"{table.name} ({', '.join(table.columns.keys())})"


def seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
