import asyncio
import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import httpx
import pyarrow as pa
import pytest
from scipy.stats import binomtest

import breakeven
from breakeven.api.serving.canary import canary_draw
from breakeven.api.serving.reload import refresh
from support.bodies import columns_of, tensors
from support.samples import LOANS, loans
from support.traffic import LOCAL, ROW, client_of, samples

ARROW = "application/vnd.apache.arrow.stream"
FULL = ROW | {"income": 50.0}


@pytest.fixture
def canary(registry):
    breakeven.policy(registry=registry, cost_fn=2)
    breakeven.promote(version=2, share=0.3, registry=registry)
    return registry


def version_for(client, *rows, path="/predict"):
    return client.post(path, json={"rows": rows}).json()["version"]


def as_arrow(rows):
    table, sink = pa.Table.from_pylist(rows), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def test_an_id_goes_to_one_version_in_every_format_size_and_worker(canary):
    client, other, seen = client_of(canary), client_of(canary), set()
    for case in range(8):
        rows = [FULL | {"id": case}, *(FULL | {"id": 100 + at} for at in range(3))]
        long = json.dumps({"rows": rows * 300}).encode()
        replies = [
            client.post("/predict?reasons=1", json={"rows": rows}),
            client.post("/predict", json={"columns": columns_of(rows)}),
            client.post("/predict", content=long),
            client.post("/predict", content=gzip.compress(long), headers={"content-encoding": "gzip"}),
            client.post("/predict", content=as_arrow(rows), headers={"content-type": ARROW}),
        ]
        versions = {reply.json()["version"] for reply in replies}
        versions |= {version_for(other, ROW | {"id": own}, ROW) for own in (case, str(case), float(case))}
        versions.add(int(client.post("/v2/models/loans/infer", json=tensors(rows)).json()["model_version"]))
        assert len(versions) == 1
        seen |= versions
    assert seen == {1, 2}


def test_a_model_with_its_own_id_column_also_takes_an_id_under_the_name_id(tmp_path):
    options = LOANS | {"id": "ref", "model": "logistic", "folds": 2, "name": "loans", "registry": tmp_path}
    breakeven.train(loans().with_row_index("ref"), **options)
    breakeven.policy(registry=tmp_path, cost_fn=2)
    breakeven.promote(version=2, share=0.5, registry=tmp_path)
    with client_of(tmp_path, log=str(tmp_path / "log.db")) as client:
        for case in "abcdefgh":
            rows = [FULL | {"id": case}, FULL | {"id": "ignored", "ref": f"{case}2"}]
            replies = [
                client.post("/predict", json={"rows": [FULL | {"ref": case}, rows[1]]}).json(),
                client.post("/predict", json={"rows": rows}).json(),
                client.post("/predict", json={"columns": columns_of([rows[0] | {"ref": None}, rows[1]])}).json(),
                client.post("/predict", content=as_arrow(rows[:1]), headers={"content-type": ARROW}).json(),
            ]
            assert len({reply["version"] for reply in replies}) == 1
            assert {row["id"] for reply in replies for row in reply["predictions"]} == {case, f"{case}2"}
        assert client.get("/metrics/live").json()["actual"]["cases"] == 16


def test_the_draw_is_even_anew_for_each_canary_and_the_same_in_every_release():
    second, third = ({case for case in range(20_000) if canary_draw(str(case), "loans", n) < 0.1} for n in (2, 3))
    assert binomtest(len(second), 20_000, 0.1).pvalue > 0.001
    assert binomtest(len(second & third), len(second), 0.1).pvalue > 0.001
    assert canary_draw("7", "loans", 2) == pytest.approx(0.26358013)


def test_batched_requests_get_their_own_versions_answers_and_are_counted_by_it(canary):
    client = client_of(canary)
    rows = [ROW | {"id": case} for case in range(100)] + [ROW] * 200

    async def together():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url=LOCAL) as caller:
            return await asyncio.gather(*(caller.post("/predict", json={"rows": [row]}) for row in rows))

    decider, sizes = client.app.worker.decider, []
    decide = decider.decide
    decider.decide = lambda *group: sizes.append(len(group[2])) or decide(*group)
    replies = [reply.json() for reply in asyncio.run(together())]
    assert max(sizes) > 10
    right = {version: breakeven.load(registry=canary, version=version).predict(ROW) for version in (1, 2)}
    assert all(reply == right[reply["version"]] for reply in replies)
    versions = [reply["version"] for reply in replies]
    assert versions[:100] == [2 if canary_draw(str(case), "loans", 2) < 0.3 else 1 for case in range(100)]
    assert binomtest(versions[100:].count(2), 200, 0.3).pvalue > 1e-9
    text = client.get("/prometheus").text
    assert samples(text, "breakeven_score_count") == {("loans", str(n)): versions.count(n) for n in (1, 2)}
    assert samples(text, "breakeven_canary_share") == {("loans", "2"): 0.3}


def test_a_server_follows_a_canary_to_its_end(registry):
    client = client_of(registry)
    breakeven.policy(registry=registry, cost_fn=2)

    def after(step, **options):
        step(registry=registry, **options)
        refresh(client.app.worker.models, scan=False)
        return {case for case in range(40) if version_for(client, ROW | {"id": case}) == 2}

    few = after(breakeven.promote, version=2, share=0.2)
    assert client.get("/models").json()["models"][0]["canary"] == {"version": 2, "share": 0.2}
    assert client.get("/v2/models/loans").json()["versions"] == ["1", "2"]
    assert client.get("/v2/models/loans/versions/2/ready").is_success
    assert "Version 2 is a canary" in client.get("/").text
    assert version_for(client, ROW | {"id": min(few)}, path="/predict?version=1") == 1
    assert set() < few < after(breakeven.promote, share=0.6) < set(range(40))
    assert after(breakeven.rollback) == set()
    assert not client.get("/v2/models/loans/versions/2/ready").is_success
    assert after(breakeven.promote, version=2, share=0.2) == few
    assert after(breakeven.promote) == set(range(40))
    assert client.get("/models/loans").json()["canary"] is None


def test_a_nested_id_column_routes_and_each_version_asks_only_for_its_own_fields(tmp_path):
    options = LOANS | {"name": "loans", "id": "loan.ref", "model": "logistic", "folds": 2, "registry": tmp_path}
    for ignored in ([], ["age"]):
        breakeven.train(loans(300).with_row_index("loan.ref"), **options, ignore=ignored)
    breakeven.promote(version=2, share=0.5, registry=tmp_path)
    client, short = client_of(tmp_path), {name: value for name, value in ROW.items() if name != "age"}
    for case in range(12):
        reply = client.post("/predict", json={"rows": [short | {"loan": {"ref": case}}]})
        assert reply.status_code == {1: 422, 2: 200}[version_for(client, ROW | {"loan.ref": case})]


@pytest.mark.parametrize(
    "body", [b"", b"[", b'{"rows": []}', b'{"rows": [7]}', b'{"rows": [{"id": [1]}]}', b'{"rows": [{"id": "\\ud800"}]}']
)
def test_an_odd_body_is_answered_as_without_a_canary(canary, body):
    client = client_of(canary)
    for path, named in (
        ("/predict", "/predict?version=1"),
        ("/v2/models/loans/infer", "/v2/models/loans/versions/1/infer"),
    ):
        routed, plain = (client.post(each, content=body) for each in (path, named))
        assert (routed.status_code, routed.json().get("error")) == (plain.status_code, plain.json().get("error"))


def test_a_canary_that_cannot_be_loaded_leaves_the_live_version_answering(registry):
    client = client_of(registry)
    breakeven.policy(registry=registry, cost_fn=2)
    breakeven.promote(version=2, share=0.9, registry=registry)
    shutil.rmtree(registry / "loans/versions/2")
    refresh(client.app.worker.models)
    assert (version_for(client, ROW), list(client.get("/models").json()["failing"])) == (1, ["loans"])
    assert breakeven.rollback(registry=registry).version == 1


def test_both_versions_decisions_are_logged_as_live_and_a_retry_gets_its_first_answer(canary, tmp_path):
    breakeven.policy(registry=canary, cost_fn=3)
    with client_of(canary, log=str(tmp_path / "log.db")) as client:
        for case in range(12):
            version_for(client, ROW | {"id": case})
        for version in (1, 2, 3):
            version_for(client, ROW, path=f"/predict?version={version}")
        retries = [client.post("/predict", json={"rows": [ROW]}, headers={"Idempotency-Key": "k"}) for _ in range(12)]
    assert len({reply.content for reply in retries}) == 1
    with closing(sqlite3.connect(tmp_path / "log.db")) as log:
        logged = log.execute("SELECT version, live FROM decisions").fetchall()
    assert (set(logged), len(logged)) == ({(1, True), (2, True), (3, False)}, 16)
