"""Build the rows that the log stores for decisions."""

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

# (request id, trace id). A `Stamp` puts the idempotency key first. Plain tuples, since every request makes them.
Trace = tuple[str, str | None]
Stamp = tuple[str | None, str, str | None]

# A row's values of the time, group and audit columns, by name; its parsed time; and its group.
_RowContext = tuple[dict[str, object], float | None, str | None]
_NO_CONTEXT: _RowContext = {}, None, None

_any_category = Codes(()).code
_encode = msgspec.json.Encoder(enc_hook=lambda scalar: scalar.item()).encode


class Entry(NamedTuple):
    """A row of the table `decisions`. Times are in Unix seconds, and `inputs` and `prediction` in JSON.

    `live` is false for a call that named a version that was not live, and null in rows of schemas 0001 and 0002.
    `propensity` is the probability that the case had of not being declined, where the version explores.
    `turned_away` is what the policy chose for an explored case, whose `choice` is what was answered.
    `case_key` is the history's id of a case that entered it with no id of the caller's.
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
    case_key: int | None = None


class OutcomeEntry(NamedTuple):
    """What was reported of one decision. `label` is in JSON, and `taken` is spelled as `choice` is."""

    decision_id: str
    label: str | None = None
    taken: str | None = None
    withdrawn: bool | None = None
    source: str | None = None

    def changes(self, choice: str) -> dict[str, object]:
        """Return the parts of the current outcome that this sets. A label shows that the case did go ahead."""
        values: dict[str, object] = {}
        if self.label is not None:
            values["label"] = self.label
        if self.label is not None or self.withdrawn is not None:
            values["withdrawn"] = self.withdrawn or None
        if self.taken is not None:
            values["taken"] = None if self.taken == choice else self.taken
        return values


class Answer(NamedTuple):
    """A row of the table `answers`: the reply to a request with an idempotency key.

    `decision_id` is that of its first decision, or else the time prefix of such an id. A purge uses it as the age.
    An erasure leaves a tombstone, whose `request_digest` and `body` are empty.
    """

    model: str
    idempotency_key: str
    request_digest: bytes
    decision_id: str
    body: bytes


class KeyedEntries(NamedTuple):
    """The answer and entries of a request with an idempotency key. They are stored only if the key is new."""

    answer: Answer
    entries: list[Entry]


# Where a decision id's counter begins. What comes before it is the same for a process within a millisecond.
COUNTER_START = 24


class DecisionIds:
    """A generator of version 7 UUIDs, made of the time, random bits for this process and a counter."""

    def __init__(self) -> None:
        self._random_part = f"7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}"
        self._numbers = count(secrets.randbits(47))

    def take(self, rows: int) -> list[str]:
        """Generate this many new decision ids, in ascending order."""
        prefix = f"{first_id_at(time.time())}-{self._random_part}-"
        return [f"{prefix}{number:012x}" for number in islice(self._numbers, rows)]


def log_entries(model: Model, predictions: Predictions, stamps: Iterable[Stamp], *, live: bool) -> list[Entry]:
    """Build the log's row for each prediction. `stamps` identifies each row's request."""
    now, batch = time.time(), predictions.batch
    caller_ids, stored = _caller_ids(model, batch), dict(predictions.lists())
    checksum, choices = model.stored and model.stored.checksum, list(map(str, model.choices))
    rows = zip(
        stored.pop("decision_id"),
        map(_text_or_none, caller_ids),
        predictions.decisions.actions.tolist(),
        batch.submitted_rows(model.encoder.inputs),
        as_records({"id": caller_ids, **stored}),
        _row_contexts(model.context, batch) if model.context.roles else repeat(_NO_CONTEXT),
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
            _encode(inputs | carried).decode(),
            _encode(prediction).decode(),
            live,
            moment,
            group,
            propensity,
            chosen,
            *stamp,
        )
        for decision_id, case, action, inputs, prediction, (carried, moment, group), (propensity, chosen), stamp in rows
    ]


def logged_ids(model: Model, batch: Batch) -> list[str | None]:
    """Return each row's caller id as the log stores it: text, or None if the row has none."""
    return list(map(_text_or_none, _caller_ids(model, batch)))


def _row_contexts(context: Context, batch: Batch) -> Iterable[_RowContext]:
    """Validate and read each row's time, group and audit columns."""
    times: Iterable[float] = repeat(math.nan)
    for name in context.roles:
        if name == context.time and context.dates is not None:
            times = batch.read(name, context.dates.code)
        elif name != context.group:
            batch.read(name, _any_category)
    groups = repeat(None) if context.group is None else batch.read(context.group, _checked_id)
    rows = zip(zip(*map(batch.submitted, context.roles), strict=True), times, groups, strict=False)
    return (
        (
            {name: value for name, value in zip(context.roles, values, strict=True) if value is not None},
            None if math.isnan(seconds) else seconds,
            _text_or_none(group),
        )
        for values, seconds, group in rows
    )


def _explorations(exploration: Exploration, choices: list[str]) -> Iterable[tuple[float | None, str | None]]:
    """Return each row's propensity and, if it was explored, the choice that the policy had made."""
    rows = zip(*(column.tolist() for column in exploration), strict=True)
    return [(propensity, choices[chosen] if explored else None) for chosen, propensity, explored in rows]


def first_id_at(seconds: float) -> str:
    """Return the decision id prefix for a time. Ids from that millisecond on sort after it, and earlier ones before."""
    milliseconds = max(int(seconds * 1000), 0)
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}"


def seconds_of_id(decision_id: str) -> float:
    """Return the Unix time at which a decision id, or its prefix, was made."""
    return int(decision_id[:8] + decision_id[9:13], 16) / 1000


def _caller_ids(model: Model, batch: Batch) -> list[str | int | None]:
    """Read each row's caller id. It is None for all if the id column is also a feature."""
    if model.request.identifier in model.schema.names:
        return [None] * len(batch)
    return model.encoder.identifiers(batch, _checked_id)


def _checked_id(value: Any) -> str | int | None:
    """Validate an id or group. PostgreSQL cannot index a long one, and would fail the whole shared commit."""
    if len(str(key := as_identifier(value))) > LONGEST_ID:
        raise ValueError(f"must be at most {LONGEST_ID} characters")
    return key


def _text_or_none(key: str | int | None) -> str | None:
    return None if key is None or key == "" else str(key)
