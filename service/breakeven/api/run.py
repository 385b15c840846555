"""Run the application under uvicorn."""

import gc
import logging.config
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from dataclasses import replace
from threading import Thread

import msgspec
import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from breakeven.api.server.allocator import keep_freed_memory
from breakeven.api.server.connection import KEEP_ALIVE_SECONDS, Connection
from breakeven.api.server.keys import check_exposure
from breakeven.api.settings import Settings
from breakeven.api.telemetry import logs
from breakeven.api.telemetry.tracing import drop_missing_propagators
from breakeven.errors import BreakevenError

MAX_CONNECTIONS = 4096
# Files that a worker needs beside its connections: the log's, the registry's and its libraries'.
OTHER_FILES = 128
# Within the 30 seconds that Kubernetes allows between SIGTERM and SIGKILL.
DRAIN_SECONDS = 20
# A worker on a busy machine can take this long to import, and uvicorn kills one that is silent for longer.
SILENCE_SECONDS = 60

_SETTINGS_VARIABLE = "_BREAKEVEN_WORKER_SETTINGS"


def serve(settings: Settings) -> None:
    check_exposure(settings)
    logging.config.dictConfig(logs.CONFIG)
    drop_missing_propagators()
    from breakeven.api.app import Service

    if settings.workers == 1:
        _run_uvicorn(_set_up_process(settings), settings)
        return
    # Loaded once here, so that a fault stops the start with its own message, and all workers share one default.
    default = Service(settings).worker.models.default
    gc.collect()
    with tempfile.TemporaryDirectory(prefix="breakeven-counters-") as counters:
        worker_settings = replace(settings, default_model=default, counters=counters)
        os.environ[_SETTINGS_VARIABLE] = msgspec.json.encode(worker_settings).decode()
        _run_uvicorn(f"{__name__}:{worker_app.__name__}", settings)


def worker_app() -> ASGIApp:
    """Build the application in a worker process, from the settings that its parent put in the environment."""
    settings = msgspec.json.decode(os.environ[_SETTINGS_VARIABLE], type=Settings)
    Thread(target=_stop_with_parent, args=(settings.counters,), daemon=True).start()
    try:
        return _set_up_process(settings)
    except BreakevenError as error:
        # Not uvicorn's own status for a failed start, which would stop the workers that are serving too.
        logging.getLogger(__name__).error("a worker cannot start", extra=logs.fields(cause=error.message))
        sys.exit(1)


def _run_uvicorn(app: ASGIApp | str, settings: Settings) -> None:
    # uvicorn raises the signal again once it has drained. A stop that was asked for is no failure.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        uvicorn.run(
            app,
            factory=isinstance(app, str),
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            timeout_worker_healthcheck=SILENCE_SECONDS,
            interface="asgi3",
            lifespan="on",
            log_config=logs.CONFIG,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            http=Connection,
            ws="none",
        )
    finally:
        signal.signal(signal.SIGTERM, previous)


def _set_up_process(settings: Settings) -> ASGIApp:
    """Build the application, and tune this process's limits, threads, collector and signals for serving."""
    from breakeven.api.app import Service

    service = Service(settings)
    Connection.timeout, Connection.max_open = settings.request_timeout, _raise_file_limit()
    # BLAS sizes its pool by the host's cores, whatever the container's limit.
    threadpool_limits(1)
    # While a thread works through a large batch, the event loop waits this long each time it needs the interpreter.
    sys.setswitchinterval(0.0005)
    # Requests make few cycles, and at the default of 700 the collector keeps going over those in flight.
    gc.set_threshold(20_000)
    gc.freeze()
    keep_freed_memory()
    # Under nohup the signal is ignored, and stays so.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    return service.serve


def _raise_file_limit() -> int:
    """Raise this process's limit on open files as far as needed and allowed, and return how many connections fit."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + OTHER_FILES
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, soft), hard))
    return max(files - OTHER_FILES, files // 2)


def _stop_with_parent(counters: str) -> None:
    """Stop this worker when its parent dies, or it would keep the port from the next server."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(counters, ignore_errors=True)
        signal.raise_signal(signal.SIGTERM)
