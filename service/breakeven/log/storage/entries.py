"""Decisions as the log stores them."""

import math
import secrets
import time
from collections.abc import Iterable
from itertools import count, islice, repeat
from typing import Any, NamedTuple

import msgspec

from breakeven.features.batch import Batch
from breakeven.features.values import Codes, as_identifier
from breakeven.model.context import Context
from breakeven.model.model import Model
from breakeven.model.predictions import Predictions, as_records
from breakeven.policies.exploration import Exploration

LONGEST_ID = 200

# Plain tuples, since every request makes them. Its id and its trace's id; and those after its idempotency key.
Trace = tuple[str, str | None]
Stamp = tuple[str | None, str, str | None]

# What a row carried, by column; its time; its group.
_Context = tuple[dict[str, object], float | None, str | None]
_NO_CONTEXT: _Context = {}, None, None

_any_category = Codes(()).code
_encode = msgspec.json.Encoder(enc_hook=lambda scalar: scalar.item()).encode


class Entry(NamedTuple):
    """A row of the table `decisions`. Times are in Unix seconds, and `inputs` and `prediction` in JSON.

    `live` is false for a call that named a version that was not live, and null in a log's rows from before it.
    `propensity` is the chance that the case had of being let through, where the version explores.
    `turned_away` is what the policy chose for an explored case, whose `choice` is what was answered.
    """

    decision_id: str
    decided_at: float
    model: str
    version: int | None
    checksum: str | None
    caller_id: str | None
    choice: str
    inputs: str
    prediction: str
    live: bool | None = True
    case_time: float | None = None
    group_value: str | None = None
    propensity: float | None = None
    turned_away: str | None = None
    idempotency_key: str | None = None
    request_id: str | None = None
    trace_id: str | None = None


class Answer(NamedTuple):
    """A row of the table `answers`: the reply to a request with an idempotency key.

    `decision_id` is its first decision's, or else the time as such an id starts. Answers are purged by it.
    An erasure leaves a tombstone, whose `request_digest` and `body` are empty.
    """

    model: str
    idempotency_key: str
    request_digest: bytes
    decision_id: str
    body: bytes


class Keyed(NamedTuple):
    """Entries that are stored only with their answer, and only if it is the first for its key."""

    answer: Answer
    entries: list[Entry]


class DecisionIds:
    """UUIDs of version 7: the time, then bits drawn at random for this process, then its count."""

    def __init__(self) -> None:
        self._own = f"7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}"
        self._numbers = count(secrets.randbits(47))

    def take(self, rows: int) -> list[str]:
        prefix = f"{first_id_at(time.time())}-{self._own}-"
        return [f"{prefix}{number:012x}" for number in islice(self._numbers, rows)]


def entries_of(model: Model, predictions: Predictions, stamps: Iterable[Stamp], *, live: bool) -> list[Entry]:
    """`stamps` has that of each row's request."""
    now, batch, fields = time.time(), predictions.batch, model.encoder.inputs
    own, stored = _caller_ids(model, batch), dict(predictions.lists())
    checksum, choices = model.stored and model.stored.checksum, list(map(str, model.choices))
    rows = zip(
        stored.pop("decision_id"),
        map(_as_text, own),
        predictions.decisions.actions.tolist(),
        zip(*map(batch.submitted, fields), strict=True),
        as_records({"id": own, **stored}),
        _contexts(model.context, batch) if model.context.roles else repeat(_NO_CONTEXT),
        _explorations(predictions.exploration, choices) if predictions.exploration else repeat((None, None)),
        stamps,
        strict=False,
    )
    # A row at a time, so that only its finished text is kept, and other threads can run between rows.
    return [
        Entry(
            decision_id,
            now,
            model.name,
            model.version,
            checksum,
            case,
            choices[action],
            _encode(dict(zip(fields, inputs, strict=True), **carried)).decode(),
            _encode(prediction).decode(),
            live,
            moment,
            group,
            chance,
            chosen,
            *stamp,
        )
        for decision_id, case, action, inputs, prediction, (carried, moment, group), (chance, chosen), stamp in rows
    ]


def cases_of(model: Model, batch: Batch) -> list[str | None]:
    """Each row's id as the log has it."""
    return list(map(_as_text, _caller_ids(model, batch)))


def _contexts(context: Context, batch: Batch) -> Iterable[_Context]:
    times: Iterable[float] = repeat(math.nan)
    for name in context.roles:
        if name == context.time and context.dates is not None:
            times = batch.read(name, context.dates.code)
        elif name != context.group:
            batch.read(name, _any_category)
    groups = repeat(None) if context.group is None else batch.read(context.group, _as_key)
    rows = zip(zip(*map(batch.submitted, context.roles), strict=True), times, groups, strict=False)
    return (
        (
            {name: value for name, value in zip(context.roles, values, strict=True) if value is not None},
            None if math.isnan(seconds) else seconds,
            _as_text(group),
        )
        for values, seconds, group in rows
    )


def _explorations(exploration: Exploration, choices: list[str]) -> Iterable[tuple[float | None, str | None]]:
    """Each row's `propensity` and `turned_away`."""
    rows = zip(*(column.tolist() for column in exploration), strict=True)
    return [(propensity, choices[chosen] if explored else None) for chosen, propensity, explored in rows]


def first_id_at(seconds: float) -> str:
    """Ids made from this millisecond on sort after this text, and earlier ones before it."""
    milliseconds = max(int(seconds * 1000), 0)
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}"


def _caller_ids(model: Model, batch: Batch) -> list[str | int | None]:
    identifier = model.request.identifier
    return [None] * len(batch) if identifier in model.schema.names else batch.read(identifier, _as_key)


def _as_key(value: Any) -> str | int | None:
    """PostgreSQL cannot index a long one, and would refuse the other requests' decisions along with it."""
    if len(str(key := as_identifier(value))) > LONGEST_ID:
        raise ValueError(f"must be at most {LONGEST_ID} characters")
    return key


def _as_text(key: str | int | None) -> str | None:
    return None if key is None or key == "" else str(key)
