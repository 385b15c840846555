"""Costs, policies and their measurement: arithmetic on probabilities, with nothing learned."""
