"""The conditions by which `/decisions` picks decisions."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, or_

from breakeven.log.storage.entries import first_id_at
from breakeven.log.storage.tables import DECISIONS, OUTCOMES


class DecisionFilter(NamedTuple):
    """What to look for. `before` is a decision id, and `since` a Unix time."""

    caller_id: str | None = None
    model: str | None = None
    action: str | None = None
    open: bool = False
    before: str | None = None
    since: float | None = None

    def id_range(self) -> tuple[str, str]:
        """Return the lowest decision id to look at, and the one to stop before."""
        return first_id_at(self.since or 0), self.before or "~"

    def conditions(self) -> list[ColumnElement[bool]]:
        """Return the SQL conditions on decisions joined with their outcomes, apart from the range of ids."""
        wanted = {"caller_id": self.caller_id, "model": self.model, "choice": self.action}
        conditions = [DECISIONS.c[name] == value for name, value in wanted.items() if value is not None]
        return [*conditions, *_open_case()] if self.open else conditions


def _open_case() -> list[ColumnElement[bool]]:
    """Match the last live decision of each case that has no label, no `taken` and no withdrawal."""
    other, outcome = DECISIONS.alias("other"), OUTCOMES.alias("other_outcome")
    own_is_closed, other_is_closed = (
        or_(columns.label.is_not(None), columns.taken.is_not(None), columns.withdrawn.is_(True))
        for columns in (OUTCOMES.c, outcome.c)
    )
    closed_or_decided_again = exists().where(
        other.c.caller_id == DECISIONS.c.caller_id,
        # Appending "" stops SQLite from choosing the index on `model` over the one on `caller_id`.
        other.c.model.concat("") == DECISIONS.c.model,
        or_(other_is_closed, other.c.live.is_not(False) & (other.c.decision_id > DECISIONS.c.decision_id)),
    )
    joined = other.outerjoin(outcome, other.c.decision_id == outcome.c.decision_id)
    return [DECISIONS.c.live.is_not(False), ~own_is_closed, ~closed_or_decided_again.select_from(joined)]
