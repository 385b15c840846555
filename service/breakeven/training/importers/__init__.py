"""Importing a model that was fitted elsewhere: copy it into a native scorer, check the copy, and publish it."""

from breakeven.training.importers.job import import_model

__all__ = ["import_model"]
