"""Limits on work in flight, request ids and the server's own log."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx

from breakeven.api.telemetry.logs import JsonLines
from breakeven.model.model import Model
from support.processes import serving
from support.traffic import ROW, client_of, eventually, predictions


def test_requests_past_the_limit_in_flight_are_refused_while_the_others_wait(registry, tmp_path, monkeypatch):
    with client_of(registry, log=str(tmp_path / "log.db"), max_in_flight=2) as client, ThreadPoolExecutor(5) as pool:
        log, release = client.app.worker.log, Event()
        append = log.append
        monkeypatch.setattr(log, "append", lambda *group: release.wait(60) and append(*group))
        calls = [pool.submit(client.post, "/predict", json={"rows": [ROW]}) for _ in range(5)]
        try:
            eventually(lambda: sum(call.done() for call in calls) == 3)
            early = [call.result() for call in calls if call.done()]
            assert client.get("/health/ready").status_code == 200
        finally:
            release.set()
        assert {(reply.status_code, reply.headers["retry-after"]) for reply in early} == {(503, "1")}
        assert sorted(call.result().status_code for call in calls) == [200, 200, 503, 503, 503]
        assert len(predictions(client, [ROW])) == 1
        assert len(client.get("/decisions").json()["decisions"]) == 3


def test_every_reply_has_an_id_and_a_callers_own_is_kept_if_it_is_plain(registry):
    client = client_of(registry)
    replies = [client.post("/predict", json={"rows": [ROW]}), client.post("/predict"), client.get("/models")]
    assert len({reply.headers["x-request-id"] for reply in replies}) == 3
    for sent, kept in (("trace-1", True), ('a"b c', False), ("x" * 500, False)):
        assert (client.get("/models", headers={"X-Request-ID": sent}).headers["x-request-id"] == sent) == kept


def test_an_unexpected_failure_is_logged_without_its_text(registry, monkeypatch, caplog):
    client = client_of(registry)
    for method in ("decide", "metrics"):
        monkeypatch.setattr(Model, method, lambda *_, **__: int("a customer"))
    replies = client.post("/predict", json={"rows": [ROW]}), client.get("/metrics")
    assert [(reply.status_code, reply.json()["error"]["code"]) for reply in replies] == [(500, "error")] * 2
    lines = [json.loads(JsonLines().format(record)) for record in caplog.records]
    failures = [(line["request_id"], line["exception"]) for line in lines if "stack" in line]
    assert failures == [(reply.headers["x-request-id"], "ValueError") for reply in replies]
    assert "customer" not in str(lines)


def test_a_real_servers_log_is_json_and_holds_no_value_or_key(registry, tmp_path):
    (file := tmp_path / "keys").write_text("s3cret-narrow\n")
    options = "--access-log", "--predict-keys-file", file, "--log", tmp_path / "log.db"
    with serving(registry, *options, env={"BREAKEVEN_API_KEYS": "s3cret-full"}) as server:
        with httpx.Client(base_url=server.url, headers={"Authorization": "Bearer s3cret-narrow"}) as client:
            replies = [
                client.post("/predict", json={"rows": [ROW | {"purpose": "s3cret"}]}),
                client.post("/predict", json={"rows": [{"wrong": "s3cret"}] * 5000}),
                client.get("/decisions?id=s3cret"),
                client.get("/decisions/s3cret", headers={"Authorization": "Bearer s3cret-full"}),
                client.get("/models", headers={"Authorization": "Bearer s3cret-wrong"}),
            ]
        text = server.output.read_text()
    logged = {line.get("request_id"): line.get("status") for line in map(json.loads, text.splitlines())}
    assert [logged[reply.headers["x-request-id"]] for reply in replies] == [200, 422, 403, 404, 401]
    assert "s3cret" not in text
