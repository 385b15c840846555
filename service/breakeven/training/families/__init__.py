"""The classifier families. Each offers candidates that keep the contract in `contract.py`."""
