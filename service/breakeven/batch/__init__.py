"""Scoring more data than one file holds, here or on a Dask cluster."""

from breakeven.batch.folders import score_folder
from breakeven.batch.partitions import partition_scorer

__all__ = ["partition_scorer", "score_folder"]
