"""The formats of requests and replies. Each reads rows, and writes predictions, a slice at a time."""
