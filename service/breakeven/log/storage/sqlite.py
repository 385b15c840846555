"""The log in a SQLite file."""

import logging
import math
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread

from sqlalchemy import Connection

from breakeven.errors import InputError, NotFoundError, UnavailableError
from breakeven.log.storage.checkpoints import Checkpointer, is_busy
from breakeven.log.storage.database import TURN_SECONDS, Database, seconds_until
from breakeven.log.storage.wipe import empty_wal, wipe

# Ids land all over their indexes, so commits gain from fewer checkpoints, and from a larger cache.
WAL_BYTES = 32 * 2**20
_WAL_PAGES = WAL_BYTES // 4096
_PRAGMAS = (
    "cache_size=-16000",
    "foreign_keys=ON",
    "synchronous=FULL",
    # On macOS a plain fsync leaves the data in the drive's cache.
    "fullfsync=ON",
    "secure_delete=ON",
    # Sorts and statement journals would otherwise put customers' data in the temporary folder.
    "temp_store=MEMORY",
)
# SQLite has one writer and no queue, and its own wait soon slows to ten tries a second. Decisions try this often.
_RETRY_SECONDS = 0.002
_PAUSE_SECONDS = 0.05

_logger = logging.getLogger(__name__)

# The inode of each file, which tells whether its path still leads to it.
_Inodes = dict[str, int]


class SQLite(Database):
    """The log's database in a SQLite file, in WAL mode, guarded against the file being moved or replaced."""

    placeholder, byte_order, single_writer = "?", "BINARY", True

    def __init__(self, path: Path, timeout: float, *, create: bool) -> None:
        if not create and not path.exists():
            raise NotFoundError(f"--log {path} does not exist; give the log that `breakeven serve --log` writes")
        self._path = path.resolve()
        self._wal = Path(f"{self._path}-wal")
        # SQLite would discard a write-ahead file that it finds beside a new database.
        if not path.exists() and self._wal.exists() and self._wal.stat().st_size:
            raise InputError(
                f"--log {path} does not exist, but {self._wal} does, and may hold its latest decisions. "
                "Put the log back beside that file; or, if the log was deleted on purpose, delete that file too"
            )
        try:
            # SQLite gives the files beside it the same mode.
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise InputError(f"--log {path} cannot be created: {error.strerror}") from None
        if not path.is_file():
            raise InputError(f"--log {path} is a folder or a device; name a file")
        self._inodes = _inodes_of(self._path)
        self._checkpoints: _CheckpointThread | None = None
        self._starting = Lock()
        super().__init__("sqlite://", timeout, creator=self._open_connection)

    def scrub(self, *, vacuum: bool) -> None:
        try:
            with closing(Checkpointer(self._open_connection, self._wal)) as checkpointer:
                if vacuum:
                    self._vacuum()
                    empty_wal(checkpointer)
                else:
                    wipe(self._path, self._open_connection, checkpointer)
        except (UnavailableError, sqlite3.Error, OSError) as error:
            raise UnavailableError(
                f"the rows are deleted, but the files may hold copies: {error}. Fix that, and run this again"
            ) from None

    def lock(self, connection: Connection, scope: str, names: Iterable[int]) -> float:
        """Take the one write lock, which covers every name."""
        if not (driver := connection.connection).in_transaction:
            driver.execute("BEGIN IMMEDIATE")
        return time.time()

    def close(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.stop()
            self._checkpoints = None
        super().close()

    def _vacuum(self) -> None:
        """Rewrite the file. The copy that VACUUM works on goes in the log's folder, and not the temporary one."""
        folder = str(self._path.parent).replace("'", "''")
        with closing(self._open_connection()) as connection:
            connection.executescript(f"PRAGMA temp_store=FILE; PRAGMA temp_store_directory='{folder}'")
            try:
                connection.execute("VACUUM")
            finally:
                # The setting belongs to the whole process.
                connection.execute("PRAGMA temp_store_directory=''")

    @contextmanager
    def _begin_transaction(self, deadline: float, urgent: bool, synced: bool) -> Iterator[Connection]:
        with self._check_out(deadline) as connection:
            # The write-ahead log is one file, so a commit that syncs it also syncs all those before.
            if connection.info.get("synced", True) != synced:
                connection.connection.execute(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
                connection.info["synced"] = synced
            if urgent:
                inodes = (self._checkpoints or self._start_checkpoints()).inodes
                _set_pragmas(connection, "busy_timeout=0", "wal_autocheckpoint=0")
                _take_write_lock(connection, deadline)
            else:
                inodes = connection.info["inodes"]
                # Connecting may have waited for a lock already. Rounded up, the time left is usually the same.
                wait = 20 * math.ceil(seconds_until(deadline) * 50)
                _set_pragmas(connection, f"busy_timeout={wait}", f"wal_autocheckpoint={_WAL_PAGES}")
            yield connection
            _require_same_files(inodes)
            # SQLAlchemy knows of no transaction that only the driver has used.
            (connection if connection.in_transaction() else connection.connection).commit()

    def _start_checkpoints(self) -> "_CheckpointThread":
        with self._starting:
            if self._checkpoints is None:
                checkpointer = Checkpointer(self._open_connection, self._wal)
                self._checkpoints = _CheckpointThread(checkpointer, self._inodes | _inodes_of(self._wal))
            return self._checkpoints

    def _connect(self, deadline: float) -> Connection:
        """Connect, and record the files' inodes so that a commit can tell whether they have been replaced."""
        connection = super()._connect(deadline)
        connection.info["inodes"] = self._inodes | _inodes_of(self._wal)
        return connection

    def _open_connection(self) -> sqlite3.Connection:
        _require_same_files(self._inodes if self._checkpoints is None else self._checkpoints.inodes)
        connection = sqlite3.connect(f"{self._path.as_uri()}?mode=rw", self._timeout, check_same_thread=False, uri=True)
        try:
            _use_write_ahead_log(connection)
            # The last one reads the database, which opens the write-ahead log.
            for pragma in (*_PRAGMAS, "user_version"):
                connection.execute(f"PRAGMA {pragma}").fetchall()
        except BaseException:
            connection.close()
            raise
        return connection


class _CheckpointThread:
    """A background thread that checkpoints the WAL, so that no commit of decisions has to."""

    def __init__(self, checkpointer: Checkpointer, inodes: _Inodes) -> None:
        self.inodes, self._stopping = inodes, Event()
        self._thread = Thread(target=self._run, args=[checkpointer], name="checkpoints", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self, checkpointer: Checkpointer) -> None:
        """Keep the WAL short until stopped, and flush it into the main file if either has been moved."""
        stopping = rescued = failing = False
        with closing(checkpointer):
            while not stopping:
                stopping = self._stopping.wait(TURN_SECONDS)
                try:
                    if _inodes_unchanged(self.inodes):
                        checkpointer.shrink(WAL_BYTES)
                        rescued = False
                    elif not rescued:
                        # A file was moved or deleted, but both are still open. Copy the whole WAL into the main one.
                        rescued = checkpointer.checkpoint("TRUNCATE") == 0
                    failing = False
                except (sqlite3.Error, OSError) as error:
                    if not failing:
                        _logger.warning("the decision log's write-ahead file cannot be checkpointed: %s", error)
                    failing = True


def _inodes_of(*paths: Path) -> _Inodes:
    return {str(path): path.stat().st_ino for path in paths}


def _inodes_unchanged(inodes: _Inodes) -> bool:
    try:
        # Every commit waits for this, and `Path.stat` takes longer.
        return all(os.stat(path).st_ino == inode for path, inode in inodes.items())  # noqa: PTH116
    except FileNotFoundError:
        return False


def _require_same_files(inodes: _Inodes) -> None:
    """Raise if a file was moved, replaced or deleted. SQLite would go on writing rows that nobody could find."""
    if not _inodes_unchanged(inodes):
        raise OSError("its files were moved, replaced or deleted while in use; put them back")


def _set_pragmas(connection: Connection, *pragmas: str) -> None:
    """Set the pragmas, unless they are the ones last set on this connection."""
    if connection.info.get("pragmas") != pragmas:
        for pragma in pragmas:
            connection.exec_driver_sql(f"PRAGMA {pragma}").close()
        connection.info["pragmas"] = pragmas


def _take_write_lock(connection: Connection, deadline: float) -> None:
    while True:
        try:
            connection.connection.execute("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or not seconds_until(deadline):
                raise
        time.sleep(_RETRY_SECONDS)


def _use_write_ahead_log(connection: sqlite3.Connection, tries: int = 10) -> None:
    """Switch to WAL mode, with retries: if two connections switch a new file at once, SQLite fails one immediately."""
    started = time.monotonic()
    try:
        [(mode,)] = connection.execute("PRAGMA journal_mode=WAL")
    except sqlite3.OperationalError as error:
        if not is_busy(error) or not tries or time.monotonic() - started > _PAUSE_SECONDS:
            raise
        time.sleep(_PAUSE_SECONDS)
        _use_write_ahead_log(connection, tries - 1)
        return
    if mode != "wal":
        raise OSError("SQLite cannot keep a write-ahead log there; put the file on a local disk")
