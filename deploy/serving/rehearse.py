"""Do all that the serve image is for, with the models of a registry, and fail if any of it cannot be done.

The routes come from the server's own OpenAPI document, so a new one is tried without being named here.
"""

import http.client
import importlib
import json
import pkgutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing

import pyarrow as pa

BREAKEVEN = [sys.executable, "-m", "breakeven"]
ARROW = "application/vnd.apache.arrow.stream"


def import_everything() -> None:
    """Reaches PostgreSQL's driver, S3's client and the exporter of spans, which would need a service to talk to."""
    for package in ("api", "cli", "monitoring", "registry", "report"):
        folders = importlib.import_module(f"breakeven.{package}").__path__
        for module in pkgutil.walk_packages(folders, f"breakeven.{package}."):
            importlib.import_module(module.name)
    importlib.import_module("sqlalchemy.dialects.postgresql.psycopg")


class Client:
    def __init__(self, port: int) -> None:
        self.port = port

    def ask(self, path: str, body: object = None, media: str = "application/json") -> bytes:
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            connection.request("GET" if sent is None else "POST", path, sent, {"Content-Type": media, "Accept": media})
            reply = connection.getresponse()
            content = reply.read()
        # Not every figure applies to every model.
        if reply.status >= (500 if sent is None else 300):
            sys.exit(f"{path} gave {reply.status}: {content!r}")
        return content

    def wait_for(self, server: subprocess.Popen) -> None:
        while server.poll() is None:
            try:
                self.ask("/health/live")
                return
            except ConnectionError:
                time.sleep(0.2)
        sys.exit("the server did not start")


def as_arrow(rows: list) -> bytes:
    table, sink = pa.Table.from_pylist(rows), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)
    return sink.getvalue().to_pybytes()


def try_every_route(client: Client) -> str:
    """Gives the name of one of the models."""
    paths = json.loads(client.ask("/openapi.json"))["paths"]
    names = [path.split("/")[2] for path in paths if path.startswith("/models/") and path.endswith("/predict")]
    client.ask("/lists/stolen", {"add": ["4111"]})
    for name in names:
        predict = f"/models/{name}/predict"
        rows = paths[predict]["post"]["requestBody"]["content"]["application/json"]["example"]["rows"] * 40
        client.ask(predict, as_arrow(rows), ARROW)
        made = json.loads(client.ask(f"{predict}?reasons=2", {"rows": rows}))["predictions"]
        labels = json.loads(client.ask(f"/models/{name}"))["classes"]
        outcomes = [{"decision_id": p["decision_id"], "label": labels[at % len(labels)]} for at, p in enumerate(made)]
        client.ask("/outcomes", {"outcomes": outcomes})
        for path in (path for path in paths if "get" in paths[path]):
            client.ask(path.format(name=name, version=1, list_name="stolen", decision_id=made[0]["decision_id"]))
    for path in ("/", "/docs", "/prometheus"):
        client.ask(path)
    return names[0]


def rehearse(registry: str, scratch: str) -> None:
    import_everything()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        client = Client(probe.getsockname()[1])
    options = ["--registry", registry, "--log", f"{scratch}/log.db"]
    with subprocess.Popen([*BREAKEVEN, "serve", "--host", "127.0.0.1", "--port", str(client.port), *options]) as server:
        try:
            client.wait_for(server)
            name = try_every_route(client)
        finally:
            server.terminate()
    for command in (["show"], ["report", "--output", f"{scratch}/report.html"]):
        subprocess.run([*BREAKEVEN, *command, "--name", name, *options[:2]], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rehearse(sys.argv[1], folder)
