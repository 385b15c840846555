"""Cost-optimal decisions from a labelled table. Names load on first use, so the server needs no fitting library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from breakeven import moved  # noqa: F401  Importing it registers the module paths that old pickles name.
from breakeven.errors import BreakevenError, DamagedError, InputError, InputWarning, NotFoundError, UnavailableError

if TYPE_CHECKING:
    from breakeven.comparison.compare import compare as compare
    from breakeven.comparison.external_scores import threshold as threshold
    from breakeven.log.history.backfill import backfill as backfill
    from breakeven.log.purge import purge as purge
    from breakeven.model.model import Model as Model
    from breakeven.monitoring.live.metrics import live as live
    from breakeven.options.reading import ReadOptions as ReadOptions
    from breakeven.registry.releases import promote as promote
    from breakeven.registry.releases import rollback as rollback
    from breakeven.registry.versions import load as load
    from breakeven.report.live.page import live_report as live_report
    from breakeven.retraining.alternatives import alternatives as alternatives
    from breakeven.retraining.retrain import retrain as retrain
    from breakeven.scorecards.table import scorecard as scorecard
    from breakeven.training.classifier import Classifier as Classifier
    from breakeven.training.importers import import_model as import_model
    from breakeven.training.revise import policy as policy
    from breakeven.training.train import train as train
    from breakeven.training.vote import NeighbourVote as NeighbourVote

_HOMES = {
    "Classifier": "training.classifier",
    "Model": "model.model",
    "alternatives": "retraining.alternatives",
    "backfill": "log.history.backfill",
    "compare": "comparison.compare",
    "import_model": "training.importers",
    "live": "monitoring.live.metrics",
    "live_report": "report.live.page",
    "load": "registry.versions",
    "policy": "training.revise",
    "purge": "log.purge",
    "promote": "registry.releases",
    "retrain": "retraining.retrain",
    "rollback": "registry.releases",
    "scorecard": "scorecards.table",
    "threshold": "comparison.external_scores",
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
