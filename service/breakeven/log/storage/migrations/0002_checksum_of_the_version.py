"""Tell apart versions that share a name and a number."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # With no default and no index, neither database touches the rows that it already has.
    op.add_column("decisions", Column("checksum", Text))
