"""Run the application under uvicorn."""

import gc
import os
import sys

import msgspec
import uvicorn

from breakeven.api.app import Service
from breakeven.api.settings import Settings

# Longer than the 60 seconds after which load balancers drop an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75

_HANDOVER = "_BREAKEVEN_WORKER_SETTINGS"


def serve(settings: Settings) -> None:
    # Loaded here even for several workers, so that a damaged version stops the start with its own message.
    service = _prepare(settings)
    os.environ[_HANDOVER] = msgspec.json.encode(settings).decode()
    uvicorn.run(
        service if settings.workers == 1 else f"{__name__}:{worker.__name__}",
        factory=settings.workers > 1,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
    )


def worker() -> Service:
    return _prepare(msgspec.json.decode(os.environ[_HANDOVER], type=Settings))


def _prepare(settings: Settings) -> Service:
    service = Service(settings)
    # While a thread works through a large batch, the event loop waits this long each time it needs the interpreter.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    return service
