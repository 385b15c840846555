"""Add the history that windows read, and the lists that rules read."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, UniqueConstraint, column, table

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("decisions", Column("case_key", BigInteger))
    key = Text().with_variant(Text(collation="C"), "postgresql")

    def hash_as_key() -> Column[int]:
        # On SQLite this makes it the row's own id, so that the table needs no index.
        return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False)

    op.create_table(
        "history_streams",
        hash_as_key(),
        Column("model", key, nullable=False),
        Column("digest", BigInteger, nullable=False),
        Column("definition", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("used_at", Double, nullable=False),
        Column("filled_at", Double),
        UniqueConstraint("model", "digest"),
    )
    op.create_table(
        "history_spans",
        Column("model", key, primary_key=True),
        Column("field", key, primary_key=True),
        Column("first_time", Double, nullable=False),
        Column("last_time", Double, nullable=False),
    )
    op.create_table(
        "history_cases",
        hash_as_key(),
        Column("model", Text, nullable=False),
        Column("time", Double, nullable=False),
        Column("arrival", Double, nullable=False),
        Column("outcome", Double),
        Column("reported", Boolean, nullable=False),
        Column("group_key", BigInteger),
        Column("stream_keys", LargeBinary, nullable=False),
        Column("fields", LargeBinary),
    )
    op.create_table(
        "history_pages",
        hash_as_key(),
        Column("stream", BigInteger, nullable=False),
        Column("newest", Double, nullable=False),
        Column("directory", BigInteger, nullable=False),
        Column("entries", LargeBinary, nullable=False),
    )
    op.create_table("lists", Column("name", key, primary_key=True))
    op.create_table(
        "list_entries",
        Column("name", key, primary_key=True),
        Column("value", key, primary_key=True),
        Column("expires_at", Double),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(
        table("secrets", column("name"), column("value")), [{"name": "history", "value": secrets.token_hex(32)}]
    )
