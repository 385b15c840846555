"""Export requests as OpenTelemetry spans. The SDK reads the `OTEL_*` variables, and comes with the extra `otel`.

The usual ASGI instrumentation records paths and queries, which here hold customers' ids.
"""

from collections.abc import Mapping
from http import HTTPMethod
from importlib.metadata import version
from threading import Thread

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, format_trace_id

# Together with the time to drain requests, this is within the 30 seconds that Kubernetes allows.
FLUSH_SECONDS = 5


class RequestSpan:
    """The OpenTelemetry span of one request."""

    def __init__(self, span: Span) -> None:
        self._span, self.trace_id = span, format_trace_id(span.get_span_context().trace_id)

    def end(self, method: str, route: str, status: int) -> None:
        """Name the span, record the status, and end it. `route` is a pattern, or "other"."""
        known, routed = method in HTTPMethod.__members__, route.startswith("/")
        name = method if known else "HTTP"
        self._span.update_name(f"{name} {route}" if routed else name)
        self._span.set_attribute("http.request.method", method if known else "_OTHER")
        self._span.set_attribute("http.response.status_code", status)
        if routed:
            self._span.set_attribute("http.route", route)
        if status >= 500:
            self._span.set_attribute("error.type", str(status))
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


class Spans:
    """A worker's span exporter. It has a thread, and drops spans when its queue is full, so no request waits."""

    def __init__(self) -> None:
        service = {"service.name": "breakeven", "service.version": version("breakeven")}
        resource = Resource.create({**service, **OTELResourceDetector().detect().attributes})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("breakeven")

    def start(self, headers: Mapping[bytes, bytes], scheme: str) -> RequestSpan:
        parent = extract({name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()})
        return RequestSpan(self._tracer.start_span("HTTP", parent, SpanKind.SERVER, {"url.scheme": scheme}))

    def close(self) -> None:
        """Flush the waiting spans, with a time limit: the SDK would try an absent collector for half a minute."""
        closing = Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(FLUSH_SECONDS)
