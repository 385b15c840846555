"""Requests to a server: checked once, then timed."""

import json
import secrets
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import polars as pl

from harness.servers import HOST, Server
from harness.timing import CLIENT_CORE, durations, on_cores, p99

CONNECTIONS = 16
# As a header's value: a new one in each request.
UNIQUE = "<unique>"


class Served(NamedTuple):
    """Requests a second, and the p99 in seconds."""

    rate: float
    p99: float


def as_json(body):
    return json.dumps(body, separators=(",", ":")).encode()


def one_row_each(rows):
    return [as_json({"rows": [row]}) for row in rows]


@dataclass(frozen=True)
class Load:
    """With the method GET, `bodies` are queries."""

    server: Server
    bodies: Sequence[bytes]
    path: str = "/predict"
    headers: Mapping[str, str] = field(default_factory=dict)
    method: str = "POST"

    def replies(self, most):
        with self._connection() as connection:
            return [self._parsed(self._send(connection, body)) for body in self.bodies[:most]]

    def _parsed(self, reply):
        return {"predictions": pl.read_ipc_stream(reply).to_dicts()} if "Accept" in self.headers else json.loads(reply)

    def probabilities(self, most=50):
        return [row["probability"] for reply in self.replies(most) for row in reply["predictions"]]

    def concurrently(self, seconds=1, connections=CONNECTIONS):
        """By wrk."""
        with tempfile.NamedTemporaryFile() as bodies, on_cores(CLIENT_CORE):
            bodies.write(b"\n".join(self.bodies))
            bodies.flush()
            command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s"]
            command += [f"--header={name}: {value}" for name, value in self._headers.items()]
            command += ["-s", Path(__file__).with_suffix(".lua"), f"http://{HOST}:{self.server.port}{self.path}"]
            command += ["--", bodies.name, *([str(secrets.randbits(31))] if UNIQUE in self.headers.values() else [])]
            output = subprocess.check_output(command, text=True)
        requests, microseconds, tail, failed = map(float, output.splitlines()[-1].split())
        if failed:
            raise SystemExit(f"requests failed under load:\n{output}")
        # This queues behind the requests that wrk abandoned, which would otherwise eat into the next side's turn.
        self.replies(1)
        return Served(1e6 * requests / microseconds, tail / 1e6)

    def in_turn(self, at_least=0.3):
        """Back to back on one connection. wrk drops the request in flight, which would wrong the slower side."""
        with self._connection() as connection, on_cores(CLIENT_CORE):
            taken = durations(lambda body: self._send(connection, body), self.bodies, at_least)
        return Served(1 / statistics.mean(taken), p99(taken))

    def beside(self, other):
        """On one connection, while `other` is sent back to back on a second."""
        with on_cores(CLIENT_CORE), ThreadPoolExecutor(1) as pool:
            background = pool.submit(other.in_turn, 1.2)
            served = self.concurrently(connections=1)
            background.result()
        return served

    @property
    def _headers(self):
        return {"Content-Type": "application/json", **self.headers}

    def _connection(self):
        return closing(HTTPConnection(HOST, self.server.port, timeout=120))

    def _send(self, connection, body):
        path, body = (f"{self.path}?{body}", None) if self.method == "GET" else (self.path, body)
        headers = {name: secrets.token_hex(12) if own == UNIQUE else own for name, own in self._headers.items()}
        connection.request(self.method, path, body, headers)
        response = connection.getresponse()
        reply = response.read()
        if response.status != 200:
            raise SystemExit(f"{self.path} answered {response.status}: {reply[:500]}")
        return reply
