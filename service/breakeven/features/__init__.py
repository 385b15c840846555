"""Validating a model's named input values, and encoding them as one float64 matrix."""
