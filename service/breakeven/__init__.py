"""Cost-optimal decisions from a labelled table. Names load on first use, so the server needs no fitting library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from breakeven.errors import BreakevenError, DamagedError, InputError, InputWarning, NotFoundError, UnavailableError

if TYPE_CHECKING:
    from breakeven.analysis.compare import compare as compare
    from breakeven.analysis.external_scores import threshold as threshold
    from breakeven.analysis.live_report.page import live_report as live_report
    from breakeven.analysis.revise import policy as policy
    from breakeven.analysis.scorecard import scorecard as scorecard
    from breakeven.model.model import Model as Model
    from breakeven.monitoring.live.metrics import live as live
    from breakeven.monitoring.purge import purge as purge
    from breakeven.options.reading import ReadOptions as ReadOptions
    from breakeven.registry.releases import promote as promote
    from breakeven.registry.releases import rollback as rollback
    from breakeven.registry.versions import load as load
    from breakeven.retraining.retrain import retrain as retrain
    from breakeven.training.classifier import Classifier as Classifier
    from breakeven.training.importers import import_model as import_model
    from breakeven.training.train import train as train
    from breakeven.training.vote import NeighbourVote as NeighbourVote

_HOMES = {
    "Classifier": "training.classifier",
    "Model": "model.model",
    "compare": "analysis.compare",
    "import_model": "training.importers",
    "live": "monitoring.live.metrics",
    "live_report": "analysis.live_report.page",
    "load": "registry.versions",
    "policy": "analysis.revise",
    "purge": "monitoring.purge",
    "promote": "registry.releases",
    "retrain": "retraining.retrain",
    "rollback": "registry.releases",
    "scorecard": "analysis.scorecard",
    "threshold": "analysis.external_scores",
    "train": "training.train",
    "ReadOptions": "options.reading",
    "NeighbourVote": "training.vote",
}

__all__ = ["BreakevenError", "DamagedError", "InputError", "InputWarning", "NotFoundError", "UnavailableError", *_HOMES]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'breakeven' has no attribute {name!r}")
    return getattr(import_module(f"breakeven.{_HOMES[name]}"), name)
