"""The server's telemetry: Prometheus metrics, OpenTelemetry traces and its JSON log."""
