"""Requests to a server: checked once, then timed."""

import json
import random
import re
import secrets
import selectors
import socket
import statistics
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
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

    def p99_at(self, rate, seconds=2):
        """Send `rate` requests a second at random moments, and return the p99 of the wait from a moment to its reply.

        The moments do not depend on the replies, so a stall counts against every request that it holds up.
        """
        head = "".join(f"{name}: {value}\r\n" for name, value in {"Host": HOST, **self._headers}.items())
        start = f"POST {self.path} HTTP/1.1\r\n{head}Content-Length: ".encode()
        bodies = (self.bodies[index % len(self.bodies)] for index in range(int(rate * seconds)))
        requests = [b"%s%d\r\n\r\n%s" % (start, len(body), body) for body in bodies]
        with ExitStack() as stack, on_cores(CLIENT_CORE), selectors.DefaultSelector() as selector:
            idle = [stack.enter_context(socket.create_connection((HOST, self.server.port))) for _ in range(64)]
            for connection in idle:
                selector.register(connection, selectors.EVENT_READ)
            self.replies(1)
            waiting, sent, taken, moment = deque(requests), {}, [], time.perf_counter()
            while waiting or sent:
                if waiting and idle and moment <= time.perf_counter():
                    (connection := idle.pop()).sendall(waiting.popleft())
                    sent[connection], moment = (moment, bytearray()), moment + random.expovariate(rate)
                for key, _ in selector.select(0):
                    due, reply = sent[key.fileobj]
                    reply += key.fileobj.recv(2**16)
                    if _is_whole(reply):
                        taken.append(time.perf_counter() - due)
                        del sent[key.fileobj]
                        idle.append(key.fileobj)
        return p99(taken)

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


def _is_whole(reply):
    """Whether all of an HTTP response has come. Any but a 200 stops the benchmark."""
    if not reply.startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"a request failed under load: {reply[:500]}")
    head, ended, body = reply.partition(b"\r\n\r\n")
    return bool(ended) and len(body) == int(re.search(rb"(?i)content-length: (\d+)", head)[1])
