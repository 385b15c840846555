"""The tables of decisions and outcomes, as queries name them. The migrations define them."""

from typing import Any

from sqlalchemy import Boolean, Row, TableClause, column, table

from breakeven.log.storage.entries import Entry, OutcomeEntry

LogRow = Row[*tuple[Any, ...]]


def _table(name: str, *columns: str) -> TableClause:
    return table(name, *(column(field, Boolean if field in ("live", "withdrawn") else None) for field in columns))


DECISIONS = _table("decisions", *Entry._fields)
# Each decision's outcome as it now stands. `taken` is null where it is the decision's own choice.
OUTCOMES = _table("outcomes", "decision_id", "label", "taken", "withdrawn", "recorded_at")
# Every outcome as it was reported. The database adds the column `entry`, which numbers them in order.
OUTCOME_HISTORY = _table("outcome_history", *OutcomeEntry._fields, "recorded_at")
SECRETS = _table("secrets", "name", "value")

OUTCOME_COLUMNS = OUTCOMES.c["label", "taken", "withdrawn", "recorded_at"]
WITH_OUTCOMES = DECISIONS.outerjoin(OUTCOMES, DECISIONS.c.decision_id == OUTCOMES.c.decision_id)
