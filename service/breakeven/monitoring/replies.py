"""What the log and the figures on it answer with. Importing this loads no database library."""

from typing import TypedDict

from breakeven.features.labels import Label

Inputs = dict[str, str | float | bool | None]


class Notice(TypedDict):
    code: str
    message: str


class KnownOutcome(TypedDict):
    label: Label
    recorded_at: str


class Decision(TypedDict):
    """With the fields of the prediction as it was answered. `id` is the caller's own."""

    decision_id: str
    decided_at: str
    model: str
    version: int
    id: str | int | None
    inputs: Inputs
    outcome: KnownOutcome | None
