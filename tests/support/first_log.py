"""The log that the first release wrote, in its own tables, on either database."""

import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

from alembic.migration import MigrationContext
from alembic.operations import Operations

from breakeven.log.storage.decision_log import _open_database

RELEASED = Path(__file__).parents[1] / "released" / "format-1"


def first_log(location, change="", dump="log.sql"):
    """Gives its rows by table, after the SQL in `change`."""
    with closing(sqlite3.connect(":memory:")) as released:
        released.executescript((RELEASED / dump).read_text() + change)
        rows = {name: sorted(released.execute(f"SELECT * FROM {name}")) for name in ("decisions", "outcomes")}
    with closing(_open_database(location, 60, create=True)) as database, database.transaction() as connection:
        with Operations.context(MigrationContext.configure(connection)):
            import_module("breakeven.log.storage.migrations.0001_decisions_and_outcomes").upgrade()
        connection.exec_driver_sql("CREATE TABLE breakeven_migrations (version_num VARCHAR(32) PRIMARY KEY)")
        for name, own in {**rows, "breakeven_migrations": [("0001",)]}.items():
            for row in own:
                marks = ",".join([database.placeholder] * len(row))
                connection.exec_driver_sql(f"INSERT INTO {name} VALUES ({marks})", row)
    return rows
