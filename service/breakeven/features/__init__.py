"""Named values in, one float64 matrix out."""
