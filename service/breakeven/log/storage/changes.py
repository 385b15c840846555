"""Find out what has changed in the log since a reader last looked. Writers do no extra work to support this.

Rows do not commit in the order of their keys: several servers make decision ids, each by its own clock, and PostgreSQL
numbers an outcome before its transaction ends. So the highest key is not enough. The latest keys are remembered one by
one, and the earlier rows are counted.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl
from sqlalchemy import BigInteger, column, func, select

from breakeven.log.storage.bulk import Query, fetch_frame, fetch_matching, fetch_scalar
from breakeven.log.storage.decision_log import SEARCHED_AT_ONCE, DecisionLog, in_range
from breakeven.log.storage.deletions import DELETION_MARK
from breakeven.log.storage.entries import first_id_at
from breakeven.log.storage.scans import ALL_IDS
from breakeven.log.storage.tables import DECISIONS, OUTCOME_HISTORY

# A row that commits behind more than this many later ones is noticed by the counts, which cannot say which row it is.
REMEMBERED_KEYS = 20_000


class UntracedChangeError(Exception):
    """Any case may have changed: rows were deleted or replaced, or one committed too late to be identified."""


class Changes:
    """Tracks the changes to a log since this object was created. After any error, discard it and create another."""

    def __init__(self, log: DecisionLog) -> None:
        self._log, self._deletion_mark = log, fetch_scalar(log, DELETION_MARK)
        self._decisions = _NewRows(log, select(DECISIONS.c.decision_id), *ALL_IDS)
        # A log that is restored from a backup uses its numbers again, so the time helps to tell entries apart.
        entries = select(column("entry", BigInteger), *OUTCOME_HISTORY.c["decision_id", "recorded_at"])
        self._outcomes = _NewRows(log, entries, 0, 2**63 - 1)

    @property
    def last_decision_id(self) -> str:
        """The highest id seen so far. A reader that went beyond it could count a resubmitted case twice."""
        return str(self._decisions.latest["key"].max() or first_id_at(0))

    def any_deleted(self) -> bool:
        return bool(fetch_scalar(self._log, DELETION_MARK) != self._deletion_mark)

    def touched(self) -> Iterator[pl.DataFrame]:
        """Yield, in pages, all the decisions of each case that has had a decision or an outcome since the last call."""
        if self.any_deleted():
            raise UntracedChangeError
        query = select(*DECISIONS.c["decision_id", "model", "version", "caller_id"])
        for table in (self._decisions, self._outcomes):
            for decision_ids in table.since_last_call():
                yield (new := fetch_matching(self._log, query, DECISIONS.c.decision_id, decision_ids))
                caller_ids = new["caller_id"].drop_nulls().unique().to_list()
                yield fetch_matching(self._log, query, DECISIONS.c.caller_id, caller_ids)


class _NewRows:
    """Follows a table's `rows` by their first column, a key whose values lie between `lowest` and `highest`."""

    def __init__(self, log: DecisionLog, rows: Query, lowest: Any, highest: Any) -> None:
        self._log, self._rows, self._key, self._highest = log, rows, rows.selected_columns[0], highest
        [table] = rows.get_final_froms()
        self._keys, self._counting = select(self._key).select_from(table), select(func.count()).select_from(table)
        # Consecutive ranges of keys with their numbers of rows. The rows from their end on are in `latest`.
        self._counts = [((lowest, lowest), 0)]
        self._count_up_to_latest()
        self.latest = pl.concat(self._pages_from(self._counted_to))

    def since_last_call(self) -> Iterator[list[str]]:
        """Yield the decision ids of the new rows, in pages."""
        if not self._counts_hold():
            raise UntracedChangeError
        start, latest, found_again = self._counted_to, [], 0
        # Counting comes first, so that a row which commits meanwhile is never counted without being yielded.
        self._count_up_to_latest()
        for page in self._pages_from(start):
            is_known = page["hash"].is_in(self.latest["hash"].implode())
            found_again += int(is_known.sum())
            latest.append(page.filter(pl.col("key") >= self._counted_to))
            yield page["decision_id"].filter(~is_known).unique().sort().to_list()
        if found_again < len(self.latest):
            raise UntracedChangeError
        self.latest = pl.concat(latest)

    def _counts_hold(self) -> bool:
        if not self._log.single_writer:
            return all(self._count(ends) == rows for ends, rows in self._counts)
        # SQLite counts a whole table several times as fast as a range, since it then decodes no row.
        total, later = self._counting.scalar_subquery(), self._counting.where(self._key >= self._counted_to)
        earlier: int = fetch_scalar(self._log, select(total - later.scalar_subquery()))
        return earlier == sum(rows for _, rows in self._counts)

    @property
    def _counted_to(self) -> Any:
        return self._counts[-1][0][1]

    def _count_up_to_latest(self) -> None:
        """Extend the counts to all the rows but the latest."""
        start = self._counted_to
        latest = self._keys.where(self._key >= start).order_by(self._key.desc()).offset(REMEMBERED_KEYS - 1).limit(1)
        if (end := fetch_scalar(self._log, latest)) is None:
            return
        for ends in self._split(start, end):
            (last_start, _), last_rows = self._counts[-1]
            if last_rows + (rows := self._count(ends)) <= SEARCHED_AT_ONCE:
                self._counts[-1] = (last_start, ends[1]), last_rows + rows
            else:
                self._counts.append((ends, rows))

    def _count(self, ends: tuple[Any, Any]) -> int:
        return int(fetch_scalar(self._log, self._counting.where(in_range(ends, self._key))))

    def _pages_from(self, start: Any) -> Iterator[pl.DataFrame]:
        for ends in self._split(start, self._highest):
            page = fetch_frame(self._log, self._rows.where(in_range(ends, self._key)))
            yield page.select("decision_id", key=self._key.name, hash=page.hash_rows())

    def _split(self, start: Any, end: Any) -> Iterator[tuple[Any, Any]]:
        """Yield consecutive ranges of keys, each small enough for one statement."""
        query = self._keys.order_by(self._key).offset(SEARCHED_AT_ONCE).limit(1)
        while (middle := fetch_scalar(self._log, query.where(in_range((start, end), self._key)))) is not None:
            yield start, middle
            start = middle
        yield start, end
