"""A page of cases as the arrays that a model works on."""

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

_AT_ONCE = 1000


class _Two(Struct, gc=False):
    probability: float


class _Several(Struct, gc=False):
    probabilities: dict[str, float]


def logged_batch(model: Model, inputs: Sequence[str], encoder: Encoder | None = None) -> Batch:
    """By the model's own encoder, unless one for fewer fields is given."""
    encoder = encoder or model.encoder
    with made_by(model):
        return encoder.encode_columns(logged_columns(inputs, encoder.inputs))


def logged_columns(inputs: Sequence[str], names: Iterable[str], absent: object = ABSENT) -> dict[str, list[Any]]:
    """The values as they were sent. A log of schema 0001 may hold text of any length, which is cut to the limit."""
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for rows in _decoded(inputs, dict):
        for name, values in columns.items():
            values += map(dict.get, rows, repeat(name), repeat(absent))
    for at in (at for at, text in enumerate(inputs) if len(text) > LONGEST_VALUE):
        for values in columns.values():
            values[at] = values[at].strip()[:LONGEST_VALUE] if isinstance(values[at], str) else values[at]
    return columns


def logged_probabilities(model: Model, page: pl.DataFrame) -> Floats:
    predictions = page["prediction"].to_list()
    with made_by(model):
        if len(model.classes) == 2:
            found = [each.probability for part in _decoded(predictions, _Two) for each in part]
            return np.array(found).reshape(-1, 1)
        names, parts = list(map(str, model.classes)), _decoded(predictions, _Several)
        found = [each.probabilities[name] for part in parts for each in part for name in names]
        return np.array(found).reshape(-1, len(names))


def logged_classes(model: Model, page: pl.DataFrame) -> Ints:
    """Each label's place in the model's classes, and -1 for none of them."""
    spec, labels = model.provenance.spec, page["label"].drop_nulls().unique().to_list()
    finder = class_finder(model.classes, spec.negative, spec.positive)
    places = [int(np.nan_to_num(finder[decode(label)], nan=-1)) for label in labels]
    return places_of(page["label"], dict(zip(labels, places, strict=True)))


def logged_actions(model: Model, choices: pl.Series) -> Ints:
    """Each choice's place in the model's, and -1 for none of them."""
    return places_of(choices, {str(choice): at for at, choice in enumerate(model.choices)})


def places_of(values: pl.Series, places: Mapping[Any, int]) -> Ints:
    found = np.full(len(values), -1)
    for value, place in places.items():
        found[values.eq_missing(value).to_numpy()] = place
    return found


def logged_groups(page: pl.DataFrame) -> Ints:
    """A code for each `--group` value, and 0 for none."""
    groups = page["group_value"]
    return np.where(groups.is_null(), 0, groups.hash().to_numpy().view(np.int64))


@contextmanager
def made_by(model: Model) -> Iterator[None]:
    """Decisions that were logged without a checksum are taken for the model's by their time alone."""
    try:
        yield
    except (RowError, KeyError, ValidationError):
        raise DamagedError(
            f"the log holds decisions of another {model.name} version {model.version}, with other fields or classes. "
            f"Leave those decisions out with `{option('since')}`"
        ) from None


def _decoded(documents: Sequence[str], kind: Any) -> Iterator[list[Any]]:
    """Many in a call, which takes longer than parsing one; but not so many that requests wait for it."""
    for start in range(0, len(documents), _AT_ONCE):
        yield decode(f"[{','.join(documents[start : start + _AT_ONCE])}]", type=list[kind])
