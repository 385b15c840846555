"""From a socket to a route: the connections, and what every request passes first."""
