"""What callers can do to a real server's connections."""

import json
import resource
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import httpx
import pytest

from support.processes import serving
from support.programs import program
from support.sockets import connect, post, until_closed
from support.traffic import ROW, eventually, samples

pytestmark = pytest.mark.slow

BODY = json.dumps({"rows": [ROW]}).encode()
HEALTH = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
CLOSE = "Connection: close\r\n"


@pytest.fixture(scope="module")
def server(shared_registry):
    with serving(shared_registry, "--default-model", "loans", "--request-timeout", 1.5) as server:
        yield server
        lines = list(map(json.loads, server.output.read_text().splitlines()))
    assert [line for line in lines if "stack" in line or "pgrade" in line["message"]] == []


def test_an_offer_of_http2_is_declined_and_the_request_scored(server):
    command = [program("curl"), "--silent", "--http2", "--data-binary", BODY, f"{server.url}/predict"]
    assert json.loads(subprocess.check_output(command)) == httpx.post(f"{server.url}/predict", content=BODY).json()


@pytest.mark.parametrize("filler", [b"X-Long: " + b"a" * 20_000, b"X-Many: a\r\n" * 200])
def test_headers_past_the_limit_are_refused_before_they_end(server, filler):
    assert until_closed(connect(server.url, b"GET / HTTP/1.1\r\n" + filler)).startswith(b"HTTP/1.1 400")


def test_connections_that_stall_are_closed_but_an_idle_one_is_kept(server):
    with connect(server.url, HEALTH) as idle:
        silent, headers = connect(server.url), connect(server.url, HEALTH[:30])
        bodies = [connect(server.url, post(b" " * sent, length=sent + 10)) for sent in (0, 10, 100_000)]
        assert until_closed(silent) == until_closed(headers) == b""
        assert [until_closed(body)[:12] for body in bodies] == [b"HTTP/1.1 408"] * 3
        idle.sendall(post(BODY, headers=CLOSE))
        assert until_closed(idle).count(b"HTTP/1.1 200") == 2


def test_a_trickle_runs_out_of_time_but_a_slow_upload_does_not(server):
    steady = connect(server.url, post(BODY, headers=CLOSE, length=len(BODY) + 30 * 5000))
    trickle = connect(server.url, post(b"", length=1000))
    for turn in range(30):
        steady.sendall(b" " * 5000)
        trickle.sendall(b" " * (turn < 10))
        time.sleep(0.1)
    assert until_closed(steady).startswith(b"HTTP/1.1 200")
    assert until_closed(trickle).startswith(b"HTTP/1.1 408")


def test_head_is_answered_on_a_connection_that_stays_open(server):
    with closing(HTTPConnection(httpx.URL(server.url).netloc.decode(), timeout=30)) as caller:
        for method, body in [("HEAD", b""), ("GET", b'{"status":"ready"}')] * 2:
            caller.request(method, "/health/ready")
            reply = caller.getresponse()
            assert (reply.status, reply.read(), reply.will_close) == (200, body, False)


def test_an_http_1_0_caller_that_asks_for_keep_alive_is_not_left_waiting(server):
    request = post(BODY, headers="Connection: Keep-Alive\r\n").replace(b"HTTP/1.1", b"HTTP/1.0")
    reply = until_closed(connect(server.url, request, seconds=30))
    assert reply.startswith(b"HTTP/1.1 200")
    assert b"\r\nconnection: close\r\n" in reply


@pytest.mark.parametrize(
    ("target", "host", "status"),
    [
        ("http://localhost:8000/predict?reasons=1", b"localhost", b"200"),
        ("HTTPS://localhost/models/loans/predict/?reasons=1", b"other.example", b"200"),
        ("http://other.example/predict", b"localhost", b"403"),
    ],
)
def test_a_target_may_be_a_whole_url_whose_host_replaces_the_header(server, target, host, status):
    reply = until_closed(connect(server.url, post(BODY, target, CLOSE).replace(b"Host: localhost", b"Host: " + host)))
    assert (reply[9:12], b'"reasons"' in reply) == (status, status == b"200")


def test_a_refused_expect_closes_the_connection_and_an_accepted_one_does_not(server):
    expect = "Expect: 100-continue\r\n"
    refused = until_closed(connect(server.url, post(b"", headers=expect, length=2**30), seconds=30))
    assert refused.startswith(b"HTTP/1.1 413")
    assert b"\r\nconnection: close\r\n" in refused
    accepted = until_closed(connect(server.url, post(BODY, headers=expect) + post(BODY, headers=CLOSE)))
    assert accepted.count(b"HTTP/1.1 200") == 2


def test_a_pipelined_request_whose_body_stalls_times_out(server):
    replies = until_closed(connect(server.url, post(BODY) + post(b"{", length=100), seconds=30))
    assert [reply[:3] for reply in replies.split(b"HTTP/1.1 ")[1:]] == [b"200", b"408"]


def test_pipelined_requests_are_answered_in_order(server):
    requests = post(BODY) + post(b"{") + HEALTH * 500 + post(b" " * 200_000 + BODY) + post(BODY, headers=CLOSE)
    replies = until_closed(connect(server.url, requests)).split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"422", *[b"200"] * 502]


def test_a_flood_of_pipelined_requests_whose_replies_are_not_read_is_cut_off(server):
    with connect(server.url) as flood, pytest.raises(ConnectionError):
        flood.sendall(HEALTH * 2_000_000)
    assert httpx.get(f"{server.url}/health/live").is_success


def test_a_caller_that_does_not_read_its_reply_is_dropped(server):
    def answered():
        return samples(httpx.get(f"{server.url}/prometheus").text, "breakeven_decisions_total").get(
            ("C", "grades", "1")
        )

    body = json.dumps({"columns": {"x": [2] * 100_000, "y": [0] * 100_000, "kind": ["k15"] * 100_000}}).encode()
    unread = connect(server.url, post(body, "/models/grades/predict"))
    eventually(answered)
    # This one is closed for its silence only after the other's time is up.
    for _ in range(2):
        until_closed(connect(server.url))
    assert not until_closed(unread).endswith(b"]}")


def test_silent_sockets_give_way_to_a_health_check(registry):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    with serving(registry, preexec_fn=few_files) as server, ExitStack() as stack:
        silent = [stack.enter_context(connect(server.url)) for _ in range(400)]
        assert until_closed(silent[0]) == b""
        assert httpx.get(f"{server.url}/health/ready").is_success


def test_a_hangup_drains_as_sigterm_does(registry, tmp_path):
    with serving(registry, "--log", tmp_path / "log.db") as server:
        caller = connect(server.url, post(BODY[:10], headers="Expect: 100-continue\r\n", length=len(BODY)))
        assert caller.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "Waiting for connections" in server.output.read_text())
        caller.sendall(BODY[10:])
        assert until_closed(caller).startswith(b"HTTP/1.1 200")
        assert server.process.wait(30) == 0
    with closing(sqlite3.connect(tmp_path / "log.db")) as log:
        assert log.execute("select count(*) from decisions").fetchone() == (1,)
