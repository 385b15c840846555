"""Decisions as the log stores them."""

import secrets
import time
from collections.abc import Mapping
from itertools import count, islice, repeat
from typing import Any

import msgspec

from breakeven.features.encoder import Batch, refuse
from breakeven.model.model import Model
from breakeven.model.replies import as_records

Entry = tuple[str, float, str, int | None, str | None, str, str, str]

LONGEST_ID = 200

_ENCODER = msgspec.json.Encoder(enc_hook=lambda scalar: scalar.item())


class EntryMaker:
    """Ids are UUIDs of version 7: the time, then bits drawn at random for this maker, then its count."""

    def __init__(self) -> None:
        self._own = f"7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}"
        self._numbers = count(secrets.randbits(47))

    def __call__(self, model: Model, batch: Batch, columns: Mapping[str, list[Any]]) -> list[Entry]:
        """In the order of `log.DECISIONS`, so an entry starts with its id. `columns` is from `Model.columns`."""
        now = time.time()
        prefix = f"{first_id_at(now)}-{self._own}-"
        ids = [f"{prefix}{number:012x}" for number in islice(self._numbers, len(batch))]
        own = _caller_ids(model, batch)
        fields = model.encoder.fields
        inputs = [dict(zip(fields, row, strict=True)) for row in zip(*map(batch.submitted, fields), strict=True)]
        return list(
            zip(
                ids,
                repeat(now),
                repeat(model.name),
                repeat(model.version),
                [None if value is None else str(value) for value in own],
                map(str, columns[model.choice_field]),
                _documents(inputs),
                _documents(as_records({"id": own, **columns})),
            )
        )


def first_id_at(seconds: float) -> str:
    """Ids made from this millisecond on sort after this text, and earlier ones before it."""
    milliseconds = max(int(seconds * 1000), 0)
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}"


def _caller_ids(model: Model, batch: Batch) -> list[str | int | None]:
    encoder = model.encoder
    if encoder.identifier in model.schema.names:
        return [None] * len(batch)
    ids = encoder.identifiers(batch)
    # PostgreSQL cannot index a long one, and would refuse the other requests' decisions along with it.
    if long := [row for row, value in enumerate(ids) if value is not None and len(str(value)) > LONGEST_ID]:
        refuse([(encoder.identifier, [(row, f"must be at most {LONGEST_ID} characters") for row in long])])
    return ids


def _documents(records: list[Any]) -> list[str]:
    return _ENCODER.encode_lines(records).decode().split("\n")[:-1]
