"""Attach a version's policy to `estimator.joblib` without unpickling it, since a revision copies an older file."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import msgspec

from breakeven.features.schema import Schema
from breakeven.model.model import Model
from breakeven.policies.policy import Policy


@dataclass(frozen=True)
class _Amended:
    """A wrapper that unpickles as the object pickled in `content`, with `attributes` set on it."""

    content: bytes
    attributes: dict[str, Policy | Schema]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_estimator, (self.content,), self.attributes


def load_estimator(content: bytes) -> Any:
    """Unpickle the wrapped estimator. Stored files name this function, and it runs only when a user opens one."""
    import joblib  # The serve image, where a policy may be revised, has none.

    return joblib.load(BytesIO(content))


def with_policy(estimator: Callable[[], bytes], model: Model) -> Callable[[], bytes]:
    """Wrap a pickling function so that the estimator has the model's policy and schema, and decides as it does."""
    # Copy the policy to drop its cached properties, so that the file depends only on what the manifest holds.
    policy = msgspec.convert(msgspec.to_builtins(model.policy), Policy)
    return lambda: pickle.dumps(_Amended(estimator(), {"policy": policy, "schema": model.schema}))
