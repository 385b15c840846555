"""The queries that read decisions in bulk. Each gives a frame of bounded size, and holds the database only for that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, bindparam, case, false, func, literal_column, null, select, true

from breakeven.log.origins import Origin
from breakeven.log.periods import Period
from breakeven.log.storage.bulk import Query, frame_of
from breakeven.log.storage.decision_log import DECISIONS, OUTCOMES, DecisionLog
from breakeven.log.storage.entries import first_id_at
from breakeven.model.context import MOST_SECONDS_AHEAD

# A page ends at whichever comes first. The first one is short, since nothing yet says how long the rows are.
PAGE_ROWS, PAGE_CHARACTERS, FIRST_ROWS = 40_000, 32_000_000, 5000
IDS_AT_ONCE = 2000
# Looking one id up takes as long as reading this many in the index's order.
_LOOK_UP = 10
_TOO_LONG = "-"

# The decision ids between which a scan runs, neither included.
Ends = tuple[str, str]

_decision, _key, _id = DECISIONS.c, DECISIONS.c.decision_id, DECISIONS.c.caller_id
_JOINED = DECISIONS.outerjoin(OUTCOMES, _key == OUTCOMES.c.decision_id)
_FACTS = (
    *_decision["decision_id", "decided_at", "caller_id", "live", "choice", "turned_away", "propensity"],
    _decision.group_value,
    *OUTCOMES.c["label", "taken", "recorded_at"],
)
_other = DECISIONS.alias("other").c
# Answered from the index of ids alone, by looking for a second entry.
_ONE: ColumnElement[int] = literal_column("1")
_SECOND = select(_ONE).where(_other.caller_id == _id).limit(_ONE).offset(_ONE).scalar_subquery()


class Scanner:
    """Reads the decisions that the log had when it was first asked, so that servers cannot keep a scan going."""

    def __init__(self, log: DecisionLog) -> None:
        self._log = log

    def decisions_of(
        self, origin: Origin, period: Period, *, inputs: bool, latest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """One version's, in pages. `decisions` is how many the log has with the caller's id, or null for several.

        Without `inputs`, they are read only for the decisions that have no id, which nothing else tells apart.
        """
        query = select(*_FACTS, case_time(origin.earliest)).select_from(_JOINED).where(*_among(origin, period))
        ends = self._ends(origin, period)
        wanted = _decision.inputs if inputs else case((_id.is_(None), _decision.inputs))
        if latest_first or not self._is_much_of_the_log(origin, ends):
            query = query.add_columns(case((_SECOND.is_(None), _ONE)).label("decisions"))
            yield from self._pages(query, wanted, ends, latest_first)
            return
        for page in self._pages(query, wanted, ends, latest_first):
            hashed = page.with_columns(hash=pl.col("caller_id").hash())
            counted = hashed.join(self._repeated_ids, "hash", "left", maintain_order="left")
            yield counted.drop("hash").with_columns(pl.col("decisions").fill_null(1))

    def decisions_with(self, caller_ids: Sequence[str], origin: Origin) -> pl.DataFrame:
        """The decisions of any model and version, without their documents. Case times are judged as `origin`'s are."""
        query = select(*_FACTS, case_time(origin.earliest), *_decision["model", "version", "checksum"])
        return self._matching(query.select_from(_JOINED), _id, caller_ids).filter(pl.col("decision_id") < self._end)

    def documents_of(self, decision_ids: Sequence[str], *, inputs: bool) -> pl.DataFrame:
        wanted = _decision.inputs if inputs else null()
        return self._matching(select(_key, wanted.label("inputs"), _decision.prediction), _key, decision_ids)

    def count_of_others(self, model: str, version: int, own: Origin | None, period: Period) -> int:
        """The decisions under a name and number that are not those of the version that has them now."""
        numbered = replace(own, checksum=None) if own else Origin(model, version, timed=True)
        made = func.coalesce(_made_by(own), False) if own else false()
        others = *_among(numbered, period), _between(self._ends(numbered, period)), ~made
        return int(self._value(select(func.count()).where(*others)))

    def _pages(
        self, query: Query, inputs: ColumnElement[Any], ends: Ends, latest_first: bool
    ) -> Iterator[pl.DataFrame]:
        """Any row may be long. One that takes more than its share of a page ends it, and the next is the shorter."""
        documents = {"inputs": inputs, "prediction": _decision.prediction}
        query = query.order_by(_key.desc() if latest_first else _key)
        rows = min(FIRST_ROWS, PAGE_ROWS)
        while True:
            longest = PAGE_CHARACTERS // rows if rows > 1 else 2**31 - 1
            columns = (
                case((func.length(own) > longest, _TOO_LONG), else_=own).label(name) for name, own in documents.items()
            )
            whole = frame_of(self._log, query.add_columns(*columns).where(_between(ends)).limit(rows))
            whole = whole.sort("decision_id", descending=latest_first)
            too_long = whole.select(pl.any_horizontal(pl.col(*documents) == _TOO_LONG).arg_true()).to_series()
            if len(page := whole.head(too_long[0]) if len(too_long) else whole):
                yield page
                last = page["decision_id"][-1]
                ends = (ends[0], last) if latest_first else (last, ends[1])
            if len(page) == len(whole) < rows:
                return
            if len(too_long):
                rows = max(rows // 4, 1)
            else:
                longest = page.select(pl.max_horizontal(pl.col(*documents).str.len_bytes().max())).item()
                rows = max(min(PAGE_CHARACTERS // (2 * longest), 8 * rows, PAGE_ROWS), 1)

    @cached_property
    def _end(self) -> str:
        """Just after the latest id."""
        return f"{self._value(select(func.max(_key))) or ''}~"

    def _ends(self, origin: Origin, period: Period) -> Ends:
        """By the server's clock, a period is a range of the index."""
        since, until = (None, None) if origin.timed else (period.since, period.until)
        return first_id_at(since) if since else "", self._end if until is None else min(first_id_at(until), self._end)

    def _is_much_of_the_log(self, origin: Origin, ends: Ends) -> bool:
        """From the indexes alone."""
        indexed = _among(Origin(origin.model, origin.version), Period())
        rows = self._value(select(func.count()).where(*indexed, _between(ends)))
        return self._value(select(_ONE).select_from(DECISIONS).offset(_LOOK_UP * rows).limit(1)) is None

    @cached_property
    def _repeated_ids(self) -> pl.DataFrame:
        """The `hash` of each, with its number of `decisions`. Ids that share a hash are given too many, to no harm."""
        query = select(_id, func.count().label("decisions")).where(_id.is_not(None)).group_by(_id)
        query = query.having(func.count() > 1).order_by(_id).limit(PAGE_ROWS)
        parts, rest = [], query
        while True:
            part = frame_of(self._log, rest)
            parts.append(part.select("decisions", hash=pl.col("caller_id").hash()))
            if len(part) < PAGE_ROWS:
                return pl.concat(parts).group_by("hash").sum()
            rest = query.where(_id > part["caller_id"][-1])

    def _matching(self, query: Query, column: ColumnElement[Any], values: Sequence[str]) -> pl.DataFrame:
        parts = (values[at : at + IDS_AT_ONCE] for at in range(0, max(len(values), 1), IDS_AT_ONCE))
        among = (column.in_(bindparam("among", part, expanding=True)) for part in parts)
        return pl.concat(frame_of(self._log, query.where(each)) for each in among)

    def _value(self, query: Query) -> Any:
        with self._log.reading() as connection:
            return connection.scalar(query)


def case_time(earliest: float | ColumnElement[float]) -> ColumnElement[float]:
    """A decision's own time, or null if it cannot be right. Older logs hold whatever time the caller sent."""
    plausible = _decision.case_time.between(earliest, _decision.decided_at + MOST_SECONDS_AHEAD)
    return case((plausible, _decision.case_time)).label("case_time")


def _made_by(origin: Origin) -> ColumnElement[bool]:
    if origin.checksum is None:
        return true()
    unmarked = _decision.checksum.is_(None) & (_decision.decided_at >= origin.created)
    return (_decision.checksum == origin.checksum) | unmarked


def _among(origin: Origin, period: Period) -> list[ColumnElement[bool]]:
    conditions = [_decision.model == origin.model, _decision.version == origin.version, _made_by(origin)]
    time = func.coalesce(case_time(origin.earliest), _decision.decided_at)
    if origin.timed and period.since is not None:
        conditions.append(time >= period.since)
    if origin.timed and period.until is not None:
        conditions.append(time < period.until)
    return conditions


def _between(ends: Ends) -> ColumnElement[bool]:
    """One bound for each end: given two, SQLite may seek by the looser, and read every earlier page again."""
    return (_key > ends[0]) & (_key < ends[1])
