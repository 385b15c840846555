"""Logged decisions as the arrays that a model works on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from msgspec.json import decode

from breakeven.compiled import Floats
from breakeven.errors import DamagedError, RowError, option
from breakeven.features.encoder import Batch
from breakeven.features.text import LONGEST_VALUE
from breakeven.model.model import Model
from breakeven.monitoring.replies import Inputs

if TYPE_CHECKING:
    from breakeven.monitoring.log import Stored


def logged_batch(model: Model, rows: Sequence[Stored]) -> Batch:
    with made_by(model):
        return model.encoder.encode_rows([logged_inputs(row) for row in rows])


def logged_inputs(row: Stored) -> Inputs:
    """A log of schema 0001 may hold text of any length. It is cut to what the validator takes."""
    inputs: Inputs = decode(row.inputs)
    if len(row.inputs) <= LONGEST_VALUE:
        return inputs
    return {name: value.strip()[:LONGEST_VALUE] if isinstance(value, str) else value for name, value in inputs.items()}


def logged_probabilities(model: Model, rows: Sequence[Stored]) -> Floats:
    predictions = [decode(row.prediction) for row in rows]
    with made_by(model):
        if len(model.classes) == 2:
            return np.array([prediction["probability"] for prediction in predictions]).reshape(-1, 1)
        by_row = [[prediction["probabilities"][str(label)] for label in model.classes] for prediction in predictions]
        return np.array(by_row).reshape(-1, len(model.classes))


@contextmanager
def made_by(model: Model) -> Iterator[None]:
    """Decisions that were logged without a checksum are taken for the model's by their time alone."""
    try:
        yield
    except (RowError, KeyError):
        raise DamagedError(
            f"the log holds decisions of another {model.name} version {model.version}, with other fields or classes. "
            f"Leave those decisions out with `{option('since')}`"
        ) from None
