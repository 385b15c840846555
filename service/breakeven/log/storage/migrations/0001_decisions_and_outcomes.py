"""Create the tables of decisions and outcomes."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    # Ids are ordered by their bytes, whatever the database's locale.
    key = Text().with_variant(Text(collation="C"), "postgresql")
    op.create_table(
        "decisions",
        Column("decision_id", key, primary_key=True),
        Column("decided_at", Double, nullable=False),
        Column("model", Text, nullable=False),
        Column("version", Integer, nullable=False),
        Column("caller_id", Text),
        Column("choice", Text, nullable=False),
        Column("inputs", Text, nullable=False),
        Column("prediction", Text, nullable=False),
    )
    op.create_index("decisions_by_version", "decisions", ["model", "version", "decision_id"])
    given = text("caller_id IS NOT NULL")
    op.create_index("decisions_by_caller", "decisions", ["caller_id"], sqlite_where=given, postgresql_where=given)
    op.create_table(
        "outcomes",
        Column("decision_id", key, ForeignKey("decisions.decision_id", ondelete="CASCADE"), primary_key=True),
        Column("label", Text, nullable=False),
        Column("recorded_at", Double, nullable=False),
    )
