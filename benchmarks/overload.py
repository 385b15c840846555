"""The heaviest requests that the default limits let through, and some that they do not, several at once.

Part of resilience.py. A worker with the log on is killed if it ever holds 1.5 GB, while a second process asks for
its health and for one row, over and over.
"""

import gzip
import json
import multiprocessing
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

import breakeven
from harness.servers import HOST, breakeven_server
from harness.timing import CORES
from support.bodies import ARROW, arrow_stream, tensors
from support.samples import LOANS, loans
from support.sockets import connect, post
from support.traffic import ROW

CAP_BYTES, SLOWEST_SECONDS, AT_ONCE = 1500 * 10**6, 1, 4
FULL = 2**26 - 10_000
WIDE = [f"x{at}" for at in range(300)]
ARROW_TYPE = f"Content-Type: {ARROW['Content-Type']}\r\n"


def train(registry):
    random = np.random.default_rng(0)
    wide = pl.DataFrame(random.normal(size=(600, len(WIDE))).round(2), WIDE).with_columns(loans()["status"])
    for name, table, family in (
        ("loans", loans(), "boosting"),
        ("knn", loans(8000), "knn"),
        ("wide", wide, "logistic"),
    ):
        breakeven.train(table, **LOANS, name=name, model=family, folds=2, optional=table.columns, registry=registry)


def as_json(document, filler=""):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).replace('"@"', filler).encode()


def nested(size):
    return "[" + ",".join(["[" + ",".join(["[]"] * 50_000) + "]"] * (size // 150_003)) + "]"


def arrow(rows, names=ROW, **columns):
    return arrow_stream(pa.table({name: pa.nulls(rows) for name in names} | columns))


def status_of(url, request):
    """Sends it, and reads the reply to its end."""
    with connect(url, request, 600) as caller, suppress(ConnectionError):
        reply = caller.makefile("rb")
        status = reply.readline()[9:12].decode()
        headers = dict(line.lower().partition(b":")[::2] for line in iter(lambda: reply.readline().strip(), b""))
        reply.read(int(headers.get(b"content-length", 0)))
        return status or "closed"
    return "closed"


def sent(request, url, times=AT_ONCE):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(partial(status_of, url), [request] * times))


def left(request, url, times=AT_ONCE, seconds=3):
    """Sends it, reads nothing, and goes."""

    def call(_):
        with suppress(TimeoutError), connect(url, request, 10):
            time.sleep(seconds)
        return "left"

    with ThreadPoolExecutor(min(times, 1000)) as pool:
        return list(pool.map(call, range(times)))


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def trials():
    """Each is what it sends, and a function of the server's address. Bodies are made only as they are needed."""

    def predict(body, path="/predict", headers=""):
        return partial(sent, post(body, path, headers))

    wide, infer, longest = "/models/wide/predict", "/v2/models/loans/infer", "\U0001f600" + "x" * 9990
    yield "16,000 digits and a letter in a number", predict(as_json({"rows": [ROW | {"age": "1" * 16_000 + "x"}]}))
    yield "10 MB of digits in a category", predict(as_json({"rows": [ROW | {"shop": "1." + "0" * 10**7 + "x"}]}))
    yield "64 MiB in one value, not ASCII", predict(as_json({"rows": [ROW | {"age": "\U0001f600" + "1" * FULL}]}))
    yield "64 MiB of the longest values", predict(as_json({"rows": [ROW | {"shop": longest}] * 6500}))
    uneven = [ROW | {"shop": longest}] * 5500 + [ROW] * 90_000
    yield "The same, before 90,000 short rows", predict(as_json({"rows": uneven}))
    yield "400 MB of unfinished headers", partial(left, b"GET / HTTP/1.1\r\nX: " + b"a" * 400 * 10**6)
    yield "12 MB of pipelined requests, unread, 40 times", partial(left, get("/models") * 300_000, times=40)
    yield "1,000 sockets with half their headers", partial(left, get("/")[:20], times=1000)
    yield "17 MB of nested lists in an extra field", predict(as_json({"rows": [ROW | {"x": "@"}]}, nested(17 * 10**6)))
    yield (
        "64 MiB of them, and a number as text",
        predict(as_json({"rows": [ROW | {"age": "4", "x": "@"}]}, nested(FULL))),
    )
    yield "64 MiB of them in V2", predict(as_json(tensors([ROW]) | {"parameters": {"x": "@"}}, nested(FULL)), infer)
    yield "64 MiB of them as outcomes", predict(as_json({"outcomes": "@"}, nested(FULL)), "/outcomes")
    yield "100,000 rows of 300 fields, all left out", predict(as_json({"rows": [{}] * 100_000}), wide)
    yield "64 MiB in 300 columns of zeros", predict(as_json({"columns": dict.fromkeys(WIDE, [0] * 100_000)}), wide)
    yield "100,000 null rows in Arrow", predict(arrow(100_000), headers=ARROW_TYPE)
    yield "The same, with 300 reasons", predict(arrow(100_000, WIDE), f"{wide}?reasons=300", ARROW_TYPE)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), ["x" * 3000])
    yield "An Arrow dictionary that repeats 3 KB", predict(arrow(100_000, shop=repeated), headers=ARROW_TYPE)
    yield "1 GB of zeros in gzip", predict(gzip.compress(bytes(10**9), 6), headers="Content-Encoding: gzip\r\n")
    most = as_json({"rows": [ROW | {"x": "x" * 500}] * 100_000})
    yield "100,000 rows in 64 MiB, with six reasons", predict(most, "/predict?reasons=6")
    yield "The same, replies unread", partial(left, post(most, "/predict?reasons=6"), seconds=15)
    some = as_json({"rows": loans(5000).to_dicts()})
    yield "5,000 rows with reasons on kNN, callers gone", partial(left, post(some, "/models/knn/predict?reasons=4"))

    def beside_uploads(url):
        with ThreadPoolExecutor(1) as pool:
            uploads = pool.submit(left, post(bytes(FULL), length=2**26), url, seconds=5)
            time.sleep(3)
            return sent(post(as_json({"rows": [ROW | {"x": "x" * 1000}] * 30})), url) + uploads.result()

    yield "Four stalled 64 MiB uploads, then 30 rows", beside_uploads
    yield "Six `/drift?rows=100000`", partial(sent, get("/drift?rows=100000"), times=6)
    yield "Fifty first reports", partial(sent, get("/models/loans/report"), times=50)


def watch(server, stop, waits):
    """The longest wait for a health check and for one row. Any failure is an endless wait."""
    requests = ("GET", "/health/ready", None), ("POST", "/predict", as_json({"rows": [ROW]}))
    while not stop.wait(0.02):
        if peak_bytes(server.pid) > CAP_BYTES:
            os.kill(server.pid, signal.SIGKILL)
        for at, request in enumerate(requests):
            start, answered = time.perf_counter(), False
            with closing(HTTPConnection(HOST, server.port, timeout=60)) as caller, suppress(OSError, HTTPException):
                caller.request(*request)
                answered = caller.getresponse().status == 200
            waits[at] = max(waits[at], time.perf_counter() - start if answered else float("inf"))


def peak_bytes(pid):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields.get("VmHWM", "0").split()[0]) * 1024


def checks(folder):
    """One worker takes them all in turn, so what one leaves behind counts against the next."""
    train(registry := folder / "overloaded")
    options = "--default-model", "loans", "--log", folder / "overloaded.db"
    processes = multiprocessing.get_context("spawn")
    with breakeven_server(registry, *options, cores=CORES) as server:
        for what, trial in trials():
            Path(f"/proc/{server.pid}/clear_refs").write_text("5")
            stop, waits = processes.Event(), processes.Array("d", 2)
            (watcher := processes.Process(target=watch, args=(server, stop, waits), daemon=True)).start()
            while not waits[1]:
                time.sleep(0.05)
            start, statuses = time.perf_counter(), Counter(trial(f"http://{HOST}:{server.port}"))
            seconds = time.perf_counter() - start
            stop.set()
            watcher.join()
            answers = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
            peak = peak_bytes(server.pid)
            found = (
                f"{answers} in {seconds:.1f} s; {peak / 1e6:,.0f} MB; health {waits[0]:.2f} s, one row {waits[1]:.2f} s"
            )
            yield what, found, 0 < peak < CAP_BYTES and max(waits) < SLOWEST_SECONDS and "500" not in statuses
