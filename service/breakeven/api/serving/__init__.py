"""Turn a request's body into decisions: the loaded models, the queues and the log writer."""
