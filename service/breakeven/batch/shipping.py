"""A model on its way to other processes, so that every worker scores with the same version and needs no registry."""

import pickle
from dataclasses import replace
from functools import lru_cache

from breakeven.model.model import Model


def pack(model: Model) -> bytes:
    """Without the stored scores, which grow with the training data and play no part in a decision."""
    return pickle.dumps(replace(model, evidence=None))  # type: ignore[arg-type]


@lru_cache(maxsize=4)
def unpack(packed: bytes) -> Model:
    """Only ever given what `pack` made in the same job. Cached, so that a worker plans its kernels' arrays once."""
    model: Model = pickle.loads(packed)
    return model
