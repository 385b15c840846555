"""Cost-optimal decisions from a labelled table. Names load on first use, so the server needs no fitting library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from breakeven.errors import BreakevenError, DamagedError, InputError, NotFoundError, UnavailableError

if TYPE_CHECKING:
    from breakeven.model.model import Model as Model
    from breakeven.registry.versions import load as load
    from breakeven.training.job import train as train

_HOMES = {
    "Model": "model.model",
    "load": "registry.versions",
    "train": "training.job",
}

__all__ = ["BreakevenError", "DamagedError", "InputError", "NotFoundError", "UnavailableError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'breakeven' has no attribute {name!r}")
    return getattr(import_module(f"breakeven.{_HOMES[name]}"), name)
