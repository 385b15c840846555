"""Live figures: what the logged cases have cost."""
