"""What a server says about itself: counters for Prometheus, and its own log."""
