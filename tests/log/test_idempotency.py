"""A request that is sent again under its key is answered as before, and decided once."""

import asyncio
import gzip
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import polars as pl
import pytest

import breakeven
from breakeven.api.serving import log_writer
from breakeven.errors import UnavailableError
from breakeven.log.storage.decision_log import DECISIONS, DecisionLog
from breakeven.log.storage.search import DecisionFilter
from support.processes import serving
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, count_rows, counted, eventually, tensors

ARROW = "application/vnd.apache.arrow.stream"
BODY = json.dumps({"rows": [ROW]}).encode()


def send(client, key, body=BODY, path="/predict", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return client.post(path, content=body, headers={"Idempotency-Key": key, **headers})


def rows(count):
    return json.dumps({"rows": [ROW] * count}).encode()


def test_every_codec_gives_the_same_bytes_again_and_decides_once(client, location):
    pl.DataFrame([ROW]).write_ipc_stream(stream := io.BytesIO())
    requests = [
        {},
        {"path": "/predict?reasons=2"},
        {"body": rows(1500)},
        {"body": rows(0)},
        {"body": stream.getvalue(), "content_type": ARROW, "accept": ARROW},
        {"body": json.dumps(tensors([ROW])), "path": "/v2/models/loans/infer"},
    ]
    first, again = ([send(client, f"key {at}", **request) for at, request in enumerate(requests)] for _ in range(2))
    assert {reply.status_code for reply in first + again} == {200}
    assert [(r.content, r.headers["content-type"]) for r in again] == [
        (r.content, r.headers["content-type"]) for r in first
    ]
    assert count_rows(location, "decisions") == counted(client) == 1504


def test_a_key_belongs_to_one_request_of_one_model(quick_client, sqlite):
    first = send(quick_client, "k")
    others = [
        {"body": rows(2)},
        {"body": rows(3000)},
        {"body": b"{"},
        {"path": "/predict?reasons=1"},
        {"accept": ARROW},
    ]
    for other in others:
        refused = send(quick_client, "k", **other)
        assert (refused.status_code, refused.json()["error"]["details"][0]["field"]) == (422, "Idempotency-Key")
    assert send(quick_client, "k", path="/models/loans/predict").content == first.content
    assert send(quick_client, "k", gzip.compress(BODY), content_encoding="gzip").content == first.content
    assert send(quick_client, "k", path="/models/amounts/predict").json()["model"] == "amounts"
    assert count_rows(sqlite, "decisions") == 2


@pytest.mark.parametrize(
    ("bare", "quoted"),
    [("k", '"k"'), ('a"b\\c', '"a\\"b\\\\c"'), ("k" * 255, f'"{"k" * 255}"')],
    ids=["short", "escaped", "longest"],
)
def test_the_quotes_around_a_key_are_no_part_of_it(quick_client, sqlite, bare, quoted):
    assert send(quick_client, quoted).json()["predictions"] == send(quick_client, bare).json()["predictions"]
    assert count_rows(sqlite, "decisions") == 1


@pytest.mark.parametrize("body", [BODY, rows(300)], ids=["batched", "queued"])
def test_a_key_that_was_stored_with_its_quotes_still_matches_and_is_erased(client, location, body):
    body = body.replace(b'"age"', b'"id": "a", "age"')
    first = send(client, "k", body)
    with client.app.worker.log._queries.transaction() as connection:
        for table in ("answers", "decisions"):
            connection.exec_driver_sql(f"""UPDATE {table} SET idempotency_key = '"k"'""")
    assert [send(client, key, body).content for key in ('"k"', "k")] == [first.content] * 2
    breakeven.purge(location, id="a")
    assert [send(client, key, body).status_code for key in ('"k"', "k")] == [422] * 2


def test_only_sqlite_limits_a_keyed_request_since_the_others_wait_for_it(client, location, monkeypatch):
    on_sqlite = not location.startswith("postgresql:")
    first = send(client, "longest", rows(5000))
    assert first.status_code == 200
    assert send(client, "longer", rows(5001)).status_code == (413 if on_sqlite else 200)
    monkeypatch.setattr(log_writer, "WHOLE_BYTES", 10_000)
    assert send(client, "wider", rows(100)).status_code == (413 if on_sqlite else 200)
    # An answer that an earlier release stored may be past the limit.
    assert send(client, "longest", rows(5000)).content == first.content
    assert count_rows(location, "decisions") == (5000 if on_sqlite else 10_101)


def test_a_refused_request_does_not_use_up_its_key(quick_client):
    assert send(quick_client, "k", b'{"rows": [{}]}').json()["error"]["code"] == "invalid_rows"
    assert send(quick_client, "k").status_code == 200


def test_a_key_is_refused_without_a_log_or_in_a_form_that_cannot_be_stored(quick_client, registry):
    for path in ("/predict", "/v2/models/loans/infer"):
        refused = send(client_of(registry), "k", path=path)
        assert (refused.status_code, "--log" in refused.text) == (422, True)
    statuses = [send(quick_client, key).status_code for key in ("", "k" * 256, b"\xe9", "k" * 255, "%s '\\")]
    assert statuses == [422, 422, 422, 200, 200]


def test_the_answer_outlives_a_restart_and_a_version_that_would_refuse_the_request(registry, location):
    bodies = {"one": BODY, "many": rows(3000)}
    with client_of(registry, log=location) as client:
        first = [send(client, key, body).content for key, body in bodies.items()]
    wider = loans().with_columns(term=pl.col("age") % 5)
    breakeven.train(wider, **LOANS, name="loans", model="logistic", folds=2, registry=registry)
    with client_of(registry, log=location) as client:
        client.app.worker.models.release("loans", 2)
        assert "term" in send(client, "new").json()["error"]["message"]
        assert [send(client, key, body).content for key, body in bodies.items()] == first


def test_the_answer_outlives_a_version_whose_costs_would_refuse_the_row(registry, sqlite):
    body = json.dumps({"rows": [ROW | {"amount": None}]})
    breakeven.policy(registry=registry, optional="amount", promote=True)
    with client_of(registry, log=sqlite) as client:
        first = send(client, "k", body)
    breakeven.policy(registry=registry, cost_fn="amount", data=loans(), promote=True, force=True)
    with client_of(registry, log=sqlite) as client:
        assert send(client, "k", body).content == first.content
        assert "the costs depend on it" in send(client, "new", body).text


def test_requests_that_are_decided_together_each_get_the_answer_of_their_own_key(shared_registry, location):
    client = client_of(shared_registry, log=location, default_model="loans")
    bodies = [json.dumps({"rows": [ROW | {"id": own}]}) for own in range(12)]
    calls = [(f"k{own}", bodies[own]) for own in (*range(10), *range(10))] + [("k3", bodies[11]), (None, bodies[10])]

    async def together():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://localhost") as caller:
            return await asyncio.gather(
                *(send(caller, key, body) if key else caller.post("/predict", content=body) for key, body in calls)
            )

    replies = asyncio.run(together())
    assert [reply.status_code for reply in replies] == [200] * 20 + [422, 200]
    assert [reply.content for reply in replies[:10]] == [reply.content for reply in replies[10:20]]
    logged = {found["id"]: found["decision_id"] for found in client.get("/decisions").json()["decisions"]}
    answered = [reply.json()["predictions"][0]["decision_id"] for reply in (*replies[:10], replies[-1])]
    assert answered == [logged[own] for own in range(11)]
    assert count_rows(location, "decisions") == counted(client) == 11
    client.app.worker.log.close()


def test_workers_that_race_for_the_same_keys_agree_on_each_answer(registry, location):
    with client_of(registry, log=location) as one, client_of(registry, log=location) as other:
        calls = [(client, f"k{key}") for key in range(60) for client in (one, other)]
        with ThreadPoolExecutor(8) as pool:
            replies = [reply.content for reply in pool.map(lambda call: send(*call), calls)]
        assert replies[::2] == replies[1::2]
        assert len(set(replies)) == count_rows(location, "decisions") == counted(one) + counted(other) == 60


def test_a_long_request_that_fails_midway_leaves_nothing_for_its_retry_to_double(client, location, monkeypatch):
    database, written = client.app.worker.log._appends, []
    append = database.append

    def fail_after_2000(connection, table, entries):
        append(connection, table, entries)
        written.extend(entries)
        if table is DECISIONS and len(written) > 2000:
            raise UnavailableError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(database, "append", fail_after_2000)
        assert send(client, "k", rows(3000)).status_code == 503
    assert count_rows(location, "decisions") == count_rows(location, "answers") == 0
    assert send(client, "k", rows(3000)).status_code == 200
    assert count_rows(location, "decisions") == 3000


@pytest.fixture
def never_replies(tmp_path):
    """The environment of a server that hangs after each commit."""
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "from breakeven.log.storage.decision_log import DecisionLog\n"
        "append = DecisionLog.append\n"
        "DecisionLog.append = lambda *group: (append(*group), time.sleep(600))\n"
    )
    return {"PYTHONPATH": f"{tmp_path}:{breakeven.__path__[0]}/.."}


def test_kill_9_between_commit_and_reply_and_then_a_retry_leaves_one_decision(registry, location, never_replies):
    with (
        serving(registry, "--log", location, "--log-timeout", 600, env=never_replies) as server,
        socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 30) as caller,
    ):
        caller.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: k\r\n")
        caller.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY))
        eventually(lambda: count_rows(location, "decisions"))
        server.process.kill()
        assert caller.recv(100) == b""
    with client_of(registry, log=location) as client:
        [prediction] = send(client, "k").json()["predictions"]
    with closing(DecisionLog(location)) as log:
        [stored] = log.search(DecisionFilter(), 10)
    assert stored.items() >= prediction.items()
