"""Migrate the log's tables to this release's schema."""

import time
from pathlib import Path

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from breakeven.errors import DamagedError, UnavailableError

# Servers that start together take turns. PostgreSQL's lock is named by any number that they all share.
_LOCKS = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(7093858233)"}
# On PostgreSQL, decisions queue behind a migration that waits for a reader. So it waits briefly, and tries again.
_LOCK_TIMEOUT, _LOCK_NOT_AVAILABLE, _PAUSE_SECONDS = "SET LOCAL lock_timeout = '200ms'", "55P03", 1
# Less than the minute that the whole transaction has, so that the error can name the cause.
RETRY_SECONDS = 45


def migrate(connection: Connection) -> None:
    """Apply pending migrations in the caller's transaction, so that an interrupted one leaves nothing behind."""
    folder = Path(__file__).parent / "migrations"
    scripts = ScriptDirectory(folder, version_locations=[folder])
    context = MigrationContext.configure(connection, opts={"version_table": "breakeven_migrations"})
    if context.get_current_revision() == scripts.get_current_head():
        return
    connection.exec_driver_sql(_LOCKS[connection.dialect.name])
    current = context.get_current_revision()
    if current not in (None, *(script.revision for script in scripts.walk_revisions())):
        raise DamagedError(f"the decision log is in format {current}, which is newer than this release; upgrade")
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(_LOCK_TIMEOUT)
    deadline = time.monotonic() + RETRY_SECONDS
    while time.monotonic() < deadline:
        try:
            # Rolling back to the savepoint frees the tables that were locked so far.
            with connection.begin_nested(), Operations.context(context):
                for script in reversed(list(scripts.iterate_revisions("head", current))):
                    script.module.upgrade()
                context.stamp(scripts, "head")
            return
        except OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
        time.sleep(_PAUSE_SECONDS)
    raise UnavailableError(
        "the decision log's tables need an upgrade, but another session keeps a transaction open on them; "
        "end it, and try again"
    )
