"""A page of cases as the arrays that a model works on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct, ValidationError
from msgspec.json import decode

from breakeven.compiled import Floats, Ints
from breakeven.errors import DamagedError, RowError, option
from breakeven.features.encoder import Batch
from breakeven.features.labels import class_finder
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.model import Model
from breakeven.monitoring.replies import Inputs

if TYPE_CHECKING:
    import polars as pl


class _Two(Struct, gc=False):
    probability: float


class _Several(Struct, gc=False):
    probabilities: dict[str, float]


def logged_batch(model: Model, inputs: Sequence[str]) -> Batch:
    with made_by(model):
        return model.encoder.encode_rows(logged_inputs(inputs))


def logged_inputs(inputs: Sequence[str]) -> list[Inputs]:
    """A log of schema 0001 may hold text of any length. It is cut to what the validator takes."""
    rows = _decoded(inputs, Any)
    for at in (at for at, text in enumerate(inputs) if len(text) > LONGEST_VALUE):
        rows[at] = {name: v.strip()[:LONGEST_VALUE] if isinstance(v, str) else v for name, v in rows[at].items()}
    return rows


def logged_probabilities(model: Model, page: pl.DataFrame) -> Floats:
    predictions = page["prediction"].to_list()
    with made_by(model):
        if len(model.classes) == 2:
            return np.array([each.probability for each in _decoded(predictions, _Two)]).reshape(-1, 1)
        names = list(map(str, model.classes))
        by_row = [[each.probabilities[name] for name in names] for each in _decoded(predictions, _Several)]
        return np.array(by_row).reshape(-1, len(names))


def logged_classes(model: Model, page: pl.DataFrame) -> Ints:
    """Each label's place in the model's classes, and -1 for none of them."""
    spec, labels = model.provenance.spec, page["label"].drop_nulls().unique().to_list()
    finder = class_finder(model.classes, spec.negative, spec.positive)
    places = [int(np.nan_to_num(finder[decode(label)], nan=-1)) for label in labels]
    return page["label"].replace_strict(labels, places, default=-1, return_dtype=int).to_numpy()


def logged_actions(model: Model, choices: pl.Series) -> Ints:
    """Each choice's place in the model's, and -1 for none of them."""
    names = list(map(str, model.choices))
    return choices.replace_strict(names, list(range(len(names))), default=-1, return_dtype=int).to_numpy()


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


def _decoded(documents: Sequence[str], kind: Any) -> list[Any]:
    """As one list, since a call for each takes longer than the parsing."""
    return decode(f"[{','.join(documents)}]", type=list[kind])
