"""Read each case's first time, latest values and outcome from its logged decisions, for the history."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.json import decode
from sqlalchemy import Connection

from breakeven.features.formulas.values import text_value
from breakeven.history.windows import APPROVED, STOPPED
from breakeven.log.history.store import Store, Stored

_PAGE_ROWS = 2000


class Identified(Protocol):
    """A decision, as a log's entry or as a row."""

    @property
    def decision_id(self) -> str: ...
    @property
    def caller_id(self) -> str | None: ...
    @property
    def case_key(self) -> int | None: ...


class Decided(NamedTuple):
    """One decision with its outcome. `inputs` is None unless it was asked for."""

    decision_id: str
    caller_id: str | None
    case_key: int | None
    model: str
    live: bool | None
    decided_at: float
    time: float
    group_value: str | None
    choice: str
    label: str | None
    taken: str | None
    withdrawn: bool | None
    recorded_at: float | None
    inputs: str | None

    @property
    def is_live(self) -> bool:
        return self.live is None or bool(self.live)


def case_of(store: Store, decision: Identified) -> int:
    """The history's id of a decision's case: from the caller's id, or else the one that it was entered under."""
    if decision.caller_id is not None:
        return store.hasher.case(store.model, decision.caller_id)
    return decision.case_key or store.hasher.case(store.model, f"\t{decision.decision_id}")


def decisions_by_case(
    store: Store, connection: Connection, decisions: Collection[Identified], *, inputs: bool = False
) -> dict[int, list[Decided]]:
    """Fetch all the decisions of these decisions' cases, each case's in order."""
    named = {"caller_id": [d.caller_id for d in decisions if d.caller_id is not None]}
    named["decision_id"] = [d.decision_id for d in decisions if d.caller_id is None]
    execute_in, cases = store.log.database.execute_in, dict[int, list[Decided]]()
    found = (
        row
        for key, ids in named.items()
        for row in execute_in(connection, f"{_select(inputs)} {key} IN ({{}})", [*set(ids)])
    )
    for decided in sorted(map(Decided._make, found), key=lambda decided: decided.decision_id):
        if decided.model == store.model:
            cases.setdefault(case_of(store, decided), []).append(decided)
    return cases


def decisions_of(store: Store, version: int, *, inputs: bool = False) -> Iterator[list[Decided]]:
    """Yield a version's live decisions in pages, the latest first."""
    query = f"{_select(inputs)} model = ? AND version = ? AND decision_id < ? ORDER BY decision_id DESC LIMIT ?"
    last = "~"
    while True:
        with store.log.reading() as connection:
            rows = store.log.database.execute(connection, query, (store.model, version, last, _PAGE_ROWS))
        if live := [decided for decided in map(Decided._make, rows) if decided.is_live]:
            yield live
        if len(rows) < _PAGE_ROWS:
            return
        last = rows[-1][0]


def outcome_of(decisions: Sequence[Decided], approving: Collection[str]) -> float:
    """A case's outcome as an entry holds it: its latest label, or else whether it went ahead."""
    reported = sorted((d for d in decisions if d.recorded_at is not None), key=lambda d: d.recorded_at or 0)
    if any(decided.withdrawn for decided in reported):
        return STOPPED
    if labels := [decided.label for decided in reported if decided.label is not None]:
        return text_value(decode(labels[-1]))
    if taken := [decided.taken for decided in reported if decided.taken is not None and decided.is_live]:
        return APPROVED if taken[-1] in approving else STOPPED
    return APPROVED if any(decided.is_live and decided.choice in approving for decided in decisions) else math.nan


def settle(store: Store, connection: Connection, decisions: Collection[Identified], approving: Collection[str]) -> None:
    """Recompute the history's outcome for these decisions' cases from the log, as this transaction sees it."""

    def outcomes(known: dict[int, Stored]) -> dict[int, float]:
        cases = decisions_by_case(store, connection, decisions) if known else {}
        found = {case: outcome_of(cases.get(case, ()), approving) for case in known}
        # A backfilled label has no decision, and stands until the case gets another or is withdrawn.
        labelled = {case for case, stored in known.items() if math.isfinite(stored.outcome)}
        return {
            c: new
            for c, new in found.items()
            if c not in labelled or math.isfinite(new) or any(d.withdrawn for d in cases.get(c, ()))
        }

    store.set_outcomes(connection, list({case_of(store, decision) for decision in decisions}), outcomes)


def sent_values(decisions: Iterable[Decided]) -> list[dict[str, Any]]:
    return decode(f"[{','.join(decided.inputs or '{}' for decided in decisions)}]", type=list[dict[str, Any]])


def _select(inputs: bool) -> str:
    return (
        "SELECT decision_id, caller_id, case_key, model, live, decided_at, COALESCE(case_time, decided_at), "
        f"group_value, choice, label, taken, withdrawn, recorded_at, {'inputs' if inputs else 'NULL'} "
        "FROM decisions LEFT JOIN outcomes USING (decision_id) WHERE"
    )
