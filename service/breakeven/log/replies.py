"""The log's JSON replies, and how a stored row becomes one. Importing this loads no database library."""

from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from msgspec.json import decode

from breakeven.features.labels import Label
from breakeven.log.periods import format_moment

if TYPE_CHECKING:
    from sqlalchemy import Row


class Notice(TypedDict):
    """A warning in a reply, with a code for programs and a message for people."""

    code: str
    message: str


class KnownOutcome(TypedDict):
    """A decision's recorded outcome. `taken` is the label or action with which the caller overrode the decision."""

    label: Label | None
    taken: NotRequired[str]
    recorded_at: str


class Decision(TypedDict):
    """A logged decision, which also has the fields of the prediction as it was answered. `id` is the caller's own.

    `live` is false if the call named a version that was not live. Where the version explores, `propensity` is the
    probability that the case had of being approved, and `turned_away` is what the policy chose for an explored case.
    `request_id` and `trace_id` identify the request in the server's log.
    """

    decision_id: str
    decided_at: str
    model: str
    version: int
    id: str | int | None
    live: bool
    propensity: float | None
    turned_away: str | None
    request_id: str | None
    trace_id: str | None
    inputs: dict[str, str | float | bool | None]
    outcome: KnownOutcome | None


def as_decision(row: "Row[*tuple[Any, ...]]") -> Decision:
    """Convert a log row to a `Decision`: the prediction as answered, the inputs as sent, and any outcome."""
    prediction = decode(row.prediction)
    return {
        "decision_id": row.decision_id,
        "decided_at": format_moment(row.decided_at),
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
        "outcome": None if row.label is None and row.taken is None else _recorded_outcome(row),
    }


def _recorded_outcome(row: "Row[*tuple[Any, ...]]") -> KnownOutcome:
    outcome: KnownOutcome = {"label": decode(row.label or "null"), "recorded_at": format_moment(row.recorded_at)}
    return outcome if row.taken is None else outcome | {"taken": row.taken}
