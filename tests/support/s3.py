"""A real S3 server (SeaweedFS) on loopback, with dummy keys."""

import json
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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

    @property
    def variables(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
            "AWS_REGION": "us-east-1",
        }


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
