"""The decision log: its storage, outcomes, cases, export and erasure."""
