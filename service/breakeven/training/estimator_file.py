"""Give `estimator.joblib` its version's policy, without opening it: a new policy copies the file of an old version."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import msgspec

from breakeven.model.model import Model
from breakeven.policies.policy import Policy


@dataclass(frozen=True)
class _Amended:
    """Unpickles as the object in `content`, with these attributes set."""

    content: bytes
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_estimator, (self.content,), self.attributes


def load_estimator(content: bytes) -> Any:
    """Stored files name this function. It runs only when a user opens one."""
    import joblib  # The serve image, where a policy may be revised, has none.

    return joblib.load(BytesIO(content))


def with_policy(estimator: Callable[[], bytes], model: Model) -> Callable[[], bytes]:
    """So that its `predict` decides as the version does. The schema says how the policy's columns are read."""
    # A copy without what it has cached, so that the file depends only on what the manifest does.
    policy = msgspec.convert(msgspec.to_builtins(model.policy), Policy)
    return lambda: pickle.dumps(_Amended(estimator(), {"policy": policy, "schema": model.schema}))
