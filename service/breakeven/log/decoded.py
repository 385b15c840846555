"""Decode a page of logged cases into the arrays that a model works on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct, ValidationError
from msgspec.json import decode

from breakeven.compiled import Floats, Ints
from breakeven.errors import DamagedError, RowError, option
from breakeven.features.batch import Batch
from breakeven.features.encoder import Encoder
from breakeven.features.labels import class_finder
from breakeven.features.names import ABSENT
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.model import Model

if TYPE_CHECKING:
    import polars as pl

_DOCUMENTS_PER_CALL = 1000


class _BinaryPrediction(Struct, gc=False):
    probability: float


class _MulticlassPrediction(Struct, gc=False):
    probabilities: dict[str, float]


def logged_batch(model: Model, inputs: Sequence[str], encoder: Encoder | None = None) -> Batch:
    """Encode logged JSON inputs as a batch, with the model's encoder unless one for fewer fields is given."""
    encoder = encoder or model.encoder
    with reporting_version_mismatch(model):
        return encoder.encode_columns(logged_columns(inputs, encoder.inputs))


def logged_columns(inputs: Sequence[str], names: Iterable[str], absent: object = ABSENT) -> dict[str, list[Any]]:
    """Decode logged JSON inputs into columns of the values sent. Overlong text, which only old logs hold, is cut."""
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for rows in _decode_in_chunks(inputs, dict):
        for name, values in columns.items():
            values += map(dict.get, rows, repeat(name), repeat(absent))
    for row in (row for row, text in enumerate(inputs) if len(text) > LONGEST_VALUE):
        for values in columns.values():
            values[row] = values[row].strip()[:LONGEST_VALUE] if isinstance(values[row], str) else values[row]
    return columns


def logged_probabilities(model: Model, page: pl.DataFrame) -> Floats:
    """Return the logged probabilities: a column for each class, or with two classes only the positive one's."""
    predictions = page["prediction"].to_list()
    with reporting_version_mismatch(model):
        if len(model.classes) == 2:
            flat = [row.probability for part in _decode_in_chunks(predictions, _BinaryPrediction) for row in part]
            return np.array(flat).reshape(-1, 1)
        names, parts = list(map(str, model.classes)), _decode_in_chunks(predictions, _MulticlassPrediction)
        flat = [row.probabilities[name] for part in parts for row in part for name in names]
        return np.array(flat).reshape(-1, len(names))


def logged_classes(model: Model, labels: pl.Series) -> Ints:
    """Return each logged label as an index into the model's classes, or -1 if it is missing or unknown."""
    spec = model.provenance.spec
    finder = class_finder(model.classes, spec.negative, spec.positive)
    indices = {label: int(np.nan_to_num(finder[decode(label)], nan=-1)) for label in labels.drop_nulls().unique()}
    return indices_of(labels, indices)


def indices_of(values: pl.Series, index_of: Mapping[Any, int]) -> Ints:
    """Map each value to its index, or to -1 if the mapping lacks it."""
    indices = np.full(len(values), -1)
    for value, index in index_of.items():
        indices[values.eq_missing(value).to_numpy()] = index
    return indices


def logged_groups(page: pl.DataFrame) -> Ints:
    """Return a hash of each case's `--group` value, or 0 if it has none."""
    groups = page["group_value"]
    return np.where(groups.is_null(), 0, groups.hash().to_numpy().view(np.int64))


@contextmanager
def reporting_version_mismatch(model: Model) -> Iterator[None]:
    """Raise `DamagedError` if logged decisions do not fit the model.

    Old decisions have no checksum and are matched to a version by time, so they may be those of another model.
    """
    try:
        yield
    except (RowError, KeyError, ValidationError):
        raise DamagedError(
            f"the log holds decisions of another {model.name} version {model.version}, with other fields or classes. "
            f"Leave those decisions out with `{option('since')}`"
        ) from None


def _decode_in_chunks(documents: Sequence[str], kind: Any) -> Iterator[list[Any]]:
    """Decode JSON documents in chunks: large enough to spread a call's overhead, too small to hold up requests."""
    for start in range(0, len(documents), _DOCUMENTS_PER_CALL):
        yield decode(f"[{','.join(documents[start : start + _DOCUMENTS_PER_CALL])}]", type=list[kind])
