"""Limits follow the work, large work keeps out of the way of small, and work stops with its caller."""

import asyncio
import gzip
import json
import shutil
import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pytest

import breakeven
from breakeven.api.serving import dispatch
from breakeven.model.model import Model
from support.bodies import ARROW, arrow_stream, tensors
from support.processes import serving
from support.samples import LOANS, loans
from support.sockets import connect, post
from support.traffic import LOCAL, ROW, client_of, eventually, predictions, samples

pytestmark = pytest.mark.slow

NESTED = "[" + ",".join(["[" + ",".join(["[]"] * 50_000) + "]"] * 25) + "]"


@pytest.fixture(scope="module")
def client(shared_registry, tmp_path_factory):
    log = str(tmp_path_factory.mktemp("log") / "decisions.db")
    registry = shutil.copytree(shared_registry, tmp_path_factory.mktemp("optional") / "models")
    breakeven.policy("loans", registry=registry, optional=list(ROW), promote=True)
    with client_of(registry, default_model="loans", log=log) as client:
        yield client


def nulls(rows, **columns):
    return arrow_stream(pa.table({name: pa.nulls(rows) for name in ROW} | columns))


@pytest.mark.parametrize("field", ["amount", "purpose", "id"])
def test_a_value_past_the_limit_is_refused_by_row_and_field(client, field):
    reply = client.post("/predict", json={"rows": [ROW, ROW | {field: "1." + "0" * 32_000 + "x"}]})
    [detail] = reply.json()["error"]["details"]
    assert (reply.status_code, detail["row"], detail["field"], "10,000" in detail["message"]) == (422, 1, field, True)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/predict", {"rows": [ROW | {"extra": "@"}]}, 200),
        ("/predict", {"rows": [ROW | {"age": "40"}], "extra": "@"}, 200),
        ("/predict", {"rows": [ROW | {"age": "40", "extra": "@"}]}, 200),
        ("/predict", {"rows": [ROW | {"age": "@"}]}, 422),
        ("/predict", {"columns": {name: ["@"] for name in ROW}}, 422),
        ("/v2/models/loans/infer", tensors([ROW]) | {"parameters": {"extra": "@"}}, 200),
        ("/outcomes", {"outcomes": ["@"]}, 413),
    ],
)
def test_nested_lists_take_a_small_multiple_of_the_body(client, path, body, status):
    content = json.dumps(body).replace('"@"', NESTED, 1).encode()
    tracemalloc.start()
    try:
        assert client.post(path, content=content).status_code == status
        assert tracemalloc.get_traced_memory()[1] < 10 * len(content)
    finally:
        tracemalloc.stop()


def test_a_small_body_of_many_rows_is_not_scored_on_the_event_loop(client, monkeypatch):
    threads, real = set(), Model.decide
    monkeypatch.setattr(Model, "decide", lambda *own: threads.add(threading.current_thread().name) or real(*own))
    assert len(body := nulls(5000)) < 2000
    assert len(client.post("/predict", content=body, headers=ARROW).json()["predictions"]) == 5000
    assert threads == {"medium requests_0"}


def test_arrow_is_limited_by_its_decoded_size(client):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), ["x" * 3000])
    view = pa.array(["x" * 3000], pa.string_view()).buffers()
    views = pa.Array.from_buffers(pa.string_view(), 100_000, [None, pa.py_buffer(bytes(view[1]) * 100_000), view[2]])
    for column in (repeated, views):
        assert client.post("/predict", content=nulls(100_000, shop=column), headers=ARROW).status_code == 413
    empty = arrow_stream(pa.Table.from_batches(pa.Table.from_pylist([ROW]).to_batches() * 20_000))
    assert "batches times its columns" in client.post("/predict", content=empty, headers=ARROW).text


def test_a_compressed_body_is_limited_by_its_decoded_size(client):
    reply = client.post("/predict", content=gzip.compress(bytes(2**26 + 1), 1), headers={"Content-Encoding": "gzip"})
    assert (reply.status_code, "uncompressed" in reply.text) == (413, True)


def test_rows_times_reasons_is_limited_and_counts_only_reasons_that_exist(client, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_REASONS", 60)
    assert len(predictions(client, [ROW] * 10, "/predict?reasons=1000")) == 10
    assert client.post("/predict?reasons=6", json={"rows": [ROW] * 11}).status_code == 413


def test_a_result_past_its_limit_is_refused_and_nothing_of_it_logged(registry, tmp_path, monkeypatch):
    monkeypatch.setattr("breakeven.api.settings.Settings.max_result_bytes", 10**6)
    breakeven.policy(registry=registry, optional=list(ROW), promote=True)
    with client_of(registry, log=str(tmp_path / "log.db")) as client:
        assert client.post("/predict", content=nulls(50_000), headers=ARROW).status_code == 413
        assert client.get("/decisions").json() == {"decisions": []}


def test_stalled_uploads_leave_room_for_ordinary_requests_and_give_it_back(registry):
    service = client_of(registry, max_body_bytes=2**20).app

    async def stalled():
        yield bytes(2**20 - 1)
        await asyncio.Event().wait()

    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(service), base_url=LOCAL) as caller:

            def send(content):
                return asyncio.create_task(caller.post("/predict", content=content))

            uploads = [send(stalled()) for _ in range(8)]
            statuses = [reply.status_code for reply in await asyncio.gather(*uploads[4:])]
            statuses.append((await send(json.dumps({"rows": [ROW] * 1000}))).status_code)
            uploads[0].cancel()
            await asyncio.wait(uploads[:1])
            return [*statuses, (await send(json.dumps({"rows": [ROW]}).ljust(2**20))).status_code]

    assert asyncio.run(run()) == [503] * 4 + [200, 200]


@pytest.mark.parametrize(
    ("slow", "path"),
    [
        ("breakeven.report.page.render", "/models/loans/report"),
        ("breakeven.api.routes.monitoring.logged_drift", "/drift"),
    ],
)
def test_slow_queries_run_one_at_a_time_and_hold_up_nothing_else(registry, tmp_path, monkeypatch, slow, path):
    release, running = threading.Event(), []
    monkeypatch.setattr(slow, lambda *_: running.append(1) or (release.wait(60) and "done"))
    with client_of(registry, log=str(tmp_path / "log.db")) as client, ThreadPoolExecutor(50) as pool:
        calls = [pool.submit(client.get, path) for _ in range(50)]
        try:
            eventually(lambda: running)
            for other in ("/models", "/models/loans", "/metrics", "/decisions"):
                assert client.get(other).status_code == 200
            assert len(predictions(client, [ROW] * 300)) == 300
            assert len(running) == 1
        finally:
            release.set()
        assert {call.result().status_code for call in calls} == {200}


def test_drift_does_not_wait_for_a_live_report(registry, tmp_path, monkeypatch):
    release, running = threading.Event(), []
    monkeypatch.setattr(
        "breakeven.report.live.page.render", lambda *_: running.append(1) or (release.wait(60) and "done")
    )
    with client_of(registry, log=str(tmp_path / "log.db")) as client, ThreadPoolExecutor(1) as pool:
        report = pool.submit(client.get, "/models/loans/report/live")
        try:
            eventually(lambda: running)
            assert (client.get("/drift").status_code, report.done()) == (200, False)
        finally:
            release.set()


def test_small_requests_pass_long_ones_whose_work_stops_when_their_callers_go(tmp_path):
    breakeven.train(loans(3000), **LOANS, model="knn", folds=2, registry=tmp_path)
    body = json.dumps({"columns": loans(100_000).to_dict(as_series=False)}).encode()
    with serving(tmp_path) as server, httpx.Client(base_url=server.url, timeout=60) as client:
        process = psutil.Process(server.process.pid)
        callers = [connect(server.url, post(body, "/predict?reasons=4")) for _ in range(2)]
        eventually(lambda: process.cpu_percent(0.2) > 10)
        for rows, query in ((1, ""), (1, "?reasons=4"), (1000, "")):
            assert len(predictions(client, [ROW] * rows, f"/predict{query}")) == rows
        for caller in callers:
            caller.close()
        eventually(lambda: samples(client.get("/prometheus").text, "breakeven_requests_total").get(("/predict", "499")))
        server.process.terminate()
        # Each of those requests is minutes of work, and a thread that went on with one would keep the process.
        assert server.process.wait(15) == 0


def test_a_long_requests_decisions_are_committed_in_parts_between_those_of_others(registry, tmp_path):
    with client_of(registry, log=str(tmp_path / "log.db")) as client, ThreadPoolExecutor(1) as pool:
        log, sizes, passed = client.app.worker.log, [], threading.Event()
        append = log.append
        log.append = lambda entries, *more: (sizes.append(len(entries)), passed.wait(0.2), append(entries, *more))[2]
        long = pool.submit(predictions, client, [ROW] * 50_000)
        eventually(lambda: sizes)
        predictions(client, [ROW])
        assert not long.done()
        passed.set()
        assert len(long.result()) + 1 == sum(sizes)
    assert max(sizes) < 2000


def test_a_request_waits_one_log_timeout_and_not_also_that_of_the_commit_before_it(registry, tmp_path):
    with client_of(registry, log=str(tmp_path / "log.db"), log_timeout=0.1) as client:
        log, release = client.app.worker.log, threading.Event()
        log.append = lambda *_: release.wait(60) and []
        try:
            assert [client.post("/predict", json={"rows": [ROW]}).status_code for _ in range(2)] == [503, 503]
        finally:
            release.set()


def test_a_request_refused_for_a_locked_log_is_not_logged_later(registry, tmp_path):
    with client_of(registry, log=str(tmp_path / "log.db"), log_timeout=0.3) as client, ThreadPoolExecutor(4) as pool:
        with closing(sqlite3.connect(tmp_path / "log.db")) as writer:
            writer.execute("BEGIN IMMEDIATE")
            replies = list(pool.map(lambda _: client.post("/predict", json={"rows": [ROW]}), range(4)))
        assert {reply.status_code for reply in replies} == {503}
        predictions(client, [ROW])
        assert len(client.get("/decisions").json()["decisions"]) == 1


def test_a_long_value_in_an_earlier_log_does_not_stop_drift(registry, tmp_path):
    with client_of(registry, log=str(tmp_path / "log.db")) as client:
        predictions(client, [ROW])
        with closing(sqlite3.connect(tmp_path / "log.db")) as log, log:
            log.execute("UPDATE decisions SET inputs = ?", [json.dumps(ROW | {"shop": "x" * 50_000})])
        assert client.get("/drift").json()["features"]["shop"]["unseen_rate"] == 1
