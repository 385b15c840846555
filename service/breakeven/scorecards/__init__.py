"""Writing a stored scorecard as a table or as SQL."""
