"""Keep every outcome that is recorded, and let a case be withdrawn."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Identity, Integer, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("outcomes", Column("withdrawn", Boolean))
    key = Text().with_variant(Text(collation="C"), "postgresql")
    # Earlier outcomes are not copied here, since that would hold the lock for as long as the log is large.
    op.create_table(
        "outcome_history",
        Column("entry", BigInteger().with_variant(Integer, "sqlite"), Identity(), primary_key=True),
        Column("decision_id", key, ForeignKey("decisions.decision_id", ondelete="CASCADE"), nullable=False),
        Column("label", Text),
        Column("taken", Text),
        Column("withdrawn", Boolean),
        Column("source", Text),
        Column("recorded_at", Double, nullable=False),
    )
    op.create_index("outcome_history_by_decision", "outcome_history", ["decision_id"])
