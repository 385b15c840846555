"""Scorers over plain arrays: a matrix of rows in, margins (rows by outputs) out."""
