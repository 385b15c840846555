"""Retrain the live version with its own options on new cases, and compare the result with it."""
