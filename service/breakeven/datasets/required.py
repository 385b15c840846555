"""Which request fields the data always had."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from breakeven.features.encoder import Encoder, FieldEncoder
from breakeven.features.frames import encode_frame
from breakeven.features.schema import Schema


def complete_fields(schema: Schema, policy_columns: Sequence[str], frames: Iterable[pl.DataFrame]) -> tuple[str, ...]:
    """Return the request fields that have a value in every row of the frames, read just as a request is."""
    fields = tuple(FieldEncoder(schema, policy_columns).request.kinds)
    encoder = Encoder(replace(schema, required=fields), policy_columns)
    with_nulls = {name for frame in frames for name in encode_frame(encoder, frame).gaps or ()}
    return tuple(name for name in fields if name not in with_nulls)
