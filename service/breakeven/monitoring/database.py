"""A connection to SQLite or PostgreSQL. No message from here holds a URL, since that may hold a password."""

import os
import re
import socket
import sqlite3
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.json import encode
from sqlalchemy import URL, Connection, Engine, TableClause, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from breakeven.errors import InputError, NotFoundError, UnavailableError

ROWS_AT_ONCE = 500

_URL_FORM = (
    "--log must be a file's path, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE with any @ in the password "
    "written as %40"
)
_SSL_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")


class Database:
    """`patience` is how many seconds to wait for a lock or for the server's answer."""

    def __init__(self, location: str, *, patience: float, create: bool) -> None:
        if re.search(r"^\w[\w+]+:|://|\bpassword=", location):
            self._engine = _postgres(location, patience)
        else:
            self._engine = _sqlite(Path(location), patience, create)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError, self._engine.dialect.loaded_dbapi.Error) as error:
            # A connection that timed out may still be sent its answer, so none of them is used again.
            self.close()
            raise UnavailableError(f"the decision log cannot be used: {_cause(error)}") from None

    def close(self) -> None:
        self._engine.dispose()


def insert_rows(
    connection: Connection, table: TableClause, rows: Sequence[Sequence[Any]], on_conflict: str = ""
) -> None:
    """Many rows to a statement: row by row, each would wait for the network, or for the interpreter's lock."""
    names = table.columns.keys()
    listed = ", ".join(names)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = rows[start : start + ROWS_AT_ONCE]
        if connection.dialect.name == "sqlite":
            source = "VALUES " + ",".join([f"({','.join('?' * len(names))})"] * len(part))
            values = tuple(chain.from_iterable(part))
        else:
            # As one value, since this driver is in Python and would take longer over each than the server does.
            source = f"SELECT {listed} FROM json_populate_recordset(NULL::{table.name}, %s)"
            values = (encode([dict(zip(names, row, strict=True)) for row in part]).decode(),)
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({listed}) {source} {on_conflict}", values)


def _sqlite(path: Path, patience: float, create: bool) -> Engine:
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
    engine = create_engine(URL.create("sqlite", database=str(path.resolve())), connect_args={"timeout": patience})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(location: str, patience: float) -> Engine:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise InputError(_URL_FORM) from None
    if url.get_backend_name() not in ("postgres", "postgresql") or not url.username or location.count("@") > 1:
        raise InputError(_URL_FORM)
    if find_spec("pg8000") is None:
        raise InputError('a PostgreSQL log needs a driver: install breakeven with the extra "postgres"')
    query = {name: values[-1] for name, values in url.normalized_query.items()}
    if set(query) - {"sslmode", "sslrootcert"} or query.get("sslmode", "prefer") not in _SSL_MODES:
        raise InputError(f"--log takes only the queries sslrootcert and sslmode, one of: {', '.join(_SSL_MODES)}")
    engine = create_engine(
        url.set(drivername="postgresql+pg8000", query={}),
        connect_args={"timeout": patience, "application_name": "breakeven", "ssl_context": _tls(**query)},
        pool_pre_ping=True,
    )

    @event.listens_for(engine, "connect")
    def send_at_once(connection: Any, _: object) -> None:
        # The driver has no option for this, and without it a long statement waits 40 ms for an acknowledgement.
        connection._usock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    return engine


def _tls(sslmode: str = "prefer", sslrootcert: str | None = None) -> ssl.SSLContext | bool | None:
    """libpq's modes as the driver takes them. A root certificate that is given is always checked against."""
    if sslmode == "disable" or (sslmode in ("prefer", "require") and not sslrootcert):
        return {"disable": False, "prefer": None, "require": True}[sslmode]
    try:
        context = ssl.create_default_context(cafile=sslrootcert)
    except OSError as error:
        raise InputError(f"the sslrootcert of --log cannot be read: {error.strerror}") from None
    context.check_hostname = sslmode == "verify-full"
    return context


def _cause(error: BaseException) -> str:
    """The driver's main message only: SQLAlchemy adds the statement's values, and PostgreSQL the failing row."""
    original = getattr(error, "orig", None) or error
    first = next(iter(original.args), None)
    return str(first.get("M") if isinstance(first, dict) else original)
