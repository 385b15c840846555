"""The command line, in this process or in its own, and a real server on loopback."""

import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import httpx

from breakeven.cli import main

BREAKEVEN = [sys.executable, "-m", "breakeven"]


@dataclass
class Result:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def cli(*arguments):
    """Run a command in this process. An exception other than an exit fails the test, as a traceback should."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with patch.object(sys, "argv", ["breakeven", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return Result(status, out.getvalue(), err.getvalue())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    output: Path


@contextmanager
def serving(registry, *options, env=None, **starting):
    port = free_port()
    command = [*BREAKEVEN, "serve", "--registry", str(registry), "--port", str(port), *map(str, options)]
    with tempfile.TemporaryDirectory() as folder, (output := Path(folder) / "server.log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}), **starting)
        try:
            server = Server(f"http://127.0.0.1:{port}", process, output)
            _wait_until_ready(server)
            yield server
        finally:
            process.terminate()
            process.wait(30)


def _wait_until_ready(server):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and server.process.poll() is None:
        try:
            if httpx.get(f"{server.url}/health/ready", verify=False).is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.05)
    raise AssertionError(f"the server did not start:\n{server.output.read_text()}")
