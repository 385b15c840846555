"""The interfaces that every format implements: a reader of request bodies and a writer of replies."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from breakeven.features.batch import Batch
from breakeven.features.encoder import Encoder
from breakeven.features.notes import RowWarning
from breakeven.model.predictions import Predictions


class ParsedRows(Struct, gc=False):
    """Rows that are parsed but not yet encoded as a matrix.

    `encode` is called with consecutive slices, so a long request is never in memory as objects all at once.
    `widest` is the most bytes of text that a row can hold, where they are not yet objects.
    """

    length: int
    encode: Callable[[slice], Batch]
    widest: int = 0


class Reader(Protocol):
    """Parses one format's request bodies into rows."""

    def read(self, body: bytes) -> ParsedRows: ...


class Writer(Protocol):
    """Builds the replies to one group of requests."""

    def add(self, predictions: Predictions) -> int:
        """Take a slice's predictions, and return how many bytes they add to a long reply."""

    def finish(self, warnings: list[RowWarning]) -> bytes:
        """Return the next request's reply. It is called once for each request, in order, after the last `add`."""


def rows_of_columns(encoder: Encoder, columns: Mapping[str, Any], *, typed: bool = False) -> ParsedRows:
    """Wrap columns as rows. A column is anything with a length whose slices are lists, and may have a `widest`."""
    return ParsedRows(
        encoder.count_rows(columns),
        lambda part: encoder.encode_columns({name: values[part] for name, values in columns.items()}, typed=typed),
        sum(getattr(values, "widest", 0) for values in columns.values()),
    )
