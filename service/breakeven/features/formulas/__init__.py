"""The formula language for costs, derived features, row filters and rules. Formulas are never run as Python."""
