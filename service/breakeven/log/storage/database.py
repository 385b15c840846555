"""The interface that the log needs of a database, and the code that SQLite and PostgreSQL share."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar, cast

from numpy.typing import NDArray
from sqlalchemy import URL, Connection, NullPool, TableClause, create_engine
from sqlalchemy.exc import SQLAlchemyError

from breakeven import progress
from breakeven.errors import UnavailableError

ROWS_AT_ONCE = 500
# Long work holds its locks for about this long at a time, and then leaves them to decisions for as long.
TURN_SECONDS = 0.1

T = TypeVar("T")
Sliced = TypeVar("Sliced", bound=Sequence[Any] | NDArray[Any])
Rows = Sequence[Sequence[Any]]


class Database(ABC):
    """A database connection pool. `timeout` is a transaction's total wait in seconds, connecting included."""

    placeholder: str
    # The collation that orders text by its bytes.
    byte_order: str
    # Whether a transaction that writes keeps all the others waiting.
    single_writer: bool

    def __init__(self, url: URL | str, timeout: float, **options: Any) -> None:
        self._engine, self._timeout = create_engine(url, poolclass=NullPool, **options), timeout
        # SQLAlchemy's pool is not used, since a checkout would cost a commit as much time as its statements do.
        self._idle: list[Connection] = []

    @contextmanager
    def transaction(
        self, deadline: float | None = None, *, urgent: bool = False, synced: bool = True
    ) -> Iterator[Connection]:
        """Open a transaction that commits on exit. An `urgent` one serves decisions, ahead of other waiting writers.

        One that is not `synced` may reach the disk only with the next that is.
        """
        deadline = deadline or time.monotonic() + self._timeout
        try:
            with self._begin_transaction(deadline, urgent, synced) as connection:
                yield connection
        except (SQLAlchemyError, OSError, self._engine.dialect.loaded_dbapi.Error) as error:
            # Only the driver's own error: SQLAlchemy adds the statement's values, which are customers' data.
            cause = self._error_message(getattr(error, "orig", None) or error)
            cause = cause if seconds_until(deadline) else f"gave up after {self._timeout:g} seconds ({cause})"
            raise UnavailableError(f"the decision log cannot be used: {cause}") from None

    def write_in_turns(
        self,
        parts: Iterable[T],
        write: Callable[[Connection, T], object],
        *,
        locking: bool = False,
        pause: float = TURN_SECONDS,
    ) -> None:
        """Write the parts in order, in transactions so short that decisions hardly wait for them.

        Where writers run side by side, a `locking` one has a transaction for each part, or two could deadlock.
        Where they do not, the others get `pause` seconds after each turn.
        """
        remaining = deque(parts)

        def write_next(connection: Connection) -> None:
            write(connection, part := remaining.popleft())
            progress.count(len(part) if isinstance(part, Sized) else 1, "rows of the log changed")

        while remaining:
            with self.transaction() as connection:
                write_next(connection)
                # The first part may have waited for the lock.
                deadline = time.monotonic() + TURN_SECONDS
                while remaining and seconds_until(deadline) and (self.single_writer or not locking):
                    write_next(connection)
            if remaining and self.single_writer:
                time.sleep(pause)

    def insert(self, connection: Connection, table: TableClause, rows: Rows, on_conflict: str = "") -> int:
        """Insert rows and return how many were written. They go in chunks, to save round trips and GIL waits."""
        written = 0
        # Straight to the driver, since every decision waits for this.
        with closing(connection.connection.cursor()) as cursor:
            for part in in_chunks(rows):
                statement = _insert_sql(table, self.placeholder, len(part), on_conflict)
                cursor.execute(statement, [*chain.from_iterable(part)])
                written += cursor.rowcount
        return written

    def execute(self, connection: Connection, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run a statement that marks its parameters with `?`, straight on the driver, and return any rows."""
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute(statement.replace("?", self.placeholder), parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def execute_in(self, connection: Connection, statement: str, values: Sequence[Any], *before: Any) -> list[Any]:
        """Run a statement whose last parameters are an `IN ({})`, on a chunk of the values at a time."""
        rows = []
        for part in in_chunks(values):
            rows += self.execute(connection, statement.format(",".join("?" * len(part))), (*before, *part))
        return rows

    @abstractmethod
    def lock(self, connection: Connection, scope: str, names: Iterable[int]) -> float:
        """Lock some names until the transaction ends, and then return the database's clock in Unix seconds."""

    def append(self, connection: Connection, table: TableClause, rows: Rows) -> None:
        """Insert rows that are known to be new, by the database's fastest method."""
        self.insert(connection, table, rows)

    def scrub(self, *, vacuum: bool) -> None:  # noqa: B027
        """Remove the copies of deleted rows from the files, where that is possible. `vacuum` rewrites the files."""

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextmanager
    def _check_out(self, deadline: float) -> Iterator[Connection]:
        """Lend an idle or new connection. It returns to the pool unless the block fails."""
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
    def _begin_transaction(self, deadline: float, urgent: bool, synced: bool) -> AbstractContextManager[Connection]: ...

    def _error_message(self, error: BaseException) -> str:
        return str(error)


@lru_cache(256)
def _insert_sql(table: TableClause, placeholder: str, rows: int, on_conflict: str) -> str:
    marks = f"({','.join([placeholder] * len(table.columns))})"
    return f"INSERT INTO {name_and_columns(table)} VALUES {','.join([marks] * rows)} {on_conflict}"


def in_chunks(values: Sliced, size: int = ROWS_AT_ONCE) -> Iterator[Sliced]:
    return (cast(Sliced, values[start : start + size]) for start in range(0, len(values), size))


def name_and_columns(table: TableClause) -> str:
    return f"{table.name} ({', '.join(table.columns.keys())})"


def seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
