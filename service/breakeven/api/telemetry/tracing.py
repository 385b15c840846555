"""Read a request's trace id, and set up the export of spans if the environment asks for it."""

import logging
import os
import re
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from breakeven.api.telemetry.logs import fields

if TYPE_CHECKING:
    from breakeven.api.telemetry.spans import Spans

# W3C Trace Context: neither id is all zeros, ff is no version, and only a version after 00 may have more fields.
_TRACEPARENT = re.compile(
    rb"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?"
)

_logger = logging.getLogger(__name__)


def trace_id_of(traceparent: bytes) -> str | None:
    """The trace id in a `traceparent` header, or None if it is malformed, which the standard treats as absent."""
    return match[1].decode() if (match := _TRACEPARENT.fullmatch(traceparent)) else None


def drop_missing_propagators() -> None:
    """Remove from `OTEL_PROPAGATORS` the names that no installed package provides, and log them.

    Call it before FastAPI is imported. That imports OpenTelemetry, which raises on such a name.
    """
    if not (configured := os.environ.get("OTEL_PROPAGATORS")):
        return
    known = {"none", *entry_points(group="opentelemetry_propagator").names}
    names = [name.strip().lower() for name in configured.split(",")]
    os.environ["OTEL_PROPAGATORS"] = ",".join(name for name in names if name in known)
    if missing := [name for name in names if name not in known]:
        _logger.warning("propagators that are not installed are ignored", extra=fields(propagators=missing))


def configured_spans() -> "Spans | None":
    """Start exporting spans, but only if the environment names an endpoint: the exporter would pick one otherwise.

    A platform may set these variables for all its programs, so one that cannot be followed stops no server.
    """
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").lower() or "otlp"
    if not _otlp_setting("ENDPOINT") or exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if exporter != "otlp" or _otlp_setting("PROTOCOL") not in (None, "http/protobuf"):
        cause = "set OTEL_TRACES_EXPORTER to otlp, and OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf"
    else:
        try:
            from breakeven.api.telemetry.spans import Spans

            return Spans()
        except ModuleNotFoundError:
            cause = 'install breakeven with the extra "otel"'
        except ValueError as error:
            cause = f"an OTEL_ variable is wrong: {error}"
    _logger.warning("no spans are exported", extra=fields(cause=cause))
    return None


def _otlp_setting(setting: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or os.getenv(f"OTEL_EXPORTER_OTLP_{setting}") or None
