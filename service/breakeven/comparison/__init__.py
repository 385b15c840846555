"""Comparing a version with another, or with an existing score, on a table or on the log. Nothing here trains."""
