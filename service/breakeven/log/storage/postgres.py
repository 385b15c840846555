"""The log in PostgreSQL, through libpq. No message from here holds the location, since that may hold a password."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, cast
from zlib import crc32

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, TableClause
from sqlalchemy.exc import DBAPIError

from breakeven.errors import InputError
from breakeven.log.storage.database import Database, Rows, name_and_columns, seconds_until
from breakeven.log.storage.watchdog import socket_deadline

_URL_HELP = (
    "--log must be a file's path, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE with libpq's parameters as its "
    "query. In a password, write @ as %40, / as %2F and % as %25"
)
# libpq would take part of such a URL's password for a host, user or database, and quote that in its errors.
_MISPLACED_AT = re.compile(r"\w+://(?:(?:[^@/]*@|[^@/?]*/)[^?]*@|[^@/]*password=[^/]*@)")
# The server cancels a statement after this share of the time left, so that its error arrives before the deadline.
_STATEMENT_TIMEOUT_SHARE = 0.95
# Set in each transaction, since a pooler may change the session. A stricter `synchronous_commit` is left as it is.
_SETTINGS = (
    "SELECT set_config('statement_timeout', '{milliseconds}', true), "
    "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
)
# NAT gateways forget an idle connection after a few minutes, and the system's first probe comes only after two hours.
_KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
# With a synchronous standby, a commit is safe on that server's disk.
_UNSYNCED = "SELECT current_setting('fsync') = 'off' AND current_setting('synchronous_standby_names') = ''"
# Names share this many locks in each scope, since the server's table of locks holds only a few thousand.
_LOCK_STRIPES = 512
_LOCK = "SELECT extract(epoch FROM clock_timestamp()), count(pg_advisory_xact_lock(?::int, s)) FROM unnest(?::int[]) s"
_UNLOGGED = (
    "SELECT string_agg(relname, ', ' ORDER BY relname) FROM pg_class WHERE relpersistence = 'u' AND oid IN "
    "(to_regclass('decisions'), to_regclass('outcomes'), to_regclass('outcome_history'), to_regclass('answers'), "
    "to_regclass('secrets'), to_regclass('history_cases'), to_regclass('history_pages'), to_regclass('list_entries'))"
)


class Postgres(Database):
    """The log's database on PostgreSQL, with a deadline on every connection and statement."""

    placeholder, byte_order, single_writer = "%s", "C", False

    def __init__(self, location: str, timeout: float, *, create: bool) -> None:
        defaults = {
            "fallback_application_name": "breakeven",
            # Half, so that a second host has its turn.
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", math.ceil(timeout / 2)),
            **_KEEPALIVES,
        }
        # Prepared statements would not survive a pooler such as PgBouncer.
        fixed = {"client_encoding": "UTF8", "prepare_threshold": None}
        super().__init__(
            "postgresql+psycopg://",
            timeout,
            connect_args=defaults | _parse_connection_string(location) | fixed,
            # Whatever the database's default: a server that waited for another's migration has to see it.
            isolation_level="READ COMMITTED",
        )
        self._connectors = ThreadPoolExecutor(thread_name_prefix="connect")
        if create:
            with closing(self):
                self._check_database()

    def _check_database(self) -> None:
        """Refuse a database whose settings could fail to store a decision, or lose one in a crash."""
        with self.transaction() as connection:
            queries = "SHOW server_encoding", _UNSYNCED, _UNLOGGED
            encoding, unsynced, unlogged = (connection.exec_driver_sql(query).scalar() for query in queries)
        # One caller's "Łódź" would fail every decision that is committed with it. SQL_ASCII stores any bytes.
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise InputError(
                f"the database of --log is in {encoding}, which cannot hold all that callers may send. "
                "Use one made with ENCODING 'UTF8'; pg_dump can copy a log into it"
            )
        if unsynced:
            raise InputError(
                "the database of --log has fsync off, so a power cut would lose answered decisions. "
                "Set fsync = on in its postgresql.conf"
            )
        if unlogged:
            raise InputError(
                f"the database of --log has unlogged tables, which a crash would empty: {unlogged}. "
                "Run ALTER TABLE ... SET LOGGED on each"
            )

    def lock(self, connection: Connection, scope: str, names: Iterable[int]) -> float:
        """Take advisory locks, in order so that no two transactions deadlock."""
        stripes = sorted({name % _LOCK_STRIPES for name in names})
        return float(self.execute(connection, _LOCK, (crc32(scope.encode()) >> 1, stripes))[0][0])

    def append(self, connection: Connection, table: TableClause, rows: Rows) -> None:
        with (
            _psycopg_of(connection).cursor() as cursor,
            cursor.copy(f"COPY {name_and_columns(table)} FROM STDIN") as copy,
        ):
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def _begin_transaction(self, deadline: float, urgent: bool, synced: bool) -> Iterator[Connection]:
        """Begin a transaction, and reconnect once if the idle connection has gone stale.

        Each is synced, since after a failover the next one may commit on a server that never got this one.
        """
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(self._begin_once(deadline))
            except DBAPIError as error:
                if not (error.connection_invalidated and seconds_until(deadline)):
                    raise
                self.close()
                connection = stack.enter_context(self._begin_once(deadline))
            yield connection

    @contextmanager
    def _begin_once(self, deadline: float) -> Iterator[Connection]:
        """Run one transaction with a statement timeout and a socket deadline, and commit it."""
        with self._check_out(deadline) as connection, socket_deadline(deadline, _psycopg_of(connection).fileno()):
            milliseconds = max(int(seconds_until(deadline) * _STATEMENT_TIMEOUT_SHARE * 1000), 1)
            connection.exec_driver_sql(_SETTINGS.format(milliseconds=milliseconds))
            yield connection
            connection.commit()

    def _connect(self, deadline: float) -> Connection:
        """Connect in a thread, to meet the deadline. libpq's timeout is whole seconds per address and omits DNS."""
        attempt = self._connectors.submit(self._engine.connect)
        try:
            return attempt.result(seconds_until(deadline))
        except TimeoutError:
            if not attempt.cancel():
                attempt.add_done_callback(_close_late_connection)
            raise TimeoutError("the server accepted no connection") from None
        except UnicodeError:
            raise InputError(_URL_HELP) from None

    def _error_message(self, error: BaseException) -> str:
        """Return only the primary message, since PostgreSQL's details quote the failing row."""
        primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        return " ".join((primary or str(error)).split())


def _parse_connection_string(location: str) -> dict[str, Any]:
    with suppress(psycopg.ProgrammingError, UnicodeError):
        parameters = conninfo_to_dict(location)
        if not _MISPLACED_AT.match(location) and re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
            return parameters
    raise InputError(_URL_HELP)


def _psycopg_of(connection: Connection) -> psycopg.Connection[Any]:
    return cast("psycopg.Connection[Any]", connection.connection.driver_connection)


def _close_late_connection(attempt: Future[Connection]) -> None:
    if attempt.exception() is None:
        attempt.result().close()
