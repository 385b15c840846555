"""A model that was fitted elsewhere, as an ordinary version."""

from breakeven.training.importers.job import import_model

__all__ = ["import_model"]
