"""Bring a database's tables up to this release."""

from pathlib import Path

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from breakeven.errors import DamagedError

# Servers that start together take turns. PostgreSQL's lock is named by any number that they all share.
_LOCKS = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(7093858233)"}


def migrate(connection: Connection) -> None:
    """All in the caller's transaction, so a migration that is cut short leaves nothing behind."""
    folder = Path(__file__).parent / "migrations"
    scripts = ScriptDirectory(folder, version_locations=[folder])
    context = MigrationContext.configure(connection, opts={"version_table": "breakeven_migrations"})
    if context.get_current_revision() == scripts.get_current_head():
        return
    connection.exec_driver_sql(_LOCKS[connection.dialect.name])
    current = context.get_current_revision()
    if current not in (None, *(script.revision for script in scripts.walk_revisions())):
        raise DamagedError(f"the decision log is in format {current}, which is newer than this release; upgrade")
    with Operations.context(context):
        for script in reversed(list(scripts.iterate_revisions("head", current))):
            script.module.upgrade()
    context.stamp(scripts, "head")
