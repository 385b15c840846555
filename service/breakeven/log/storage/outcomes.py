"""Write outcomes: append each to the history, and update its decision's current outcome."""

from collections.abc import Sequence

from sqlalchemy import Connection, column, exists, select, table

from breakeven.log.storage.database import Database
from breakeven.log.storage.entries import OutcomeEntry
from breakeven.log.storage.tables import DECISIONS, OUTCOME_HISTORY, OUTCOMES

_UPSERTS = {
    parts: (
        table(OUTCOMES.name, *map(column, ("decision_id", *parts, "recorded_at"))),
        "ON CONFLICT (decision_id) DO UPDATE SET "
        + ", ".join(f"{name} = excluded.{name}" for name in (*parts, "recorded_at")),
    )
    for parts in (("label", "withdrawn"), ("withdrawn",), ("taken",))
}


def append_outcomes(database: Database, now: float, connection: Connection, entries: Sequence[OutcomeEntry]) -> None:
    """Write the entries in order. Those of a decision that was erased meanwhile are dropped, as the erasure would."""
    ids = sorted({entry.decision_id for entry in entries})
    # An outcome from before schema 0004 has no history, so it becomes the first entry. This also takes SQLite's lock.
    has_history = exists().where(OUTCOME_HISTORY.c.decision_id == OUTCOMES.c.decision_id)
    earlier = select(OUTCOMES).where(OUTCOMES.c.decision_id.in_(ids), ~has_history)
    connection.execute(OUTCOME_HISTORY.insert().from_select(OUTCOMES.c.keys(), earlier))
    present = select(*DECISIONS.c["decision_id", "choice"]).where(DECISIONS.c.decision_id.in_(ids))
    choices = {
        row.decision_id: row.choice for row in connection.execute(present.with_for_update(read=True, key_share=True))
    }
    entries = [entry for entry in entries if entry.decision_id in choices]
    database.insert(connection, OUTCOME_HISTORY, [(*entry, now) for entry in entries])

    current: dict[str, dict[str, object]] = {entry.decision_id: {} for entry in entries}
    for entry in entries:
        current[entry.decision_id] |= entry.changes(choices[entry.decision_id])
    for parts, (target, on_conflict) in _UPSERTS.items():
        rows = [
            (decision_id, *map(values.pop, parts), now) for decision_id, values in current.items() if parts[0] in values
        ]
        database.insert(connection, target, rows, on_conflict)
