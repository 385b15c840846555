"""The log in a SQLite file."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, event

from breakeven.errors import InputError, NotFoundError, UnavailableError
from breakeven.monitoring.storage.database import Database, seconds_until

_PAUSE_SECONDS = 0.05


class SQLite(Database):
    placeholder = "?"

    def __init__(self, path: Path, timeout: float, *, create: bool) -> None:
        if not create and not path.exists():
            raise NotFoundError(f"--log {path} does not exist; give the log that `breakeven serve --log` writes")
        try:
            # SQLite gives the files beside it the same mode.
            with suppress(FileExistsError):
                os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise InputError(f"--log {path} cannot be created: {error.strerror}") from None
        if not path.is_file():
            raise InputError(f"--log {path} is a folder or a device; name a file")
        url = URL.create("sqlite", database=str(path.resolve()))
        super().__init__(url, timeout, connect_args={"timeout": timeout})
        event.listen(self._engine, "connect", _configure)

    def scrub(self, *, vacuum: bool) -> None:
        """`secure_delete` misses the write-ahead log, and the copy that a page may keep of a row that has moved."""
        try:
            with self.transaction() as connection:
                if vacuum:
                    connection.exec_driver_sql("VACUUM")
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise UnavailableError("a long query is still reading the log")
        except UnavailableError as error:
            raise UnavailableError(
                f"the rows are deleted, but the files may hold copies: {error}. Run this again"
            ) from None

    @contextmanager
    def _begin(self, deadline: float) -> Iterator[Connection]:
        with self._borrowed(deadline) as connection:
            # Connecting may have waited for a lock already. Rounded up, the time left is the same for most commits.
            if (wait := 20 * math.ceil(seconds_until(deadline) * 50)) != connection.info.get("busy_timeout"):
                connection.exec_driver_sql(f"PRAGMA busy_timeout={wait}")
                connection.info["busy_timeout"] = wait
            yield connection
            # SQLAlchemy knows of no transaction that only the driver has used.
            (connection if connection.in_transaction() else connection.connection).commit()


def _use_write_ahead_log(connection: sqlite3.Connection, tries: int = 10) -> None:
    """Of two that switch a new file at once, SQLite refuses one without waiting, as each holds a lock already."""
    started = time.monotonic()
    try:
        connection.execute("PRAGMA journal_mode=WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries or time.monotonic() - started > _PAUSE_SECONDS:
            raise
        time.sleep(_PAUSE_SECONDS)
        _use_write_ahead_log(connection, tries - 1)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    _use_write_ahead_log(connection)
    # Ids land all over their indexes, so commits gain from a larger cache and from fewer checkpoints.
    sizes = ("cache_size=-16000", "wal_autocheckpoint=8000")
    for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", *sizes):
        connection.execute(f"PRAGMA {pragma}")
