import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

import breakeven
from breakeven import InputError, UnavailableError
from breakeven.registry.catalog import Registry
from breakeven.registry.store import Store
from breakeven.registry.versions import Destination
from support.manifests import CONTENTS
from support.processes import cli, free_port, serving
from support.s3 import BUCKET, s3_server, use_endpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def location(s3, monkeypatch, tmp_path):
    use_endpoint(s3.url, monkeypatch)
    return f"s3://{BUCKET}/team/{tmp_path.name}"


@pytest.fixture
def model(shared_registry):
    return breakeven.load("loans", registry=shared_registry)


@contextmanager
def relay(s3, monkeypatch, *, drop_header=None, fail_once=None):
    """Stands between the store and the server, to play one that misbehaves."""
    failing = {fail_once}

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            headers = {name: value for name, value in self.headers.items() if name.lower() != drop_header}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            reply = httpx.request(self.command, s3.url + self.path, headers=headers, content=body, verify=False)
            name = self.path.rsplit("/", 1)[-1]
            self.send_response(500 if name in failing else reply.status_code)
            failing.discard(name)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_HEAD = do_PUT = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            yield
        finally:
            server.shutdown()


def test_a_model_is_published_listed_and_loaded(location, model):
    Destination(None, location).publish(model)
    assert cli("policy", "--cost-fp", 1, "--promote", "--registry", location + "/").status == 0
    assert breakeven.load(registry=location).policy.threshold == 0.5
    assert cli("rollback", "--registry", location).status == 0
    assert breakeven.load(registry=location).predict(model.example()) == model.predict(model.example())
    assert "loans" in cli("list", "--registry", location).out
    assert Registry(location + "-other").names() == []


def test_publishers_at_once_all_land(location):
    start = threading.Barrier(8)

    def add(number):
        registry = Registry(location)
        start.wait()
        # The same first file, as from the same seed and data.
        return registry.add("loans", CONTENTS, {"first": b"same", "own": b"%d" % number}).version

    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(add, range(8)))
    registry = Registry(location)
    assert sorted(versions) == list(range(1, 9))
    assert [int(registry.file(registry.manifest("loans", version), "own")) for version in versions] == list(range(8))


def test_a_write_that_landed_but_was_answered_with_an_error_counts_as_ours(location, s3, monkeypatch):
    with relay(s3, monkeypatch, fail_once="entry"):
        store = Store(location)
        assert store.create("entry", b"first")
        assert not store.create("entry", b"first")


def test_a_server_that_would_overwrite_is_refused(location, s3, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    with relay(s3, monkeypatch, drop_header="if-none-match"), pytest.raises(InputError, match="ignores If-None-Match"):
        Store(f"s3://{BUCKET}/open").create("entry", b"first")


def test_faults_are_named_without_the_keys(location, monkeypatch):
    with pytest.raises(UnavailableError, match="NoSuchBucket"):
        Registry("s3://absent/models").names()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    result = cli("list", "--registry", location)
    assert result.status == 1
    assert result.err.endswith("SignatureDoesNotMatch\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "cannot be used" in cli("list", "--registry", location).err
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9000")
    assert "AWS_ENDPOINT_URL must be an address" in cli("list", "--registry", location).err


@pytest.mark.parametrize("bad", ["s3://", "s3://key:secret@bucket/models", "s3://bucket/../up", "gs://bucket/models"])
def test_other_addresses_are_refused(location, bad):
    result = cli("list", "--registry", bad)
    assert result.status == 2
    assert "s3://BUCKET/PREFIX" in result.err
    assert "secret" not in result.err


def test_two_servers_follow_a_promotion_and_outlast_an_outage(location, model, s3):
    Destination(None, location).publish(model)

    def answers():
        replies = [httpx.post(f"{s.url}/predict", json={"rows": [model.example()]}, verify=False) for s in servers]
        return {(r.raise_for_status().json()["version"], r.json()["predictions"][0]["threshold"]) for r in replies}

    def wait_for(answer):
        deadline = time.monotonic() + 60
        while answers() != {answer}:
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with serving(location) as first, serving(location) as second:
        servers = first, second
        assert answers() == {(1, 0.2)}
        breakeven.policy(registry=location, cost_fp=1, promote=True)
        wait_for((2, 0.5))

        s3.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(10):
                time.sleep(0.3)
                assert answers() == {(2, 0.5)}
                assert httpx.get(f"{first.url}/health/ready", verify=False).is_success
        finally:
            s3.process.send_signal(signal.SIGCONT)
        Registry(location).rollback("loans")
        wait_for((1, 0.2))
