"""A real S3 server (SeaweedFS) and a mock that misbehaves, both on loopback with dummy keys."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from support.processes import free_port
from support.programs import program

KEYS = {"accessKey": "dummy", "secretKey": "dummy-secret"}
BUCKET = "registry"


@dataclass
class S3:
    url: str
    process: subprocess.Popen


def use_endpoint(url, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEYS["accessKey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEYS["secretKey"])
    monkeypatch.setenv("AWS_REGION", "us-east-1")


@contextmanager
def s3_server(folder):
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    identity = {"name": "tests", "credentials": [KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    # For a test that alters requests on their way, which a signature would not allow.
    unsigned = {"name": "anonymous", "actions": ["Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, unsigned]}))
    command = [
        *(program("weed"), "server", "-s3", "-dir=.", "-s3.config=s3.json", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-volume.max=20"),
        *("-master.peers=none", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (folder / "weed.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        server = S3(f"http://127.0.0.1:{ports['s3.port']}", process)
        deadline = time.monotonic() + 120
        while not _has_bucket(server, f"http://127.0.0.1:{ports['filer.port']}"):
            assert process.poll() is None, (folder / "weed.log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()
        for port in ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()


def _has_bucket(server, filer):
    # A folder under /buckets is a bucket.
    with suppress(httpx.TransportError):
        httpx.get(server.url, verify=False)
        return httpx.put(f"{filer}/buckets/{BUCKET}/ready", content=b"yes", verify=False).is_success
    return False


class MockS3(ThreadingHTTPServer):
    """Create-if-absent and read, at `bytes_per_second`. Each of `refusals` is the status of one upload to come."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _MockHandler)
        self.objects, self.writers, self.requests, self.refusals = {}, {}, [], []
        self.bytes_per_second = 10**9
        self.answering = threading.Event()
        self.answering.set()


@contextmanager
def mock_s3(monkeypatch):
    with MockS3() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        use_endpoint(f"http://127.0.0.1:{server.server_port}", monkeypatch)
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()


class _MockHandler(BaseHTTPRequestHandler):
    def answer(self):
        server, key = self.server, self.path.removeprefix(f"/{BUCKET}/")
        server.requests.append((self.command, key))
        if not server.answering.is_set():
            server.answering.wait()
            return
        status = self.store(key) if self.command == "PUT" else 200 if key in server.objects else 404
        content = server.objects.get(key, b"") if self.command != "PUT" else b""
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", '"tag"')
        self.send_header("x-amz-meta-writer", server.writers.get(key, ""))
        self.end_headers()
        for start, end in self.paced(len(content) if self.command == "GET" else 0):
            self.wfile.write(content[start:end])

    do_GET = do_HEAD = do_PUT = answer

    def store(self, key):
        content = b"".join(
            self.rfile.read(end - start) for start, end in self.paced(int(self.headers["content-length"]))
        )
        if self.server.refusals and key != ".create-check":
            return self.server.refusals.pop()
        if key in self.server.objects:
            return 412
        self.server.objects[key], self.server.writers[key] = content, self.headers["x-amz-meta-writer"]
        return 200

    def paced(self, size, step=50_000):
        for start in range(0, size, step):
            time.sleep(step / self.server.bytes_per_second)
            yield start, min(start + step, size)
