"""Queries that read decisions in bulk. Each covers a bounded part of the log, in a transaction of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, case, false, func, literal_column, null, select, true

from breakeven import progress
from breakeven.log.origins import Origin
from breakeven.log.periods import Period
from breakeven.log.storage.bulk import Query, fetch_frame, fetch_matching, fetch_scalar
from breakeven.log.storage.decision_log import SEARCHED_AT_ONCE, DecisionLog, IdRange, in_range
from breakeven.log.storage.entries import first_id_at, seconds_of_id
from breakeven.log.storage.tables import DECISIONS, OUTCOME_COLUMNS, OUTCOMES, WITH_OUTCOMES
from breakeven.model.context import MOST_SECONDS_AHEAD

# A page ends at whichever comes first. The first one is short, since nothing yet says how long the rows are.
PAGE_ROWS, PAGE_CHARACTERS, FIRST_ROWS = 20_000, 4_000_000, 2000
# Looking up one id costs as much as reading this many in index order.
_LOOK_UP_COST = 10
# The database sends this in place of a JSON document that is too long for its page.
_TOO_LONG = "-"
# "~" sorts after every character of a decision id, so `id + "~"` is an exclusive bound just past that id.
ALL_IDS: IdRange = "", "~"

_decision, _key, _id = DECISIONS.c, DECISIONS.c.decision_id, DECISIONS.c.caller_id
_COLUMNS = (
    *_decision["decision_id", "decided_at", "caller_id", "live", "choice", "turned_away", "propensity"],
    _decision.group_value,
    *OUTCOME_COLUMNS,
)
_other = DECISIONS.alias("other").c
# Answered from the index of ids alone, by looking for a second entry.
_ONE: ColumnElement[int] = literal_column("1")
_SECOND_WITH_SAME_ID = select(_ONE).where(_other.caller_id == _id).limit(_ONE).offset(_ONE).scalar_subquery()


class Scanner:
    """Reads decisions in bulk. It ignores those logged after its first query, so that every scan ends.

    Given an id to `stop_at`, it ignores the decisions after that one instead.
    """

    def __init__(self, log: DecisionLog, stop_at: str | None = None) -> None:
        self._log, self._stop_at = log, stop_at

    def decisions_of(
        self, origin: Origin, period: Period, *, inputs: bool, latest_first: bool = False, within: IdRange = ALL_IDS
    ) -> Iterator[pl.DataFrame]:
        """Yield one version's decisions in pages.

        The column `decisions` counts the decisions that share the row's caller id. Null means that there may be
        several, and that the caller must look them up.
        """
        query = select(*_COLUMNS, _case_time(origin.earliest)).where(*_filters_for(origin, period))
        first, end = self._id_range(origin, period)
        ends = max(first, within[0]), min(end, within[1])
        if ends[0] >= ends[1]:
            return
        # Decisions with no id always need their inputs, since nothing else tells them apart.
        wanted = _decision.inputs if inputs else case((_id.is_(None), _decision.inputs))
        if latest_first or not self._is_much_of_the_log(ends):
            query = query.add_columns(case((_SECOND_WITH_SAME_ID.is_(None), _ONE)).label("decisions"))
            yield from self._pages(origin, query, wanted, ends, latest_first)
            return
        for page in self._pages(origin, query, wanted, ends, latest_first):
            hashes, counts = self._repeated_ids
            hashed = page["caller_id"].hash()
            places = hashes.search_sorted(hashed)
            yield page.with_columns(
                decisions=pl.when(hashes.gather(places) == hashed).then(counts[places]).otherwise(1)
            )

    def decisions_with(self, caller_ids: Sequence[str], origin: Origin) -> pl.DataFrame:
        """Fetch these ids' decisions by any model, without inputs or predictions. `origin` bounds the case times."""
        query = select(*_COLUMNS, _case_time(origin.earliest), *_decision["model", "version", "checksum"])
        decisions = fetch_matching(self._log, query.select_from(WITH_OUTCOMES), _id, caller_ids)
        return decisions.filter(pl.col("decision_id") < self._ends[1])

    def documents_of(self, decision_ids: Sequence[str], *, inputs: bool) -> pl.DataFrame:
        """Fetch the JSON predictions of these decisions, and their inputs if asked."""
        wanted = _decision.inputs if inputs else null()
        return fetch_matching(self._log, select(_key, wanted.label("inputs"), _decision.prediction), _key, decision_ids)

    def last_id(self, origin: Origin) -> str:
        """Return the id of the latest decision that was logged under a version's name and number."""
        return fetch_scalar(self._log, select(func.max(_key)).where(*_indexed_filters(origin))) or ""

    def count_removed(self, model: str, version: int, current: Origin | None, period: Period) -> int:
        """Count the decisions made by removed versions that had this name and number."""
        numbered = replace(current, checksum=None) if current else Origin(model, version, timed=True)
        made = func.coalesce(_checksum_filter(current), False) if current else false()
        query = select(func.count()).where(*_filters_for(numbered, period), ~made)
        ranges = self._log.split_range(_indexed_filters(numbered), self._id_range(numbered, period), SEARCHED_AT_ONCE)
        return sum(fetch_scalar(self._log, query.where(in_range(part))) for part in ranges)

    def _pages(
        self, origin: Origin, query: Query, inputs: ColumnElement[Any], ends: IdRange, latest_first: bool
    ) -> Iterator[pl.DataFrame]:
        """Yield a query's rows in pages of bounded size. An overlong row ends its page and shortens the next."""
        documents = {"inputs": inputs, "prediction": _decision.prediction}
        rows = min(FIRST_ROWS, PAGE_ROWS)
        while ends[0] < ends[1]:
            part = next(self._log.split_range(_indexed_filters(origin), ends, rows, latest_first=latest_first))
            longest = PAGE_CHARACTERS // rows if rows > 1 else 2**31 - 1
            columns = (
                case((func.length(doc) > longest, _TOO_LONG), else_=doc).label(name) for name, doc in documents.items()
            )
            # Without the range in the join, PostgreSQL may read all the outcomes for each page.
            joined = DECISIONS.outerjoin(
                OUTCOMES, (_key == OUTCOMES.c.decision_id) & in_range(part, OUTCOMES.c.decision_id)
            )
            page = fetch_frame(self._log, query.add_columns(*columns).select_from(joined).where(in_range(part)))
            page = page.sort("decision_id", descending=latest_first)
            too_long = page.select(pl.any_horizontal(pl.col(*documents) == _TOO_LONG).arg_true()).to_series()
            if len(too_long):
                unread, page, rows = page["decision_id"][too_long[0]], page.head(too_long[0]), max(rows // 4, 1)
                ends = (ends[0], f"{unread}~") if latest_first else (unread, ends[1])
            else:
                longest = page.select(pl.sum_horizontal(pl.col(*documents).str.len_bytes().max())).item() or 1
                rows = max(min(PAGE_CHARACTERS // (2 * longest), 8 * rows, PAGE_ROWS), 1)
                ends = (ends[0], part[0]) if latest_first else (part[1], ends[1])
            if len(page):
                progress.count(len(page), "decisions read")
                yield page

    @cached_property
    def _ends(self) -> IdRange:
        """The range of the whole log's decision ids, fixed when it is first read."""
        first, last = (fetch_scalar(self._log, select(end(_key))) or first_id_at(0) for end in (func.min, func.max))
        return first, f"{self._stop_at or last}~"

    def _id_range(self, origin: Origin, period: Period) -> IdRange:
        """Return the range of ids to scan. A case with a time of its own can be decided at any time after it."""
        first, end = self._ends
        if period.since:
            first = max(first, first_id_at(period.since - origin.timed * MOST_SECONDS_AHEAD))
        return first, end if origin.timed or period.until is None else min(first_id_at(period.until), end)

    def _is_much_of_the_log(self, ends: IdRange) -> bool:
        """Return whether a range spans so much of the log's time that counting all ids beats looking each one up."""
        part, whole = (seconds_of_id(last) - seconds_of_id(first) for first, last in (ends, self._ends))
        return _LOOK_UP_COST * part > whole

    @cached_property
    def _repeated_ids(self) -> tuple[pl.Series, pl.Series]:
        """The sorted hashes of the repeated ids, and each one's decisions. A collision only causes an extra look-up."""
        repeated = select(_id, func.count().label("decisions")).group_by(_id).having(func.count() > 1)
        part_end = select(_id).order_by(_id).offset(SEARCHED_AT_ONCE).limit(1)
        # The highest hash comes last, so that a search never runs off the end.
        parts, last = [pl.select(decisions=pl.lit(0, pl.Int32), hash=pl.UInt64.max())], ""
        while last is not None:
            end = fetch_scalar(self._log, part_end.where(_id > last))
            part = fetch_frame(self._log, repeated.where(_id > last, true() if end is None else _id <= end))
            parts.append(part.select(pl.col("decisions").cast(pl.Int32), hash=pl.col("caller_id").hash()))
            last = end
        table = pl.concat(parts).sort("hash")
        # Where two ids collide, neither count can be trusted.
        collides = pl.col("hash").eq_missing(pl.col("hash").shift(-1))
        return table["hash"], table.select(pl.when(~collides).then("decisions")).to_series()


def _case_time(earliest: float) -> ColumnElement[float]:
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
    conditions = [*_indexed_filters(origin), _checksum_filter(origin)]
    time = func.coalesce(_case_time(origin.earliest), _decision.decided_at)
    if origin.timed and period.since is not None:
        conditions.append(time >= period.since)
    if origin.timed and period.until is not None:
        conditions.append(time < period.until)
    return conditions


def _indexed_filters(origin: Origin) -> list[ColumnElement[bool]]:
    return [_decision.model == origin.model, _decision.version == origin.version]
