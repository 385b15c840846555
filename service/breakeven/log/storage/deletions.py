"""A random value that every deletion of decisions replaces. It tells servers to drop the sums that they keep."""

import secrets

from sqlalchemy import Connection, select, text

from breakeven.log.storage.tables import SECRETS

DELETION_MARK = select(SECRETS.c.value).where(SECRETS.c.name == "deletion")
_REPLACE = text("INSERT INTO secrets VALUES ('deletion', :mark) ON CONFLICT (name) DO UPDATE SET value = :mark")


def mark_deletion(connection: Connection) -> None:
    """Replace the mark. Call this in the deletion's transaction, and before it, so that two cannot deadlock."""
    connection.execute(_REPLACE, {"mark": secrets.token_hex(16)})
