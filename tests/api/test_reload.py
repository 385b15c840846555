import os
import shutil
import signal
import socket

import httpx
import pytest

import breakeven
from breakeven.api.serving.reload import refresh
from breakeven.errors import DamagedError, UnavailableError
from breakeven.registry.catalog import Registry
from support.processes import serving
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, eventually, load, samples


def served_version(client):
    return client.post("/predict", json={"rows": [ROW]}).json()["version"]


def test_a_release_that_fails_to_load_leaves_the_old_one_serving_and_says_so(registry, caplog):
    client = client_of(registry)
    breakeven.policy(registry=registry, cost_fn=2, promote=True)
    file = registry / "loans/versions/2/scorer.npz"
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    for _ in range(2):
        refresh(client.app.worker.models)
    assert served_version(client) == 1
    assert "versions/2/scorer.npz is damaged" in client.get("/models").json()["failing"]["loans"]
    assert samples(client.get("/prometheus").text, "breakeven_release_failures") == {("loans",): 1}
    assert caplog.text.count("failed to load") == 1
    file.write_bytes(whole)
    refresh(client.app.worker.models)
    assert (served_version(client), client.get("/models").json()["failing"]) == (2, {})


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_server_that_starts_after_such_a_release_serves_the_one_before(registry, share):
    for cost in (2, 3):
        breakeven.policy(registry=registry, cost_fn=cost, promote=True)
    breakeven.rollback(registry=registry)
    breakeven.policy(registry=registry, cost_fn=4)
    breakeven.promote(version=4, share=share, registry=registry)
    file = registry / "loans/versions/4/scorer.npz"
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    client = client_of(registry)
    assert {served_version(client) for _ in range(20)} == {2}
    assert "versions/4/scorer.npz is damaged" in client.get("/models").json()["failing"]["loans"]
    file.write_bytes(whole)
    refresh(client.app.worker.models)
    eventually(lambda: served_version(client) == 4)


def test_a_model_that_cannot_be_loaded_stops_a_start_only_if_it_is_the_default_or_no_other_loads(registry):
    shutil.copytree(registry / "loans", registry / "broken")
    (registry / "broken/versions/1/scorer.npz").unlink()
    client = client_of(registry)
    replies = [client.post(f"/models/{name}/predict", json={"rows": [ROW]}) for name in ("loans", "broken")]
    assert [reply.status_code for reply in replies] == [200, 503]
    with pytest.raises(DamagedError, match="broken/versions/1"):
        client_of(registry, default_model="broken")
    (registry / "loans/versions/1/scorer.npz").unlink()
    with pytest.raises(DamagedError, match="loans/versions/1"):
        client_of(registry)


def test_a_registry_made_again_under_the_same_numbers_is_followed(registry):
    client = client_of(registry)
    breakeven.policy(registry=registry, cost_fn=2)
    assert client.get("/threshold?version=2").json()["costs"]["fn"] == 2
    shutil.rmtree(registry)
    breakeven.train(loans(), **LOANS | {"cost_fn": 3}, name="loans", model="logistic", folds=2, registry=registry)
    breakeven.policy(registry=registry, cost_fn=4)
    refresh(client.app.worker.models)
    assert [client.get(f"/threshold?version={n}").json()["costs"]["fn"] for n in (1, 2)] == [3, 4]


@pytest.mark.parametrize("fault", [UnavailableError("the registry is down"), MemoryError()])
def test_a_registry_that_fails_changes_nothing(registry, monkeypatch, fault):
    def fail(*_):
        raise fault

    client = client_of(registry)
    monkeypatch.setattr(client.app.worker.models.registry.store, "children", fail)
    refresh(client.app.worker.models)
    assert served_version(client) == 1
    assert list(client.get("/models").json()["failing"]) == ["loans"]


def test_two_workers_follow_releases_under_load_and_count_as_one(registry, shared_registry):
    second = breakeven.train(
        loans(), **LOANS | {"cost_fn": 3}, name="loans", model="logistic", folds=2, registry=registry
    )
    right = {model.version: model.predict([ROW]) for model in (breakeven.load(registry=registry), second)}
    catalog = Registry(registry)
    with serving(registry, "--workers", 2) as server:

        def scraped(name):
            return samples(httpx.get(f"{server.url}/prometheus", verify=False).text, name)

        eventually(lambda: scraped("breakeven_workers") == {("loans", "1"): 2})
        shutil.copytree(shared_registry / "grades", registry / "grades")
        with load(server.url) as replies:
            catalog.promote("loans", 2)
            eventually(lambda: scraped("breakeven_workers").get(("loans", "2")) == 2)
            catalog.rollback("loans")
            eventually(lambda: scraped("breakeven_workers") == {("loans", "1"): 2, ("grades", "1"): 2})
        assert {status for status, _ in replies} == {200}
        assert {reply["version"] for _, reply in replies} == {1, 2}
        assert all(reply == right[reply["version"]] for _, reply in replies)
        assert {sum(scraped("breakeven_decisions_total").values()) for _ in range(10)} == {len(replies)}

        os.kill(server.process.pid, signal.SIGKILL)
        eventually(lambda: is_closed(httpx.URL(server.url).port))


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
