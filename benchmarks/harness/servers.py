"""Servers on loopback, each pinned to its cores and stopped afterwards."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from harness.commands import BREAKEVEN
from harness.environments import BENCHMARKS, python
from harness.timing import WORK_CORE, on_cores

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    seconds_to_ready: float


def breakeven_server(registry, *options, env=None, cores=WORK_CORE, program=BREAKEVEN):
    port = free_port()
    command = [*program, "serve", "--registry", registry, "--port", port, *options]
    return running(command, port, "/health/ready", env=env, cores=cores)


def uvicorn_server(module, folder, **env):
    """`peers.MODULE`, with uvicorn at its fastest."""
    port = free_port()
    command = [python("peers"), "-m", "uvicorn", f"peers.{module}:app", "--host", HOST, "--port", port]
    command += ["--loop=uvloop", "--http=httptools", "--ws=none", "--lifespan=off"]
    command += ["--no-access-log", "--no-server-header", "--no-proxy-headers"]
    return running(command, port, None, env={"PEER_FOLDER": str(folder), **env})


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, port, ready_path, *, env=None, cores=WORK_CORE):
    """Ready once `ready_path` answers 200, or without one, once anything is answered."""
    command, env = list(map(str, command)), os.environ | (env or {})
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with on_cores(cores):
            process = subprocess.Popen(command, cwd=BENCHMARKS, env=env, stdout=log, stderr=log, process_group=0)
        try:
            while not _is_ready(port, ready_path):
                if process.poll() is not None or time.perf_counter() - start > 300:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.01)
            yield Server(port, process.pid, time.perf_counter() - start)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(port, path):
    connection = HTTPConnection(HOST, port, timeout=300)
    try:
        connection.request("GET", path or "/")
        return connection.getresponse().status == 200 or path is None
    except (ConnectionError, HTTPException):
        return False
    finally:
        connection.close()
