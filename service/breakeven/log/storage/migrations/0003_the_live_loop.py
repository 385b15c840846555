"""Add what counting by case, exploration, overrides, idempotency keys and tracing need."""

import secrets

from alembic import op
from sqlalchemy import Boolean, Column, Double, LargeBinary, Text, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for column in (
        Column("live", Boolean),
        Column("case_time", Double),
        Column("group_value", Text),
        Column("propensity", Double),
        Column("turned_away", Text),
        Column("idempotency_key", Text),
        Column("request_id", Text),
        Column("trace_id", Text),
    ):
        op.add_column("decisions", column)
    # A blank id names no case.
    op.execute("UPDATE decisions SET caller_id = NULL WHERE caller_id = ''")
    given = text("group_value IS NOT NULL")
    op.create_index("decisions_by_group", "decisions", ["group_value"], sqlite_where=given, postgresql_where=given)
    with op.batch_alter_table("outcomes") as outcomes:
        outcomes.add_column(Column("taken", Text))
        # A case that the caller declined after all will never have a label.
        outcomes.alter_column("label", nullable=True)
    key = Text().with_variant(Text(collation="C"), "postgresql")
    op.create_table(
        "answers",
        Column("model", key, primary_key=True),
        Column("idempotency_key", key, primary_key=True),
        Column("request_digest", LargeBinary, nullable=False),
        Column("decision_id", Text, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    # In the log, since that is what all the workers and versions that explore have in common.
    table = op.create_table("secrets", Column("name", Text, primary_key=True), Column("value", Text, nullable=False))
    op.bulk_insert(table, [{"name": "exploration", "value": secrets.token_hex(32)}])
