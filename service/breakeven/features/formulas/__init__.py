"""The one formula language: of costs, derived features, the rows to keep and rules. It is parsed, and never run."""
