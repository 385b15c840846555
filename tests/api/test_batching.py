import asyncio
import json

import httpx
import polars as pl
import pytest

import breakeven
from breakeven.errors import UnavailableError
from breakeven.model.model import Model
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, samples


def together(client, rows, path="/predict"):
    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://localhost") as caller:
            return await asyncio.gather(*(caller.post(path, content=json.dumps({"rows": [row]})) for row in rows))

    return asyncio.run(run())


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, decide = [], Model.decide
    monkeypatch.setattr(Model, "decide", lambda model, batch: sizes.append(len(batch)) or decide(model, batch))
    return sizes


@pytest.mark.parametrize("name", ["loans", "amounts", "review"])
@pytest.mark.parametrize("odd", [{"shop": "new", "age": 9000}, {"amount": "12"}, {"amount": None}, {"age": True}])
def test_each_caller_gets_the_reply_that_it_would_get_alone(shared_registry, batch_sizes, name, odd):
    client, path = client_of(shared_registry), f"/models/{name}/predict"
    rows = loans(40, seed=6).to_dicts()
    rows[5] |= odd
    pooled = together(client, rows, path)
    assert 32 in batch_sizes
    alone = [client.post(path, json={"rows": [row]}) for row in rows]
    assert [(reply.status_code, reply.text) for reply in pooled] == [(reply.status_code, reply.text) for reply in alone]


def test_requests_for_reasons_are_decided_together_too(shared_registry, batch_sizes):
    client, rows = client_of(shared_registry), loans(12, seed=6).to_dicts()
    model = breakeven.load("loans", registry=shared_registry)
    replies = together(client, rows, "/models/loans/predict?reasons=2&adverse_only=true")
    assert 12 in batch_sizes
    assert [reply.json() for reply in replies] == [model.predict(row, reasons=2, adverse_only=True) for row in rows]
    assert "true or false" in client.post("/models/loans/predict?reasons=2&adverse_only=x", json={"rows": rows}).text


def test_each_decision_is_logged_and_counted_once_under_its_own_id(registry, tmp_path, batch_sizes):
    client = client_of(registry, log=str(tmp_path / "log.db"))
    rows = loans(40, seed=6).with_row_index("id").to_dicts()
    rows[35]["id"] = 1.5
    replies = together(client, rows)
    assert 32 in batch_sizes
    assert replies.pop(35).status_code == 422
    del rows[35]
    logged = {found["decision_id"]: found for found in client.get("/decisions").json()["decisions"]}
    for row, reply in zip(rows, replies, strict=True):
        found = logged.pop(reply.json()["predictions"][0]["decision_id"])
        assert (found["id"], found["inputs"]["amount"]) == (row["id"], row["amount"])
    assert not logged
    assert sum(samples(client.get("/prometheus").text, "breakeven_decisions_total").values()) == 39


def test_a_pool_is_refused_whole_when_the_log_fails_and_in_part_when_the_worker_is_busy(registry, tmp_path):
    def fail(*_):
        raise UnavailableError("the disk is full")

    client = client_of(registry, log=str(tmp_path / "log.db"), max_in_flight=4)
    assert [reply.status_code for reply in together(client, [ROW] * 6)] == [200] * 4 + [503] * 2
    client.app.worker.log.append = fail
    assert [reply.json()["error"]["code"] for reply in together(client, [ROW] * 3)] == ["unavailable"] * 3


def test_an_ambiguous_number_is_refused_alone(tmp_path):
    table = loans().with_columns(app=pl.Series(["4.1", "4.10", "beta"] * 200))
    reading = breakeven.ReadOptions(categorical="app")
    breakeven.train(table, **LOANS, model="logistic", folds=2, reading=reading, registry=tmp_path)
    replies = together(client_of(tmp_path), [ROW | {"app": app} for app in ("4.1", 4.1, "4.10")])
    assert [reply.status_code for reply in replies] == [200, 422, 200]
