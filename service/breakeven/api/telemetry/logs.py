"""The server's own log: a line of JSON for each event, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any


class JsonLines(logging.Formatter):
    """Formats each log record as one line of JSON. An exception gives its type and stack, but never its text."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # An unexpected exception's own text is left out, since it may quote a customer's data.
            frames = traceback.extract_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)


def _without_upgrades(record: logging.LogRecord) -> bool:
    """Filter out uvicorn's two harmless warnings about the HTTP/2 upgrade that Java offers with every request."""
    return not str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))


def fields(**values: Any) -> dict[str, Any]:
    """Wrap values as a logging call's `extra`, so that they become fields of its JSON line."""
    return {"fields": values}


CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json", "filters": [_without_upgrades]}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"breakeven": {"level": "INFO"}, "uvicorn": {"level": "INFO"}},
}
