"""The model families. Each offers candidates that implement the interface in `contract.py`."""
