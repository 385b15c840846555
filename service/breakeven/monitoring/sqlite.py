"""The log in a SQLite file."""

import math
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event

from breakeven.errors import InputError, NotFoundError
from breakeven.monitoring.database import Database, seconds_until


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
        super().__init__(create_engine(url, connect_args={"timeout": timeout}, pool_timeout=timeout), timeout)
        event.listen(self._engine, "connect", _configure)

    @contextmanager
    def _begin(self, deadline: float) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            # Connecting may have waited for a lock already. This goes straight to the driver: every commit pays for it.
            connection.connection.execute(f"PRAGMA busy_timeout={math.ceil(seconds_until(deadline) * 1000)}")
            yield connection


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
