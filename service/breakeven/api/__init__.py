"""The HTTP server: it parses requests, calls a `Model`, and formats the replies."""
