"""A stored row as callers see it. Importing this loads no database library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec.json import decode

from breakeven.log.periods import written
from breakeven.log.replies import Decision, KnownOutcome

if TYPE_CHECKING:
    from sqlalchemy import Row


def as_decision(row: Row[*tuple[Any, ...]]) -> Decision:
    """A decision as it was answered, with its inputs as they were sent, and its outcome if it has one."""
    prediction = decode(row.prediction)
    return {
        "decision_id": row.decision_id,
        "decided_at": written(row.decided_at),
        "model": row.model,
        "version": row.version,
        "id": prediction["id"],
        **prediction,
        "live": row.live is not False,
        "propensity": row.propensity,
        "turned_away": row.turned_away,
        "request_id": row.request_id,
        "trace_id": row.trace_id,
        "inputs": decode(row.inputs),
        "outcome": None if row.label is None and row.taken is None else _outcome(row),
    }


def _outcome(row: Row[*tuple[Any, ...]]) -> KnownOutcome:
    outcome: KnownOutcome = {"label": decode(row.label or "null"), "recorded_at": written(row.recorded_at)}
    return outcome if row.taken is None else outcome | {"taken": row.taken}
