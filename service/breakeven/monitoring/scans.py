"""The queries that read decisions in bulk. Each gives a frame of bounded size, and holds the database only for that."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, Select, case, func, literal_column, null, select

from breakeven.cancellation import checkpoint
from breakeven.monitoring.database import ROWS_AT_ONCE
from breakeven.monitoring.entries import first_id_at
from breakeven.monitoring.log import DECISIONS, OUTCOMES, DecisionLog
from breakeven.monitoring.origins import Origin
from breakeven.monitoring.periods import Period

# A page ends at whichever comes first, and is fetched in parts, since any row may be long.
PAGE_ROWS, PAGE_CHARACTERS, FETCHED_ROWS = 20_000, 16_000_000, 200

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("decision_id", "caller_id", "model", "checksum", "choice", "turned_away"), pl.String),
    **dict.fromkeys(("group_value", "label", "taken", "inputs", "prediction"), pl.String),
    **dict.fromkeys(("decided_at", "case_time", "propensity", "recorded_at"), pl.Float64),
    **dict.fromkeys(("live", "repeated"), pl.Boolean),
    "version": pl.Int64,
}

_decision, _key = DECISIONS.c, DECISIONS.c.decision_id
_JOINED = DECISIONS.outerjoin(OUTCOMES, _key == OUTCOMES.c.decision_id)
_FACTS = (
    *_decision["decision_id", "decided_at", "caller_id", "live", "choice", "turned_away", "propensity"],
    *_decision["case_time", "group_value"],
    *OUTCOMES.c["label", "taken", "recorded_at"],
)
_other = DECISIONS.alias("other").c
# Answered from the index of ids alone, by looking for a second entry.
_ONE: ColumnElement[int] = literal_column("1")
_SECOND = select(_ONE).where(_other.caller_id == _decision.caller_id).limit(_ONE).offset(_ONE).scalar_subquery()


def decisions_of(
    log: DecisionLog, origin: Origin, period: Period, *, inputs: bool, latest_first: bool = False
) -> Iterator[pl.DataFrame]:
    """One version's, in pages. `repeated` says that the log has the caller's id more than once.

    Without `inputs`, they are read only for the decisions that have no id, which nothing else tells apart.
    """
    wanted = _decision.inputs if inputs else case((_decision.caller_id.is_(None), _decision.inputs), else_=null())
    query = select(*_FACTS, wanted.label("inputs"), _decision.prediction, _SECOND.is_not(None).label("repeated"))
    query = query.select_from(_JOINED).where(*_among(origin, period))
    rest = query = query.order_by(_key.desc() if latest_first else _key).limit(PAGE_ROWS)
    while len(page := _frame(log, rest, PAGE_CHARACTERS)):
        yield page
        last = page["decision_id"][-1]
        rest = query.where(_key < last if latest_first else _key > last)


def decisions_with(log: DecisionLog, caller_ids: Sequence[str]) -> pl.DataFrame:
    """Of any model and version, without their documents."""
    query = select(*_FACTS, *_decision["model", "version", "checksum"]).select_from(_JOINED)
    return _matching(log, query, _decision.caller_id, caller_ids)


def documents_of(log: DecisionLog, decision_ids: Sequence[str], *, inputs: bool) -> pl.DataFrame:
    wanted = _decision.inputs if inputs else null()
    return _matching(log, select(_key, wanted.label("inputs"), _decision.prediction), _key, decision_ids)


def count_of(log: DecisionLog, origin: Origin, period: Period) -> int:
    with log.reading() as connection:
        return connection.scalar(select(func.count()).where(*_among(origin, period))) or 0


def _matching(
    log: DecisionLog, query: Select[*tuple[Any, ...]], column: ColumnElement[Any], values: Sequence[str]
) -> pl.DataFrame:
    starts = range(0, max(len(values), 1), ROWS_AT_ONCE)
    return pl.concat(_frame(log, query.where(column.in_(values[at : at + ROWS_AT_ONCE]))) for at in starts)


def _frame(log: DecisionLog, query: Select[*tuple[Any, ...]], most_characters: int | None = None) -> pl.DataFrame:
    checkpoint()
    streamed = query if most_characters is None else query.execution_options(yield_per=FETCHED_ROWS)
    with log.reading() as connection, connection.execute(streamed) as result:
        columns: dict[str, list[Any]] = {name: [] for name in result.keys()}  # noqa: SIM118
        characters = 0
        for rows in result.partitions(FETCHED_ROWS):
            for (name, column), values in zip(columns.items(), zip(*rows, strict=True), strict=True):
                column += values
                characters += sum(map(len, filter(None, values))) if name in ("inputs", "prediction") else 0
            if most_characters is not None and characters >= most_characters:
                break
    return pl.DataFrame(columns, {name: _TYPES[name] for name in columns})


def _among(origin: Origin, period: Period) -> list[ColumnElement[bool]]:
    conditions = [_decision.model == origin.model, _decision.version == origin.version]
    if origin.checksum is not None:
        unmarked = _decision.checksum.is_(None) & (_decision.decided_at >= origin.created)
        conditions.append((_decision.checksum == origin.checksum) | unmarked)
    # By the server's clock, a period is a range of the index.
    time = func.coalesce(_decision.case_time, _decision.decided_at)
    if period.since is not None:
        conditions.append(time >= period.since if origin.timed else _key >= first_id_at(period.since))
    if period.until is not None:
        conditions.append(time < period.until if origin.timed else _key < first_id_at(period.until))
    return conditions
