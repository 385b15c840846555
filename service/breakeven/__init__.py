"""Cost-optimal decisions from a labelled table. Names load on first use, so the server needs no fitting library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from breakeven.errors import BreakevenError, DamagedError, InputError, NotFoundError, UnavailableError

if TYPE_CHECKING:
    from breakeven.model.model import Model as Model
    from breakeven.registry.versions import load as load
    from breakeven.tables import ReadOptions as ReadOptions
    from breakeven.training.comparison import compare as compare
    from breakeven.training.imports import import_model as import_model
    from breakeven.training.job import train as train
    from breakeven.training.outside import threshold as threshold
    from breakeven.training.revision import policy as policy
    from breakeven.training.vote import NeighbourVote as NeighbourVote

_HOMES = {
    "Model": "model.model",
    "compare": "training.comparison",
    "import_model": "training.imports",
    "load": "registry.versions",
    "policy": "training.revision",
    "threshold": "training.outside",
    "train": "training.job",
    "ReadOptions": "tables",
    "NeighbourVote": "training.vote",
}

__all__ = ["BreakevenError", "DamagedError", "InputError", "NotFoundError", "UnavailableError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'breakeven' has no attribute {name!r}")
    return getattr(import_module(f"breakeven.{_HOMES[name]}"), name)
