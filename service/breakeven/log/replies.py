"""The log's JSON replies, and how a stored row becomes one. Importing this loads no database library."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

from msgspec.json import decode

from breakeven.features.labels import Label
from breakeven.log.periods import format_moment

if TYPE_CHECKING:
    from sqlalchemy import Row

    LogRow = Row[*tuple[Any, ...]]


class ListSize(TypedDict):
    """A list's name, and its number of entries that have not expired."""

    name: str
    entries: int


class ListChange(ListSize):
    """How many values were new to a list and how many left it, and its size now."""

    added: int
    removed: int


class ListEntry(TypedDict):
    value: str
    expires: str | None


class ListPage(ListSize):
    """A list's size, and some of its entries in the order of their values."""

    values: list[ListEntry]


class Notice(TypedDict):
    """A warning in a reply, with a code for programs and a message for people."""

    code: str
    message: str


class Withheld(StrEnum):
    """Why the outcomes cannot support a figure. A table shows this in the figure's place."""

    YOUNG = "too early"
    NO_OUTCOMES = "no outcomes"
    FEW = "too few outcomes"
    ONE_CLASS = "one outcome only"
    UNREPORTED = "none reported"
    MISSING = "outcomes missing"
    DECLINES = "declines unknown"
    UNEXPLORED = "none explored"
    # Beside an audit, the word "biased" would be read as unfair.
    UNEVEN = "uneven outcomes"


WITHHELD_BECAUSE = {
    Withheld.YOUNG: "the cases are younger than the label delay. Bad news comes sooner than good, so none counts yet",
    Withheld.NO_OUTCOMES: "no case that is old enough to count has an outcome",
    Withheld.FEW: "there are too few outcomes of cases that are old enough to count",
    Withheld.ONE_CLASS: "many outcomes are missing, and the rest are all alike",
    Withheld.UNREPORTED: "outcomes have stopped being reported, so the assumed ones cannot be trusted",
    Withheld.MISSING: "over a tenth of the outcomes are missing, and the rest may not stand for them",
    Withheld.DECLINES: "declined cases have no outcomes, so nothing shows what declining them cost",
    Withheld.UNEXPLORED: "exploration has drawn none of the declined cases, so nothing stands for them",
    Withheld.UNEVEN: "some choices get an outcome less often than others, so the known ones do not stand for the rest",
}


class KnownOutcome(TypedDict):
    """A recorded outcome. `taken` is how the caller overrode the decision, or how its review ended."""

    label: Label | None
    taken: NotRequired[str]
    withdrawn: NotRequired[bool]
    source: NotRequired[str]
    recorded_at: str


class Decision(TypedDict):
    """A logged decision, which also has the fields of the prediction as it was answered. `id` is the caller's own.

    `live` is false if the call named a version that was not live. Where the version explores, `propensity` is the
    probability that the case had of not being declined, and `turned_away` is what the policy chose for an explored
    case. `request_id` and `trace_id` identify the request in the server's log. `outcome` is what now stands, and
    `outcome_history` all that was reported, the oldest first.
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
    outcome_history: list[KnownOutcome]


def as_decision(row: "LogRow", history: Sequence["LogRow"]) -> Decision:
    """Convert a log row to a `Decision`: the prediction as answered, the inputs as sent, and any outcome."""
    prediction = decode(row.prediction)
    outcome = _recorded_outcome(row) if row.label or row.taken is not None or row.withdrawn else None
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
        "outcome": outcome,
        # An outcome from before schema 0004 has no history but itself.
        "outcome_history": [*map(_recorded_outcome, history)] or ([outcome] if outcome else []),
    }


def _recorded_outcome(row: "LogRow") -> KnownOutcome:
    optional = {
        name: value for name in ("taken", "withdrawn", "source") if (value := row._mapping.get(name)) is not None
    }
    label, recorded_at = decode(row.label or "null"), format_moment(row.recorded_at)
    return cast(KnownOutcome, {"label": label, **optional, "recorded_at": recorded_at})
