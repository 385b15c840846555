"""What the log and the figures on it answer with. Importing this loads no database library."""

from typing import NotRequired, TypedDict

from breakeven.features.labels import Label

Inputs = dict[str, str | float | bool | None]


class Notice(TypedDict):
    code: str
    message: str


class KnownOutcome(TypedDict):
    """`taken` is the choice that the caller took in place of the decision."""

    label: Label | None
    taken: NotRequired[str]
    recorded_at: str


class Decision(TypedDict):
    """With the fields of the prediction as it was answered. `id` is the caller's own.

    `live` is false if the call named a version that was not live. Where the version explores, `propensity` is the
    chance that the case had of being let through, and `turned_away` what the policy chose for an explored case.
    `request_id` and `trace_id` are those of the request in the server's log.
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
    inputs: Inputs
    outcome: KnownOutcome | None
