"""Connections, authentication and limits: what a request passes on its way from a socket to a route."""
