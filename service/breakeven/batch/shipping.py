"""A model on its way to other processes, so that every worker scores with the same version and needs no registry."""

import pickle
from dataclasses import replace
from functools import lru_cache
from typing import Any

from breakeven.model.model import Model


def pack(model: Model) -> bytes:
    """Without the stored scores, which grow with the training data and play no part in a decision."""
    left_out: dict[str, Any] = {"out_of_fold": None, "test": None}
    return pickle.dumps(replace(model, **left_out))


@lru_cache(maxsize=4)
def unpack(packed: bytes) -> Model:
    """Only ever given what `pack` made in the same job. Cached, so that a worker plans its kernels' arrays once."""
    model: Model = pickle.loads(packed)
    return model
