"""Queries that read decisions in bulk. Each returns a frame of bounded size, in a transaction of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, bindparam, case, false, func, literal_column, null, select, true

from breakeven.log.origins import Origin
from breakeven.log.periods import Period
from breakeven.log.storage.bulk import Query, fetch_frame
from breakeven.log.storage.decision_log import DECISIONS, OUTCOMES, WITH_OUTCOMES, DecisionLog
from breakeven.log.storage.entries import first_id_at
from breakeven.model.context import MOST_SECONDS_AHEAD

# A page ends at whichever comes first. The first one is short, since nothing yet says how long the rows are.
PAGE_ROWS, PAGE_CHARACTERS, FIRST_ROWS = 40_000, 32_000_000, 5000
IDS_AT_ONCE = 2000
# Looking one id up takes as long as reading this many in the index's order.
_LOOK_UP = 10
_TOO_LONG = "-"

# The exclusive bounds of the decision ids that a scan covers.
IdRange = tuple[str, str]

_decision, _key, _id = DECISIONS.c, DECISIONS.c.decision_id, DECISIONS.c.caller_id
_COLUMNS = (
    *_decision["decision_id", "decided_at", "caller_id", "live", "choice", "turned_away", "propensity"],
    _decision.group_value,
    *OUTCOMES.c["label", "taken", "recorded_at"],
)
_other = DECISIONS.alias("other").c
# Answered from the index of ids alone, by looking for a second entry.
_ONE: ColumnElement[int] = literal_column("1")
_SECOND_WITH_SAME_ID = select(_ONE).where(_other.caller_id == _id).limit(_ONE).offset(_ONE).scalar_subquery()


class Scanner:
    """Reads decisions in bulk. It ignores those logged after its first query, so that every scan ends."""

    def __init__(self, log: DecisionLog) -> None:
        self._log = log

    def decisions_of(
        self, origin: Origin, period: Period, *, inputs: bool, latest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield one version's decisions in pages. `decisions` counts those with the same id, or is null for several."""
        query = select(*_COLUMNS, case_time(origin.earliest)).select_from(WITH_OUTCOMES)
        query, ends = query.where(*_filters_for(origin, period)), self._id_range(origin, period)
        # Decisions with no id always need their inputs, since nothing else tells them apart.
        wanted = _decision.inputs if inputs else case((_id.is_(None), _decision.inputs))
        if latest_first or not self._is_much_of_the_log(origin, ends):
            query = query.add_columns(case((_SECOND_WITH_SAME_ID.is_(None), _ONE)).label("decisions"))
            yield from self._pages(query, wanted, ends, latest_first)
            return
        for page in self._pages(query, wanted, ends, latest_first):
            hashed = page.with_columns(hash=pl.col("caller_id").hash())
            counted = hashed.join(self._repeated_ids, "hash", "left", maintain_order="left")
            yield counted.drop("hash").with_columns(pl.col("decisions").fill_null(1))

    def decisions_with(self, caller_ids: Sequence[str], origin: Origin) -> pl.DataFrame:
        """Fetch these ids' decisions by any model, without inputs or predictions. `origin` bounds the case times."""
        query = select(*_COLUMNS, case_time(origin.earliest), *_decision["model", "version", "checksum"])
        decisions = self._fetch_matching(query.select_from(WITH_OUTCOMES), _id, caller_ids)
        return decisions.filter(pl.col("decision_id") < self._end)

    def documents_of(self, decision_ids: Sequence[str], *, inputs: bool) -> pl.DataFrame:
        """Fetch the JSON predictions of these decisions, and their inputs if asked."""
        wanted = _decision.inputs if inputs else null()
        return self._fetch_matching(select(_key, wanted.label("inputs"), _decision.prediction), _key, decision_ids)

    def count_removed(self, model: str, version: int, current: Origin | None, period: Period) -> int:
        """Count the decisions made by removed versions that had this name and number."""
        numbered = replace(current, checksum=None) if current else Origin(model, version, timed=True)
        made = func.coalesce(_checksum_filter(current), False) if current else false()
        others = *_filters_for(numbered, period), _between(self._id_range(numbered, period)), ~made
        return int(self._fetch_scalar(select(func.count()).where(*others)))

    def _pages(
        self, query: Query, inputs: ColumnElement[Any], ends: IdRange, latest_first: bool
    ) -> Iterator[pl.DataFrame]:
        """Yield a query's rows in pages of bounded size. An overlong row ends its page and shortens the next."""
        documents = {"inputs": inputs, "prediction": _decision.prediction}
        query = query.order_by(_key.desc() if latest_first else _key)
        rows = min(FIRST_ROWS, PAGE_ROWS)
        while True:
            longest = PAGE_CHARACTERS // rows if rows > 1 else 2**31 - 1
            columns = (
                case((func.length(doc) > longest, _TOO_LONG), else_=doc).label(name) for name, doc in documents.items()
            )
            fetched = fetch_frame(self._log, query.add_columns(*columns).where(_between(ends)).limit(rows))
            fetched = fetched.sort("decision_id", descending=latest_first)
            too_long = fetched.select(pl.any_horizontal(pl.col(*documents) == _TOO_LONG).arg_true()).to_series()
            if len(page := fetched.head(too_long[0]) if len(too_long) else fetched):
                yield page
                last = page["decision_id"][-1]
                ends = (ends[0], last) if latest_first else (last, ends[1])
            if len(page) == len(fetched) < rows:
                return
            if len(too_long):
                rows = max(rows // 4, 1)
            else:
                longest = page.select(pl.max_horizontal(pl.col(*documents).str.len_bytes().max())).item()
                rows = max(min(PAGE_CHARACTERS // (2 * longest), 8 * rows, PAGE_ROWS), 1)

    @cached_property
    def _end(self) -> str:
        """An exclusive upper bound on the decision ids, fixed when it is first read."""
        return f"{self._fetch_scalar(select(func.max(_key))) or ''}~"

    def _id_range(self, origin: Origin, period: Period) -> IdRange:
        """Return the range of ids to scan. A period narrows it only if cases are timed by the server's clock."""
        since, until = (None, None) if origin.timed else (period.since, period.until)
        return first_id_at(since) if since else "", self._end if until is None else min(first_id_at(until), self._end)

    def _is_much_of_the_log(self, origin: Origin, ends: IdRange) -> bool:
        """Return whether the scan covers so much of the log that counting all ids beats looking each one up."""
        indexed = _filters_for(Origin(origin.model, origin.version), Period())
        rows = self._fetch_scalar(select(func.count()).where(*indexed, _between(ends)))
        return self._fetch_scalar(select(_ONE).select_from(DECISIONS).offset(_LOOK_UP * rows).limit(1)) is None

    @cached_property
    def _repeated_ids(self) -> pl.DataFrame:
        """The `hash` and number of `decisions` of each repeated caller id. A collision only causes an extra look-up."""
        query = select(_id, func.count().label("decisions")).where(_id.is_not(None)).group_by(_id)
        query = query.having(func.count() > 1).order_by(_id).limit(PAGE_ROWS)
        parts, rest = [], query
        while True:
            part = fetch_frame(self._log, rest)
            parts.append(part.select("decisions", hash=pl.col("caller_id").hash()))
            if len(part) < PAGE_ROWS:
                return pl.concat(parts).group_by("hash").sum()
            rest = query.where(_id > part["caller_id"][-1])

    def _fetch_matching(self, query: Query, column: ColumnElement[Any], values: Sequence[str]) -> pl.DataFrame:
        parts = (values[start : start + IDS_AT_ONCE] for start in range(0, max(len(values), 1), IDS_AT_ONCE))
        conditions = (column.in_(bindparam("among", part, expanding=True)) for part in parts)
        return pl.concat(fetch_frame(self._log, query.where(condition)) for condition in conditions)

    def _fetch_scalar(self, query: Query) -> Any:
        with self._log.reading() as connection:
            return connection.scalar(query)


def case_time(earliest: float | ColumnElement[float]) -> ColumnElement[float]:
    """Build SQL for a case's own time, null if implausible. Older logs hold whatever time the caller sent."""
    plausible = _decision.case_time.between(earliest, _decision.decided_at + MOST_SECONDS_AHEAD)
    return case((plausible, _decision.case_time)).label("case_time")


def _checksum_filter(origin: Origin) -> ColumnElement[bool]:
    """Match decisions with the version's checksum, and those with none that were made since it was created."""
    if origin.checksum is None:
        return true()
    unmarked = _decision.checksum.is_(None) & (_decision.decided_at >= origin.created)
    return (_decision.checksum == origin.checksum) | unmarked


def _filters_for(origin: Origin, period: Period) -> list[ColumnElement[bool]]:
    """Return the SQL conditions for one version's decisions and, if its cases carry times, for the period."""
    conditions = [_decision.model == origin.model, _decision.version == origin.version, _checksum_filter(origin)]
    time = func.coalesce(case_time(origin.earliest), _decision.decided_at)
    if origin.timed and period.since is not None:
        conditions.append(time >= period.since)
    if origin.timed and period.until is not None:
        conditions.append(time < period.until)
    return conditions


def _between(ends: IdRange) -> ColumnElement[bool]:
    """Filter ids with one bound at each end. Given two, SQLite may seek by the looser and reread earlier pages."""
    return (_key > ends[0]) & (_key < ends[1])
