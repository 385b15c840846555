"""From a socket to a route: the process, its connections, and what every request passes first."""
