"""Preparing a labelled table for training: its population, cases, splits and usable columns."""
