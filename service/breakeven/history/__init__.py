"""Windows over earlier cases: their definitions, and the one kernel that evaluates them for tables and servers."""
