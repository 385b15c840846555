"""From a request's body to its decisions: the loaded models, the queues and the log."""
