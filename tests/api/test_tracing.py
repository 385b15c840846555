"""Trace ids in the two logs, and spans at an OTLP receiver on loopback."""

import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from breakeven.api.telemetry.tracing import configured_spans, trace_id_of
from breakeven.model.model import Model
from support.processes import serving
from support.traffic import ROW, client_of, tensors

TRACE, PARENT = "0123456789abcdef0123456789abcdef", "fedcba9876543210"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


@pytest.fixture
def exported(monkeypatch):
    """The bodies that a receiver gets, which the environment names."""
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        Thread(target=receiver.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{receiver.server_port}")
        yield bodies
        receiver.shutdown()


def resources(bodies):
    return [own for body in bodies for own in ExportTraceServiceRequest.FromString(body).resource_spans]


def spans(bodies):
    return [span for own in resources(bodies) for scope in own.scope_spans for span in scope.spans]


def attributes(holder):
    return {own.key: getattr(own.value, own.value.WhichOneof("value")) for own in holder.attributes}


@pytest.mark.parametrize(
    ("header", "valid"),
    [
        (TRACEPARENT, True),
        (f"01-{TRACE}-{PARENT}-00-later", True),
        (f"{TRACEPARENT}-later", False),
        (f"ff-{TRACE}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (TRACEPARENT.upper(), False),
        (TRACEPARENT[:-1], False),
        ("caf\N{LATIN SMALL LETTER E WITH ACUTE}", False),
    ],
)
def test_a_header_is_read_as_the_standard_says(header, valid):
    assert trace_id_of(header.encode()) == (TRACE if valid else None)


def test_both_logs_hold_each_requests_own_ids_on_every_way_to_a_decision(registry, tmp_path, caplog):
    ways = [("/predict", {"rows": [ROW]})] * 8 + [
        ("/predict", {"rows": [ROW] * 3}),
        ("/models/loans/predict?reasons=1", {"rows": [ROW]}),
        ("/v2/models/loans/infer", tensors([ROW])),
    ]
    sent = {f"r{at}": f"{at + 1:032x}" for at in range(len(ways))}
    caplog.set_level("INFO", "breakeven")
    with client_of(registry, log=str(tmp_path / "log.db"), access_log=True) as client, ThreadPoolExecutor(8) as pool:

        def ask(way, request_id):
            headers = {"X-Request-ID": request_id, "traceparent": f"00-{sent[request_id]}-{PARENT}-00"}
            return client.post(way[0], json=way[1], headers=headers).status_code

        assert set(pool.map(ask, ways, sent)) == {200}
        plain = client.post("/predict", json={"rows": [ROW]}, headers={"traceparent": "wrong"})
        expected = sent | {plain.headers["x-request-id"]: None}
        lines = [record.fields for record in caplog.records if record.message == "request"]
        decisions = client.get("/decisions").json()["decisions"]
    assert {line["request_id"]: line.get("trace_id") for line in lines} == expected
    assert {own["request_id"]: own["trace_id"] for own in decisions} == expected


def test_each_request_is_a_span_that_holds_nothing_of_a_customers(registry, tmp_path, exported, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "risk")
    row = ROW | {"purpose": "s3cret", "id": "s3cret"}
    with client_of(registry, log=str(tmp_path / "log.db")) as client:
        client.post("/predict", json={"rows": [row]}, headers={"traceparent": TRACEPARENT})
        client.post("/predict", json={"rows": [row]})
        latest = client.get("/decisions?id=s3cret").json()["decisions"][0]
        client.get("/decisions/s3cret")
        client.request("S3CRET", "/s3cret")
        monkeypatch.setattr(Model, "metrics", lambda *_, **__: int("s3cret"))
        client.get("/metrics")
    got = spans(exported)
    assert [(span.name, attributes(span)["http.response.status_code"], span.status.code) for span in got] == [
        ("POST /predict", 200, 0),
        ("POST /predict", 200, 0),
        ("GET /decisions", 200, 0),
        ("GET /decisions/{decision_id}", 404, 0),
        ("HTTP", 404, 0),
        ("GET /metrics", 500, got[0].status.STATUS_CODE_ERROR),
    ]
    assert (got[0].trace_id.hex(), got[0].parent_span_id.hex()) == (TRACE, PARENT)
    # A request that brings no trace starts one, which the log then names.
    assert (got[1].trace_id.hex(), got[1].parent_span_id) == (latest["trace_id"], b"")
    assert {attributes(span)["url.scheme"] for span in got} == {"http"}
    assert attributes(resources(exported)[0].resource)["service.name"] == "risk"
    assert b"s3cret" not in b"".join(exported).lower()


def test_a_trace_that_the_caller_did_not_sample_is_logged_but_not_exported(registry, tmp_path, exported):
    with client_of(registry, log=str(tmp_path / "log.db")) as client:
        client.post("/predict", json={"rows": [ROW]}, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        assert client.get("/decisions").json()["decisions"][0]["trace_id"] == TRACE
    assert [span.name for span in spans(exported)] == ["GET /decisions"]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "variable is wrong"),
    ],
)
def test_spans_are_off_unless_they_can_be_sent_as_asked(exported, monkeypatch, caplog, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert configured_spans() is None
    assert [cause in record.fields["cause"] for record in caplog.records] == [True] * bool(cause)


def test_without_the_extra_the_server_says_so_and_serves(registry, exported, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "breakeven.api.telemetry.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with client_of(registry) as client:
        assert client.post("/predict", json={"rows": [ROW]}).status_code == 200
    assert ['"otel"' in record.fields["cause"] for record in caplog.records] == [True]


def test_a_propagator_that_is_not_installed_is_ignored_and_export_goes_on(registry, exported):
    with serving(registry, env={"OTEL_PROPAGATORS": "tracecontext,b3"}) as server:
        httpx.post(f"{server.url}/predict", json={"rows": [ROW]}, headers={"traceparent": TRACEPARENT})
        assert '"propagators": ["b3"]' in server.output.read_text()
    assert [span.trace_id.hex() for span in spans(exported) if span.name == "POST /predict"] == [TRACE]
