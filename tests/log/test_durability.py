"""A decision that was answered is in the log, and one that cannot be logged is not answered."""

import resource
import socket
import sys

import httpx
import pytest

from support.processes import serving
from support.traffic import ROW, client_of, decision_ids, eventually, load, lost, predictions, samples

pytestmark = pytest.mark.slow


def test_kill_9_loses_no_answered_decision(registry, location):
    with serving(registry, "--log", location) as server, load(server.url, 8) as replies:
        eventually(lambda: len(replies) > 300)
        server.process.kill()
    assert len(ids := decision_ids(replies)) == len(set(ids)) > 300
    assert not lost(location, ids)


def test_sigterm_finishes_a_request_in_flight(registry, sqlite):
    body = httpx.Request("POST", "/", json={"rows": [ROW]}).content
    with serving(registry, "--log", sqlite) as server:
        address = "127.0.0.1", httpx.URL(server.url).port
        with socket.create_connection(address, 30) as caller, caller.makefile("rb") as reply:
            caller.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
            caller.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
            assert b"100 Continue" in reply.readline()
            server.process.terminate()
            eventually(lambda: "Waiting for connections" in server.output.read_text())
            caller.sendall(body)
            answer = reply.read().decode()
        assert server.process.wait(30) == 0
    assert "200 OK" in answer
    assert not lost(sqlite, [answer.split('"decision_id":"')[1][:36]])


def test_a_stopped_database_gives_503_until_it_is_back(registry, postgres, caplog):
    with client_of(registry, log=(url := postgres.new_database())) as client:
        ids = [predictions(client, [ROW])[0]["decision_id"]]
        client.get("/decisions")
        with postgres.down():
            refused = [client.post("/predict", json={"rows": [ROW]}) for _ in range(3)] + [client.get("/decisions")]
        assert {(reply.status_code, reply.headers["retry-after"]) for reply in refused} == {(503, "1")}
        ids.append(predictions(client, [ROW])[0]["decision_id"])
        assert sum(samples(client.get("/prometheus").text, "breakeven_decisions_total").values()) == 2
    assert not lost(url, ids)
    assert caplog.text.count("refused until the log can be written") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can change another process's limits")
def test_a_file_that_cannot_grow_gives_503_until_it_can(registry, sqlite):
    with serving(registry, "--log", sqlite) as server, load(server.url) as replies:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (300_000, limits[1]))
        eventually(lambda: sum(status == 503 for status, _ in replies) > 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        before = len(decision_ids(replies))
        eventually(lambda: len(decision_ids(replies)) > before + 100)
    assert {status for status, _ in replies} == {200, 503}
    assert not lost(sqlite, decision_ids(replies))
