"""Copy SQLite's write-ahead log (WAL) into its main file and shrink it, without holding up writers.

SQLite's automatic checkpoint runs inside a commit, and is as long as the backlog that a reader has left. Its blocking
checkpoints hold the write lock while they wait for readers. So the copying is done here first, with no lock, and the
lock is taken only for the last few pages.
"""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

# The longest that a checkpoint waits for readers while it holds the write lock.
LOCK_SECONDS = 0.2
# Copying this many pages (32 MB) takes about a tenth of a second, so it may be done under the lock.
_SMALL_BACKLOG = 8000
# The file is cut under the lock too, and a file system takes about as long to free this much.
_LARGEST_CUT = 128 * 2**20

Connect = Callable[[], sqlite3.Connection]


class Checkpointer:
    """Checkpoints and shrinks a SQLite database's WAL. It holds two connections until it is closed."""

    def __init__(self, connect: Connect, wal: Path) -> None:
        with ExitStack() as stack:
            self._writer, self._reader = (stack.enter_context(closing(connect())) for _ in range(2))
            self._writer.execute(f"PRAGMA busy_timeout={int(LOCK_SECONDS * 1000)}")
            self.close = stack.pop_all().close
        self.wal, self._copied = wal, 0

    def shrink(self, size: int) -> bool:
        """Take one step towards a WAL of at most `size` bytes, and say whether it is that small."""
        if self.wal.stat().st_size <= size:
            return True
        if not self.catch_up():
            return False
        limit = max(size, self.wal.stat().st_size - _LARGEST_CUT)
        if limit == 0:
            return self.checkpoint("TRUNCATE") == 0
        if self.checkpoint("RESTART") == 0:
            # The next commit starts the WAL again, and cuts it to the limit of the connection that makes that commit.
            self._writer.execute(f"PRAGMA journal_size_limit={limit}")
            try:
                touch(self._writer)
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
        return False

    def catch_up(self) -> bool:
        """Checkpoint without the write lock. Return whether little is left and no long reader is in the way."""
        copied_before = self._copied
        # The first pass may be long, and the second copies what was written meanwhile.
        for _ in range(2):
            # Before SQLite 3.51.3, a checkpoint can lose pages if a commit restarts the WAL just as it begins.
            # An open read transaction rules that out.
            begin_reading(self._reader)
            try:
                backlog = self.checkpoint("PASSIVE")
            finally:
                self._reader.rollback()
        return backlog is not None and backlog <= (_SMALL_BACKLOG if self._copied != copied_before else 0)

    def checkpoint(self, mode: str) -> int | None:
        """Run a checkpoint, and return how many pages it left uncopied, or None if it could not get its locks."""
        busy, pages, copied = self._writer.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        if busy:
            return None
        self._copied = copied
        return int(pages - copied)


def begin_reading(connection: sqlite3.Connection) -> None:
    """Open a read transaction. Until it ends, no later commit is copied to the main file or dropped from the WAL."""
    connection.execute("BEGIN")
    connection.execute("PRAGMA user_version").fetchall()


def touch(connection: sqlite3.Connection) -> None:
    """Commit a write that changes nothing, by storing the header's `user_version` again."""
    [(version,)] = connection.execute("PRAGMA user_version")
    connection.execute(f"PRAGMA user_version={version}")


def is_busy(error: sqlite3.Error) -> bool:
    """Whether another connection held a lock that was needed. The low byte is the primary result code."""
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
