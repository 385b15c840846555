"""A scorecard as one SQL expression, in what SQLite and PostgreSQL have in common."""
