"""The HTTP edge: parse, call the Model, present."""
