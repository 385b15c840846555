"""Parsing of durations such as 90d, 12h and 30min."""

from breakeven.features.durations import parse_duration

__all__ = ["parse_duration"]
