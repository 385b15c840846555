"""The decision log's storage in SQLite or PostgreSQL: its tables, writes and queries."""
